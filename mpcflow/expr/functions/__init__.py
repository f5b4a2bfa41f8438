"""The functions of expressions: the types that each takes, and how SQL computes it."""
