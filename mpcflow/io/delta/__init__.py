"""Delta Lake tables. The `deltalake` package keeps the log; the data files are plain Parquet."""
