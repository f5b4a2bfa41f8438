"""Readers, the Parquet writer and conversions to frames."""
