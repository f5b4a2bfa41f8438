"""Counting what tasks receive."""
