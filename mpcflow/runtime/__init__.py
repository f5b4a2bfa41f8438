"""Running a compiled flow on Dask, and measuring it."""
