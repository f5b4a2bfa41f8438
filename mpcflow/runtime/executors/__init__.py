"""Dask's threaded scheduler, or a cluster."""
