"""Hashing, grouping, sorting and moving the rows of one table."""
