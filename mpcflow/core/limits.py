"""The largest plans that mpcflow takes on. docs/limits.md explains them."""

MAX_SERVERS = 100_000
MAX_STEPS = 100_000
# The share of a worker's memory that a broadcast, or one task's part of a result, may take.
MEMORY_SHARE = 0.5
