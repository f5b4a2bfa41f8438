"""SQL's order of rows."""
