"""pandas, polars, NumPy and Python values, to and from Arrow."""
