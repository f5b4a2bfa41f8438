"""The join on one server: index one side, and stream the other past it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError, safe
from mpcflow.compute.categories import is_ordered
from mpcflow.compute.grouping.keys import null_keys
from mpcflow.compute.key_types import cast_keys
from mpcflow.compute.tables import BATCH_ROWS, compact, project, windows
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms, names_from
from mpcflow.operators.join.index import JoinIndex, Picked, pick
from mpcflow.physical.behaviour import Behaviour, Pairs
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.properties import Properties
from mpcflow.physical.server import Server, once


class LocalJoin(Kernel):
    """Joins a server's two parts. It indexes the side that is `broadcast`, or else the smaller."""

    name = "join"

    def __init__(self, terms: Terms, broadcast: int | None = None) -> None:
        self._terms = terms
        self._broadcast = broadcast

    @property
    def behaviour(self) -> Behaviour:
        terms = self._terms
        return Pairs(*terms.on, terms.how, terms.nulls_equal, terms.origins)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._terms.result

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        terms = self._terms
        origins = {name: origin for name, origin in terms.origins.items() if name in wanted}
        terms = replace(terms, origins=origins, result=project(terms.result, origins))
        needs = [{*terms.on[side], *names_from(terms.origins, side)} for side in (LEFT, RIGHT)]
        return LocalJoin(terms, self._broadcast), needs

    def properties(self, *inputs: Properties) -> Properties:
        terms = self._terms
        left, right = (
            inputs[side].carried(names_from(terms.origins, side)).hashed for side in (LEFT, RIGHT)
        )
        # An unmatched row has nulls for the other side's columns, wherever it lies.
        return Properties(
            hashed=(left & right)
            | (frozenset() if terms.keeps_unmatched(RIGHT) else left)
            | (frozenset() if terms.keeps_unmatched(LEFT) else right)
        )

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        terms = self._terms
        if self._broadcast is None:
            held, parts = _smaller_side(parts)
        else:
            held = self._broadcast
        table, probes = parts[held].table(), parts[1 - held]
        if terms.unique[1 - held]:
            probes = Part(probes.schema, [whole := probes.table()])
            _require_unique(JoinIndex(whole.select(terms.on[1 - held])), terms, 1 - held)
        if not table.num_rows and not terms.keeps_unmatched(1 - held):
            return ()
        if self._broadcast is None:
            return _Held(terms, held, table).join(probes)
        return once(server, table, lambda: _Held(terms, held, table)).join(probes)


def _smaller_side(parts: Sequence[Part]) -> tuple[int, tuple[Part, ...]]:
    """Which part has fewer rows, and the parts again. The larger is read no further than that."""
    streams, rows = [iter(part) for part in parts], [0, 0]
    read: list[list[pa.Table]] = [[], []]
    while True:
        side = RIGHT if rows[RIGHT] <= rows[LEFT] else LEFT
        table = next(streams[side], None)
        if table is None:
            return side, tuple(Part(parts[i].schema, chain(read[i], streams[i])) for i in (0, 1))
        read[side].append(table)
        rows[side] += table.num_rows


def _require_unique(index: JoinIndex, terms: Terms, side: int) -> None:
    repeated = index.repeated_key(terms.nulls_equal)
    if repeated is not None:
        key = ", ".join(f"{safe(name)} = {value!r}" for name, value in repeated.items())
        validate = ":".join("1" if unique else "m" for unique in terms.unique)
        raise MpcflowError(
            f'validate="{validate}", but the {("left", "right")[side]} side has more than one '
            f"row with {key}. Remove the repeats with distinct(), or relax validate."
        )


class _Held:
    """The side of a join that is held whole, with its index."""

    def __init__(self, terms: Terms, side: int, table: pa.Table) -> None:
        self._terms, self._side, self._table = terms, side, compact(table)
        self._index = JoinIndex(self._table.select(terms.on[side]))
        if terms.unique[side]:
            _require_unique(self._index, terms, side)

    def join(self, probes: Part) -> Iterator[pa.Table]:
        """The result's rows: those that come of each probe in turn, then the held side's own."""
        terms, held, index = self._terms, self._side, self._index
        settles_last = held == LEFT if terms.filters else terms.keeps_unmatched(held)
        matched = np.zeros(index.groups + 1 if settles_last else 0, bool)
        for probe in windows(probes, BATCH_ROWS):
            codes = index.find(probe.select(terms.on[1 - held]), terms.nulls_equal)
            if settles_last:
                matched[codes] = True
            if not terms.filters:
                for mine, theirs in index.pairs(codes, terms.keeps_unmatched(1 - held)):
                    yield self._rows({1 - held: (probe, mine), held: (self._table, theirs)})
            elif held == RIGHT:
                yield from self._alone(LEFT, probe, codes >= 0)
        if settles_last:
            yield from self._alone(held, self._table, matched[index.codes])

    def _alone(self, side: int, table: pa.Table, matched: np.ndarray) -> Iterator[pa.Table]:
        """The rows that are in the result with no partner."""
        rows = np.flatnonzero(matched if self._terms.how == "semi" else ~matched)
        for start in range(0, len(rows), BATCH_ROWS):
            yield self._rows({side: (table, rows[start : start + BATCH_ROWS])})

    def _rows(self, sides: dict[int, tuple[pa.Table, Picked]]) -> pa.Table:
        """A batch of the result, from the picked rows of one side or both."""
        result = self._terms.result
        columns: dict[str, pa.ChunkedArray] = {}
        sources = {field.name: self._source(field, sides) for field in result}
        for side, (table, picked) in sides.items():
            names = [name for name, source in sources.items() if source == side]
            if names:
                wanted = table.select([self._terms.origins[name][side] for name in names])
                columns.update(zip(names, pick(wanted, picked).columns, strict=True))
        table, picked = next(iter(sides.values()))
        rows = table.num_rows if picked is None else len(picked)
        arrays = [_as_field(columns.get(field.name), field, rows) for field in result]
        return pa.Table.from_arrays(arrays, schema=result)

    def _source(self, field: pa.Field, sides: dict[int, tuple[pa.Table, Picked]]) -> int | None:
        """The side that a column is read from. None if the batch has only nulls there."""
        terms, origin = self._terms, self._terms.origins[field.name]
        having = [side for side in sides if origin[side] is not None]
        if len(having) < 2:
            return having[0] if having else None
        probe, own = 1 - self._side, RIGHT if terms.how == "right" else LEFT
        # The probe's copy of a shared key is never missing, and often needs no moving.
        same = sides[probe][0][field.name].type == field.type
        alike = same and not (pa.types.is_floating(field.type) or is_ordered(field.type))
        return probe if alike or terms.how == "outer" else own


def _as_field(column: pa.ChunkedArray | None, field: pa.Field, rows: int) -> pa.ChunkedArray:
    """Nulls for a missing column; and an outer join's key in the type that both sides share."""
    if column is None:
        return pa.nulls(rows, field.type)
    if column.type == field.type:
        return column
    cast = cast_keys(column, field.type)
    lost = np.flatnonzero(null_keys(pa.table({"": cast})) & ~null_keys(pa.table({"": column})))
    if len(lost):
        raise MpcflowError(
            f"key {field.name!r} of the outer join is {field.type}, which cannot hold "
            f"{column[int(lost[0])]}. Give both sides one type, or use left_on= and right_on=."
        )
    return cast
