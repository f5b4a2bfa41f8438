"""Aggregates, with GROUP BY or in windows."""
