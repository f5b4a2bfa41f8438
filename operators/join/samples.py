"""The control stages of a skew join: samples of the keys, and the layout that follows from them.

The layout has a row for each heavy key, with a grid of `servers` in row-major order. Left rows are
dealt to the grid's rows and copied along them; right rows likewise to its columns. So each pair
meets once, as a grid never has a server twice.

An outer join must not take a row for unmatched because its cell got none of the other side. So
`left` lists, for each row of the grid, a server that the sample shows to hold a left row to deal
there; `right` does so for each column.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import null_keys
from mpcflow.compute.key_types import cast_keys
from mpcflow.compute.tables import empty, take
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.logical.lowering import Size
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.control.heavy import SAMPLED, Census, Totals, candidates, count
from mpcflow.operators.control.spreading import is_worth_spreading
from mpcflow.operators.join.grids import lay_out, pick_heavy
from mpcflow.operators.summaries import summary
from mpcflow.operators.vectorised import lists_of, spread
from mpcflow.physical.kernel import Kernel, Local
from mpcflow.physical.routers import Broadcast, Gather
from mpcflow.physical.server import Server

# A server with n rows samples this many times √n: enough to see a key that is heavy only in the
# output, and fewer in all than a server's share of the data once IN is over 18·p³.
_SAMPLE_FACTOR = 3
_GRIDS = pa.schema(dict.fromkeys(("left", "right", "servers"), pa.list_(pa.int32())))


def sample_size(rows: float) -> float:
    """How many rows a part of so many `rows` sends."""
    return min(rows, math.ceil(_SAMPLE_FACTOR * math.sqrt(rows)))


def sample_rows(server: Server, held: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Which of `held` rows to send, when they stand for a part of `rows`, and their weights.

    One is drawn from each of equal runs. If too few are held, rows of no weight fill up.
    """
    size = int(sample_size(rows))
    drawn = min(size, held)
    picked, weights = np.zeros(size, np.int64), np.zeros(size, np.float32)
    if drawn == held:
        picked[:drawn] = np.arange(held)
    else:
        edges = np.arange(drawn + 1) * held // drawn
        picked[:drawn] = edges[:-1] + server.rng.random(drawn) * np.diff(edges)
    weights[:drawn] = rows / drawn
    return picked, weights


def skew_layout(left: Relation, right: Relation, terms: Terms, p: int, *sizes: Size) -> Relation:
    """The layout, on every server.

    Two control rounds with L = O(√(IN·p)), or four with L = O(p + √(IN/p)) where that is much less.
    """
    keys = terms.key_schema(left.schema, right.schema)
    schema = pa.schema([*keys, *_GRIDS])
    samples = left.map_partitions(_key_sampler(terms, LEFT, keys))
    samples = samples.union(right.map_partitions(_key_sampler(terms, RIGHT, keys)))
    # A semi or anti join sends few right rows of a heavy key.
    if is_worth_spreading(p, sizes, sample_size, 0.5 if terms.filters else 1):
        picked, sums = candidates(samples, partial(pick_heavy, terms), "join")
        kernel = Local("layout", partial(_layout_of_candidates, terms, schema), schema)
        layout = picked.map_partitions(kernel, sums)
    else:
        samples = samples.shuffle(Gather(), name="join.sample", control=True)
        kernel = Local("layout", partial(_layout_of_samples, terms, schema), schema)
        layout = samples.map_partitions(kernel)
    return layout.shuffle(Broadcast(), name="join.layout", control=True)


def _key_sampler(terms: Terms, side: int, keys: pa.Schema) -> Kernel:
    """Samples the keys of one side, in the types of `keys`."""
    schema = pa.schema([*keys, *SAMPLED])
    return summary("sample", partial(_sample, terms, side, schema), schema, terms.on[side])


def _sample(
    terms: Terms, side: int, schema: pa.Schema, server: Server, part: pa.Table, rows: int
) -> pa.Table:
    if not part.num_rows or not rows:
        return empty(schema)
    picked, weights = sample_rows(server, part.num_rows, rows)
    found = take(part.select(terms.on[side]), picked)
    keys, usable = [], weights > 0
    for column, field in zip(found.columns, schema, strict=False):
        keys.append(cast_keys(column, field.type))
        if keys[-1].null_count:
            is_null = null_keys(pa.table({"": column})) & terms.nulls_equal
            usable &= keys[-1].is_valid().to_numpy() | is_null
    sides, senders = np.full(len(picked), side, np.int8), np.full(len(picked), server.index, "i4")
    return pa.Table.from_arrays([*keys, sides, senders, weights, usable], schema=schema)


def _layout_of_samples(
    terms: Terms, schema: pa.Schema, server: Server, samples: pa.Table
) -> pa.Table:
    if not samples.num_rows or server.count == 1:
        return empty(schema)
    return _layout(terms, schema, server.count, *count(samples))


def _layout_of_candidates(
    terms: Terms, schema: pa.Schema, server: Server, picked: pa.Table, sums: pa.Table
) -> pa.Table:
    if not picked.num_rows:
        return empty(schema)
    return _layout(terms, schema, server.count, Census.of(picked), sums)


def _layout(terms: Terms, schema: pa.Schema, p: int, census: Census, sums: pa.Table) -> pa.Table:
    grids = lay_out(census, Totals.of(sums), terms, p)
    if grids is None:
        return empty(schema)
    heavy, shapes, servers = grids
    starts = np.cumsum(heavy.listed).reshape(-1, 2) - heavy.listed
    columns = heavy.keys.columns
    for side in (LEFT, RIGHT):
        places = spread(starts[:, side], shapes[:, side])[1]
        # A side that was not seen is not split, so any server will do for it.
        columns.append(lists_of(heavy.senders.take(places, mode="clip"), shapes[:, side]))
    columns.append(lists_of(servers, shapes.prod(axis=1)))
    return pa.Table.from_arrays(columns, schema=schema)
