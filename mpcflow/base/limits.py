"""The largest plans that mpcflow takes on. docs/limits.md explains them."""

from mpcflow.base.errors import MpcflowError

MAX_SERVERS = 100_000
MAX_STEPS = 50_000
MAX_SQL_CHARACTERS = 500_000
MAX_SQL_NESTING = 64  # brackets and CASE
MAX_SQL_DEPTH = 500  # operators and clauses, one inside another
MAX_GROUPING_SETS = 256
MAX_RECURSIVE_TURNS = 10_000
# The share of a worker's memory that a broadcast, or one task's part of a result, may take.
MEMORY_SHARE = 0.5


def require_few_steps(steps: int) -> None:
    """Refuse a flow that is too long to compile."""
    if steps > MAX_STEPS:
        raise MpcflowError(
            f"the flow has more than {MAX_STEPS:,} steps. Repeat steps with iterate(), "
            "or run a part and go on from run.flow."
        )
