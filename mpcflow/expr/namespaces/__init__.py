"""The methods under `.str`, `.dt`, `.list` and `.struct`, with the names that polars has."""
