"""Joins with a condition beyond equal keys."""
