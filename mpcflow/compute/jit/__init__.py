"""Compiling loops with numba, which no other package imports."""
