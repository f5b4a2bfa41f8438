"""How much memory a plan takes on a worker, and what to do if that is too much."""
