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

from mpcflow.compute.grouping.keys import factorize, null_keys
from mpcflow.compute.key_types import cast_keys
from mpcflow.compute.tables import empty, take
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.operators.join.grids import Census, lay_out
from mpcflow.operators.summaries import summary
from mpcflow.physical.kernel import Kernel, Local
from mpcflow.physical.server import Server

# A server with n rows samples this many times √n: enough to see a key that is heavy only in the
# output, and fewer in all than a server's share of the data once IN is over 18·p³.
_SAMPLE_FACTOR = 3
# A sampled row stands for `weight` rows. Its key is `usable` if it can match.
_ABOUT = pa.schema(
    {"side": pa.int8(), "sender": pa.int32(), "weight": pa.float32(), "usable": pa.bool_()}
)
_GRIDS = pa.schema(dict.fromkeys(("left", "right", "servers"), pa.list_(pa.int32())))


def sample_rows(server: Server, held: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Which of `held` rows to send, when they stand for a part of `rows`, and their weights.

    One is drawn from each of equal runs. If too few are held, rows of no weight fill up.
    """
    size = min(rows, math.ceil(_SAMPLE_FACTOR * math.sqrt(rows)))
    drawn = min(size, held)
    picked, weights = np.zeros(size, np.int64), np.zeros(size, np.float32)
    if drawn == held:
        picked[:drawn] = np.arange(held)
    else:
        edges = np.arange(drawn + 1) * held // drawn
        picked[:drawn] = edges[:-1] + server.rng.random(drawn) * np.diff(edges)
    weights[:drawn] = rows / drawn
    return picked, weights


def key_sampler(terms: Terms, side: int, keys: pa.Schema) -> Kernel:
    """Samples the keys of one side, in the types of `keys`."""
    schema = pa.schema([*keys, *_ABOUT])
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


def layout_kernel(terms: Terms, keys: pa.Schema) -> Kernel:
    """Turns the gathered samples into the layout."""
    schema = pa.schema([*keys, *_GRIDS])
    return Local("layout", partial(_layout, terms, schema), schema)


def _layout(terms: Terms, schema: pa.Schema, server: Server, samples: pa.Table) -> pa.Table:
    if not samples.num_rows or server.count == 1:
        return empty(schema)
    keys = samples.drop_columns(_ABOUT.names)
    sides, senders, weights, usable = (samples[name].to_numpy() for name in _ABOUT.names)
    weights = weights.astype(float)
    codes, first = factorize(keys)
    lines = 2 * codes.astype(np.int64) + sides  # one for each key and side
    seen = np.bincount(lines[usable], minlength=2 * len(first))
    rows = np.bincount(lines[usable], weights[usable], minlength=2 * len(first)).astype(float)
    totals = np.bincount(sides, weights, minlength=2)
    # The weight of the sample that a row would most likely have been counted by.
    unit = np.bincount(sides, weights * (weights - 1.0), minlength=2) / np.maximum(totals, 1)
    census = Census(seen.reshape(-1, 2), rows.reshape(-1, 2), unit, float(totals.sum()))
    heavy, shapes, servers = lay_out(census, terms, server.count)
    if not len(heavy):
        return empty(schema)

    is_heavy = np.zeros(len(first), bool)
    is_heavy[heavy] = True
    laid_out = np.flatnonzero(usable & is_heavy[codes])
    by_line = senders[laid_out[np.argsort(lines[laid_out], kind="stable")]]
    seen = seen * is_heavy.repeat(2)
    starts = np.cumsum(seen) - seen
    columns = take(keys, first[heavy]).columns
    for side in (LEFT, RIGHT):
        lengths = shapes[:, side]
        places = np.repeat(starts[2 * heavy + side] - np.cumsum(lengths) + lengths, lengths)
        # A side that was not seen is not split, so any server will do for it.
        columns.append(_lists(by_line.take(places + np.arange(len(places)), mode="clip"), lengths))
    columns.append(_lists(servers, shapes.prod(axis=1)))
    return pa.Table.from_arrays(columns, schema=schema)


def _lists(items: np.ndarray, lengths: np.ndarray) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items.astype(np.int32))
