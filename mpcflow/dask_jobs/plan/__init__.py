"""Dask's own plan of a job: its expressions, and the shuffles among them."""
