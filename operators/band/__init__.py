"""The band join."""
