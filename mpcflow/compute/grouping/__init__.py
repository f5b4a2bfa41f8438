"""Numbering distinct keys."""
