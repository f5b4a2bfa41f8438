"""Aggregates, by group or over all rows."""
