"""Expressions: their nodes, their types, and how they are computed."""
