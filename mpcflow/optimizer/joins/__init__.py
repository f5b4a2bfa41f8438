"""Rewrites of joins, and of what goes into them."""
