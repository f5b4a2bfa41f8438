"""Window functions and quantiles."""
