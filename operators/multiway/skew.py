"""HyperCube's control stages: sample the inputs, find heavy values, and choose a layout."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.grouping.keys import null_keys
from mpcflow.compute.tables import empty, take
from mpcflow.logical.lowering import Context
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.control.heavy import SAMPLED, Census, Totals, candidates, heaviest
from mpcflow.operators.control.spreading import is_worth_spreading
from mpcflow.operators.multiway.layout import LAYOUT, ResidualGrids, hash_variable
from mpcflow.operators.multiway.query import Query
from mpcflow.operators.multiway.shares import Shares, best_shares, expected_load, share_out
from mpcflow.operators.summaries import summary
from mpcflow.physical.kernel import Local
from mpcflow.physical.routers import Broadcast, Gather
from mpcflow.physical.server import Server

# A value is heavy with a quarter of IN/p rows, if enough of them were sampled to tell.
_HEAVY_PART = 1 / 4
_LEAST_HITS = 4
# Each variable with heavy values doubles the number of grids.
_MOST_HEAVY_VARIABLES = 6
# The planned grid stays unless another layout has at most this part of its load.
_WORTH_A_CHANGE = 0.85
# Where the sample is thinned, it and the heavy values are each at most so many times the data load.
_THIN_SAMPLE, _MOST_VALUES = 1.5, 1
_VALUES = pa.schema([("variable", pa.int32()), ("hash", pa.uint64()), *SAMPLED])


def layout_of(
    query: Query,
    flows: Sequence[Relation],
    planned: Shares,
    rows: Sequence[float],
    context: Context,
) -> Relation:
    """A layout on every server, or no rows if the grid that was `planned` for these `rows` will do.

    Two control rounds with L = O(√(IN·p)). Where that is far above the data load, four: heavy
    values are counted on all servers, and only a thin sample is gathered to weigh the layouts.
    """
    schema, p = _sample_schema(query), context.p
    first, *rest = (
        flow.map_partitions(
            summary("multiway_join.sample", partial(_sample, query, atom), schema, query.keys(atom))
        )
        for atom, flow in enumerate(flows)
    )
    samples, counted = first.union(*rest), []
    copies = max(1, p * expected_load(query.axes, rows, planned) / max(1, sum(rows)))
    if query.variables and is_worth_spreading(p, list(map(context.size, flows)), _size, copies):
        values = summary("multiway_join.values", partial(_values, query), _VALUES, schema.names)
        pick = partial(_pick_heavy, copies)
        counted = [candidates(samples.map_partitions(values), pick, "hypercube")[0]]
        thin = partial(_thinned, p / (_THIN_SAMPLE * copies))
        samples = samples.map_partitions(summary("multiway_join.thin", thin, schema, schema.names))
    samples = samples.shuffle(Gather(), name="hypercube.samples", control=True)
    choose = Local("multiway_join.layout", partial(_choose_layout, query, planned), LAYOUT)
    layout = samples.map_partitions(choose, *counted)
    return layout.shuffle(Broadcast(), name="hypercube.layout", control=True)


def _size(rows: float) -> int:
    return math.ceil(math.sqrt(rows) / 2)


def _sample_schema(query: Query) -> pa.Schema:
    hashes = {str(variable): pa.uint64() for variable in range(len(query.variables))}
    return pa.schema({"atom": pa.int32(), "weight": pa.float64(), **hashes})


def _sample(query: Query, atom: int, server: Server, part: pa.Table, rows: float) -> pa.Table:
    """About √n / 2 of a part's n rows, as hashes, with the rows that each stands for."""
    count = min(part.num_rows, _size(rows))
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


def _values(query: Query, server: Server, samples: pa.Table, rows: int) -> pa.Table:
    """Each value in the samples. A row's first is of side 0, so that side's total is IN."""
    atoms, weights, *hashes = (column.to_numpy() for column in samples.columns)
    held = np.array([[v in own for v in range(len(hashes))] for own in query.atoms])
    row, variable = np.nonzero(held[atoms])
    later = np.diff(row, prepend=-1) == 0
    about = [
        later,
        np.full(len(row), server.index),
        weights[row].astype("f4"),
        np.ones(len(row), bool),
    ]
    columns = [variable, np.array(hashes)[variable, row], *about]
    return pa.table(columns, names=_VALUES.names).cast(_VALUES)


def _pick_heavy(copies: float, census: Census, totals: Totals, p: int) -> Census:
    share = totals.rows[0] / p
    rows = census.rows.sum(axis=1) * (census.seen.sum(axis=1) >= _LEAST_HITS)
    heavy = heaviest(rows, _HEAVY_PART * share, _MOST_VALUES * max(4, copies * share / p))
    return census.take(heavy, np.zeros(len(heavy)))


