"""Statistics of each server's part, for control stages."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

import pyarrow as pa

from mpcflow.logical.verbs.relation import Relation
from mpcflow.physical.behaviour import Summarises
from mpcflow.physical.kernel import Kernel, Local
from mpcflow.physical.routers import Broadcast
from mpcflow.physical.server import Server

Summarise = Callable[..., pa.Table]

_COUNTS = pa.schema({"rows": pa.int64()})


def summary(
    name: str, summarise: Summarise, schema: pa.Schema, reads: Collection[str], *sides: Relation
) -> Kernel:
    """The kernel of `summarise(server, sample, rows, *sides)`, which may be given a sample."""
    whole = partial(_of_whole_part, summarise)
    needs = [reads, *(side.schema.names for side in sides)]
    return Local(name, whole, schema, behaviour=Summarises(summarise), needs=needs)


def _of_whole_part(
    summarise: Summarise, server: Server, part: pa.Table, *sides: pa.Table
) -> pa.Table:
    return summarise(server, part, part.num_rows, *sides)


def row_counts(flow: Relation, name: str) -> Relation:
    """Tell every server how many `rows` each holds, in server order. One control round, L = p."""
    counts = flow.map_partitions(summary(name, _count, _COUNTS, ()))
    return counts.shuffle(Broadcast(), name=name, control=True)


def _count(server: Server, sample: pa.Table, rows: int) -> pa.Table:
    return pa.table([[rows]], schema=_COUNTS)
