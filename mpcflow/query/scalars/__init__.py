"""SQL's row-wise expressions, as terms. `table.translate` is the way in."""