def _thinned(weight: float, server: Server, samples: pa.Table, rows: int) -> pa.Table:
    """Fewer samples, of which each stands for at least `weight` rows."""
    weights = samples["weight"].to_numpy()
    marks = np.floor(server.rng.random() + np.cumsum(np.minimum(1, weights / weight)))
    kept = np.flatnonzero(np.diff(marks, prepend=0))
    return take(samples, kept).set_column(1, "weight", pa.array(np.maximum(weights[kept], weight)))


@dataclass(frozen=True)
class _Sample:
    """One atom's sampled rows."""

    weights: np.ndarray
    hashes: Mapping[int, np.ndarray]
    # By variable, the rows whose values are known to be light. A thin sample overrates those.
    light: Mapping[int, np.ndarray]


def _choose_layout(
    query: Query,
    planned: Shares,
    server: Server,
    gathered: pa.Table,
    counted: pa.Table | None = None,
) -> pa.Table:
    """If the heavy values were `counted`, the sample is a thin one."""
    if not gathered.num_rows:
        return empty(LAYOUT)
    atoms, weights, *hashes = (column.to_numpy() for column in gathered.columns)
    p, plain = server.count, ResidualGrids({}, [planned])
    samples = []
    known = None if counted is None else _by_variable(_counted_values(Census.of(counted)))
    for atom, held in enumerate(query.atoms):
        own = {v: hashes[v][atoms == atom] for v in held}
        light = {} if known is None else {v: ~np.isin(own[v], known.get(v, ())) for v in held}
        samples.append(_Sample(weights[atoms == atom], own, light))
    heavy = known
    if heavy is None:
        heavy = _by_variable(_heavy_values(query, samples, _HEAVY_PART * weights.sum() / p))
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


# A variable, the hashes of its heavy values, and their rows.
_Heavy = tuple[int, np.ndarray, np.ndarray]


def _heavy_values(query: Query, samples: Sequence[_Sample], least: float) -> Iterator[_Heavy]:
    """The values with `least` rows or more."""
    for variable in range(len(query.variables)):
        holders = [samples[atom] for atom in query.holders(variable)]
        hashes = np.concatenate([sample.hashes[variable] for sample in holders])
        values, codes, hits = np.unique(hashes, return_inverse=True, return_counts=True)
        rows = np.bincount(codes, np.concatenate([sample.weights for sample in holders]))
        heavy = (rows >= least) & (hits >= _LEAST_HITS)
        yield variable, values[heavy], rows[heavy]


def _counted_values(census: Census) -> Iterator[_Heavy]:
    variables, values = (column.to_numpy() for column in census.keys.columns)
    for variable in np.unique(variables).tolist():
        own = variables == variable
        yield variable, values[own], census.rows[own].sum(axis=1)


def _by_variable(heavy: Iterable[_Heavy]) -> dict[int, np.ndarray]:
    """Variables and their values both come with the heaviest first."""
    found = [
        (-rows.max(), variable, values[np.argsort(-rows, kind="stable")])
        for variable, values, rows in heavy
        if len(values)
    ]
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
            codes = {v: np.unique(h, return_inverse=True)[1] for v, h in sample.hashes.items()}
            for grid in range(len(sizes)):
                weights = sample.weights * (patterns == grid & mask)
                sizes[grid, atom] = weights.sum()
                most = [
                    np.bincount(each, np.where(sample.light.get(v, False), 0, weights), 1).max()
                    for v, each in codes.items()
                ]
                tops[grid, atom, axes] = np.array([*most, 0]) / max(sizes[grid, atom], 1)
        yield ResidualGrids(apart.heavy, share_out(sizes, tops, p))


def _sampled_load(query: Query, samples: Sequence[_Sample], layout: ResidualGrids) -> float:
    """The heaviest server's rows, by routing the samples. Light rows fill their grid evenly."""
    cells = np.array([math.prod(grid) for grid in layout.grids])
    placed, light = np.zeros((2, cells.sum()))
    for axes, sample in zip(query.axes, samples, strict=True):
        rows, servers = layout.route(axes, sample.hashes.__getitem__, len(sample.weights))
        rows = np.arange(len(servers)) if rows is None else rows
        is_light = np.all(list(sample.light.values()), axis=0) & bool(sample.light)
        placed += np.bincount(servers, (sample.weights * ~is_light)[rows], len(placed))
        light += np.bincount(servers, (sample.weights * is_light)[rows], len(light))
    evenly = np.add.reduceat(light, np.cumsum(cells) - cells) / cells
    return float((placed + np.repeat(evenly, cells)).max())
