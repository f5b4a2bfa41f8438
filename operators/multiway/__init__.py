"""The natural join of many flows."""
