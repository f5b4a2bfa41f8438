"""HyperCube's control stages: sample the inputs, find heavy values, and choose a layout."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import null_keys
from mpcflow.compute.tables import empty, take
from mpcflow.operators.multiway.layout import LAYOUT, ResidualGrids, hash_variable
from mpcflow.operators.multiway.query import Query
from mpcflow.operators.multiway.shares import Shares, best_shares, expected_load, share_out
from mpcflow.operators.summaries import summary
from mpcflow.physical.kernel import Kernel, Local
from mpcflow.physical.server import Server

# A value is heavy with a quarter of IN/p rows, if enough of them were sampled to tell.
_HEAVY_PART = 1 / 4
_LEAST_HITS = 4
# Each variable with heavy values doubles the number of grids.
_MOST_HEAVY_VARIABLES = 6
# The planned grid stays unless another layout has at most this part of its load.
_WORTH_A_CHANGE = 0.85


def sample_kernel(query: Query, atom: int) -> Kernel:
    """Gives about √n / 2 of a part's n rows, as hashes, with the rows that each stands for."""
    sample = partial(_sample, query, atom)
    return summary("multiway_join.sample", sample, _sample_schema(query), query.keys(atom))


def layout_kernel(query: Query, planned: Shares) -> Kernel:
    """Turns the gathered samples into a layout, or into no rows if the planned grid will do."""
    return Local("multiway_join.layout", partial(_choose_layout, query, planned), LAYOUT)


def _sample_schema(query: Query) -> pa.Schema:
    hashes = {str(variable): pa.uint64() for variable in range(len(query.variables))}
    return pa.schema({"atom": pa.int32(), "weight": pa.float64(), **hashes})


def _sample(query: Query, atom: int, server: Server, part: pa.Table, rows: float) -> pa.Table:
    count = min(part.num_rows, math.ceil(math.sqrt(rows) / 2))
    if not count:
        return empty(_sample_schema(query))
    # One from each stretch of the part: even, yet blind to any period in the data.
    spots = (np.arange(count) + server.rng.random(count)) * (part.num_rows / count)
    picked = take(part, np.minimum(spots.astype(np.int64), part.num_rows - 1))
    hashes = [
        hash_variable(query, picked, server, v) if v in query.atoms[atom] else np.zeros(count, "u8")
        for v in range(len(query.variables))
    ]
    columns = [np.full(count, atom, np.int32), np.full(count, rows / count), *hashes]
    keyed = ~null_keys(picked.select(query.keys(atom)))
    return pa.table([column[keyed] for column in columns], schema=_sample_schema(query))


@dataclass(frozen=True)
class _Sample:
    """One atom's sampled rows."""

    weights: np.ndarray
    hashes: Mapping[int, np.ndarray]


def _choose_layout(query: Query, planned: Shares, server: Server, gathered: pa.Table) -> pa.Table:
    if not gathered.num_rows:
        return empty(LAYOUT)
    atoms, weights, *hashes = (column.to_numpy() for column in gathered.columns)
    samples = [
        _Sample(weights[atoms == atom], {v: hashes[v][atoms == atom] for v in held})
        for atom, held in enumerate(query.atoms)
    ]
    p, plain = server.count, ResidualGrids({}, [planned])
    heavy = _heavy_values(query, samples, _HEAVY_PART * weights.sum() / p)
    if heavy:
        layouts = [plain, *_residual_layouts(query, samples, heavy, p)]
        loads = [_sampled_load(query, samples, layout) for layout in layouts]
    else:  # the plan may have had the sizes wrong
        sizes = tuple(float(sample.weights.sum()) for sample in samples)
        layouts = [plain, ResidualGrids({}, [best_shares(query.axes, sizes, p)])]
        loads = [expected_load(query.axes, sizes, layout.grids[0]) for layout in layouts]
    if min(loads) > _WORTH_A_CHANGE * loads[0]:
        return empty(LAYOUT)
    return layouts[loads.index(min(loads))].to_table()


def _heavy_values(query: Query, samples: Sequence[_Sample], least: float) -> dict[int, np.ndarray]:
    """The values with `least` rows or more, by variable. Both come with the heaviest first."""
    found = []
    for variable in range(len(query.variables)):
        holders = [samples[atom] for atom in query.holders(variable)]
        hashes = np.concatenate([sample.hashes[variable] for sample in holders])
        values, codes, hits = np.unique(hashes, return_inverse=True, return_counts=True)
        rows = np.bincount(codes, np.concatenate([sample.weights for sample in holders]))
        heavy = np.flatnonzero((rows >= least) & (hits >= _LEAST_HITS))
        if len(heavy):
            heavy = heavy[np.argsort(-rows[heavy], kind="stable")]
            found.append((-rows[heavy[0]], variable, values[heavy]))
    return {variable: values for _, variable, values in sorted(found)}


def _residual_layouts(
    query: Query, samples: Sequence[_Sample], heavy: Mapping[int, np.ndarray], p: int
) -> Iterator[ResidualGrids]:
    """Layouts that set apart the heavy values of no variable, of the worst, of the worst two…"""
    for count in range(min(len(heavy), _MOST_HEAVY_VARIABLES, p.bit_length() - 1) + 1):
        apart = ResidualGrids(dict(list(heavy.items())[:count]), [])
        sizes = np.zeros((1 << count, len(samples)))
        tops = np.ones((*sizes.shape, len(query.variables) + len(samples)))
        for atom, (axes, sample) in enumerate(zip(query.axes, samples, strict=True)):
            ranks = apart.ranks(axes[:-1], sample.hashes.__getitem__)
            patterns, mask = apart.patterns(ranks, len(sample.weights))
            codes = [np.unique(each, return_inverse=True)[1] for each in sample.hashes.values()]
            for grid in range(len(sizes)):
                weights = sample.weights * (patterns == grid & mask)
                sizes[grid, atom] = weights.sum()
                most = [np.bincount(each, weights, 1).max() for each in codes]
                tops[grid, atom, axes] = np.array([*most, 0]) / max(sizes[grid, atom], 1)
        yield ResidualGrids(apart.heavy, share_out(sizes, tops, p))


def _sampled_load(query: Query, samples: Sequence[_Sample], layout: ResidualGrids) -> float:
    """The heaviest server's rows, found by routing the samples."""
    loads = np.zeros(sum(map(math.prod, layout.grids)))
    for axes, sample in zip(query.axes, samples, strict=True):
        rows, servers = layout.route(axes, sample.hashes.__getitem__, len(sample.weights))
        weights = sample.weights if rows is None else sample.weights[rows]
        loads += np.bincount(servers, weights, len(loads))
    return float(loads.max())
