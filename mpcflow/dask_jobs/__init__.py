"""Explaining a Dask DataFrame job. All that leans on the internals of Dask DataFrame is here."""
