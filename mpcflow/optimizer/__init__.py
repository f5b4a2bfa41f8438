"""Rewriting a logical plan into one with the same rows and less work."""
