"""Errors, limits and Arrow types, which every layer uses."""
