"""Sketching a whole plan."""
