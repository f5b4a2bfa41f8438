"""The memory that a pass over the data takes on a worker."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mpcflow.base.errors import MpcflowError
from mpcflow.logical.schemas import source_bytes
from mpcflow.physical.nodes import Node, Source
from mpcflow.predict.rules.rule import rule_of
from mpcflow.runtime.layout import Resources

# Beside a part, a task holds the one before it, and what filters and decoding leave.
_COPIES = 4
# For each row: hashes, routes and computed keys; and a combiner's table and totals.
_ROUTING_BYTES, _COMBINING_BYTES = 48, 64


class TooLargeToRead(MpcflowError):
    """A pass would need more memory than a worker has."""


def require_room(nodes: Sequence[Node], p: int, resources: Resources) -> None:
    """Refuse a pass over `nodes` if a worker cannot hold a server's part on each thread."""
    combines = any(rule_of(node).combines for node in nodes)
    row_bytes = _ROUTING_BYTES + combines * _COMBINING_BYTES
    task = sum(
        _largest_share(node, p)
        * (_COPIES * source_bytes([node]) + row_bytes * node.reader.estimated_rows)
        for node in nodes
        if isinstance(node, Source)
    )
    needed = task * min(p, math.ceil(resources.threads / resources.workers))
    if needed > resources.memory:
        raise TooLargeToRead(
            f"at p={p}, reading the input for a prediction takes about {needed / 1e6:,.0f} MB on "
            'a worker, which is more than it has. Raise p, or use predict="metadata".'
        )


def _largest_share(source: Source, p: int) -> float:
    counts = source.reader.counts(p)
    return 1 / p if counts is None else float(counts.max() / max(1, counts.sum()))
