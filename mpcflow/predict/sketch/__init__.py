"""Weighted rows that stand for a node's."""
