"""The join on one server: index one side, and stream the other past it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError, safe
from mpcflow.compute.tables import BATCH_ROWS, compact, windows
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms, names_from
from mpcflow.operators.join.index import JoinIndex
from mpcflow.operators.join.results import lone_rows, result_rows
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
        terms = self._terms.narrowed(wanted)
        return LocalJoin(terms, self._broadcast), [terms.reads(LEFT), terms.reads(RIGHT)]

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
        held, parts = self._side_to_hold(parts)
        table, probes = parts[held].table(), parts[1 - held]
        if terms.unique[1 - held]:
            probes = Part(probes.schema, [whole := probes.table()])
            _require_unique(JoinIndex(whole.select(terms.on[1 - held])), terms, 1 - held)
        if not table.num_rows and not terms.keeps_unmatched(1 - held):
            return ()
        if self._broadcast is None:
            return self._hold(held, table).join(probes)
        return once(server, table, lambda: self._hold(held, table)).join(probes)

    def _side_to_hold(self, parts: tuple[Part, ...]) -> tuple[int, tuple[Part, ...]]:
        return smaller_side(parts) if self._broadcast is None else (self._broadcast, parts)

    def _hold(self, side: int, table: pa.Table) -> Held:
        return Held(self._terms, side, table)


def smaller_side(parts: Sequence[Part]) -> tuple[int, tuple[Part, ...]]:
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


class Held:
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
                    yield result_rows(terms, {1 - held: (probe, mine), held: (self._table, theirs)})
            elif held == RIGHT:
                yield from lone_rows(terms, LEFT, probe, codes >= 0)
        if settles_last:
            yield from lone_rows(terms, held, self._table, matched[index.codes])
