"""The method as a whole: find the keys, draw three nested samples, and rehearse on each."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.compiler.program import Program
from mpcflow.compute.tables import conform, take
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Source
from mpcflow.physical.reader import Reader, run_starts
from mpcflow.predict.by_key.keys import Column, KeyFinder
from mpcflow.predict.by_key.loads import Extrapolation
from mpcflow.predict.by_key.sample import RATES, Lottery, lotteries
from mpcflow.predict.findings import Findings
from mpcflow.predict.graph import is_function
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.rehearsal.rehearsal import Inputs, Rehearsal
from mpcflow.predict.rehearsal.work import MOST_TURNS, Work

_PILOT_ROWS = 1 << 13
_PILOT_TURNS = 2
# A sample of a graph is sparser than the graph, and may take many more turns to make `until` true.
_OPEN_TURNS = 20
# The largest sample has one row in so many, but no more rows or bytes than these.
_ONE_IN = 24
_MOST_ROWS, _MOST_BYTES = 1 << 20, 1 << 27
# It is made smaller if a node would have more rows than this.
_MOST_MADE = 1 << 22
# Each sample has half the rows of the next.
_HALVINGS = np.array([0.25, 0.5, 1])
_WORK = 1 << 26
# A source with less than this share of the largest one's rows, and few in all, is taken whole.
_MINOR, _FEW_ROWS = 1 / 64, 1 << 17


class KeySampler:
    """Predicts `program` from samples. A rehearsal may hold `room` bytes."""

    def __init__(
        self, program: Program, scanner: Scanner, room: float, spared: Collection[int]
    ) -> None:
        self._program, self._scanner, self._p = program, scanner, scanner.p
        self._rehearsal = lambda **options: Rehearsal(
            program, scanner, Work(_WORK, room), spared=spared, **options
        )
        self._columns: dict[Reader, list[str]] = {}
        for source in program.reads:
            names = [*self._columns.get(source.reader, ()), *schema_of(source).names]
            self._columns[source.reader] = list(dict.fromkeys(names))
        minor = min(_FEW_ROWS, _MINOR * max(reader.estimated_rows for reader in self._columns))
        self._large = [reader for reader in self._columns if reader.estimated_rows > minor]
        self._minor = scanner.read([s for s in program.reads if s.reader not in self._large])

    def findings(self) -> Findings:
        """The loads that the samples point to."""
        pilots = {reader: self._pilot(reader) for reader in self._large}
        domains, growth = self._explore(pilots)
        draws = lotteries(pilots, domains, self._scanner.seed)
        expected = {r: r.estimated_rows * draws[r].shares(pilots[r]) for r in pilots}
        rows = np.sum(list(expected.values()), axis=0)
        rates = np.interp(self._rows_to_draw(growth) * _HALVINGS, rows - rows[0], RATES)
        drawn = self._draw(draws, float(rates[-1]))
        is_open = any(loop.done is not None for loop in self._program.loops)
        turns = _OPEN_TURNS if is_open else MOST_TURNS
        rehearsals = [self._rehearsal(most_turns=turns).run(self._inputs(drawn, r)) for r in rates]
        names = ", ".join(dict.fromkeys(name for _, name in domains)) or "row"
        true_rates = _as_they_fell(rates, rehearsals, expected)
        return Extrapolation(rehearsals, true_rates, f"from samples by {names}").findings(
            self._program
        )

    def _pilot(self, reader: Reader) -> pa.Table:
        rows = min(_PILOT_ROWS, max(1, reader.estimated_rows // (4 * _ONE_IN)))
        # A seed for each reader, or tables in the same order would give the same rows.
        seed = self._scanner.seed + self._large.index(reader)
        sample = reader.sample(self._columns[reader], rows, seed)
        self._scanner.rows_read += sample.rows_read
        return sample.table

    def _explore(self, pilots: Mapping[Reader, pa.Table]) -> tuple[dict[Column, int], float]:
        """The columns to sample by, and the most rows that a function makes of each input row."""
        inputs = dict(self._minor)
        for source in self._program.reads:
            if source.reader in pilots:
                table = _as_read(source, pilots[source.reader])
                starts = run_starts(len(table), self._p)
                inputs[source] = [table[starts[i] : starts[i + 1]] for i in range(self._p)]
        finder = KeyFinder(pilots)
        rehearsal = self._rehearsal(observe=finder.observe, most_turns=_PILOT_TURNS).run(inputs)
        nodes = list(rehearsal.seen.values())
        made = max((each.rows.sum() for each in nodes if is_function(each.node)), default=0)
        return finder.domains(nodes), made / max(1, sum(map(len, pilots.values())))

    def _rows_to_draw(self, growth: float) -> float:
        rows = sum(reader.estimated_rows for reader in self._large)
        size = sum(
            reader.estimated_rows * reader.column_bytes(name)
            for reader in self._large
            for name in self._columns[reader]
        )
        limits = _MOST_ROWS, _MOST_BYTES * rows / max(size, 1), _MOST_MADE / max(growth, 1)
        return min(rows / _ONE_IN, *limits)

    def _draw(
        self, draws: Mapping[Reader, Lottery], rate: float
    ) -> dict[Source, Sequence[tuple[pa.Table, np.ndarray]]]:
        """Each server's rows of each large source at `rate`, with their lots."""
        sources = [source for source in self._program.reads if source.reader in draws]
        keyed = []
        for source in sources:
            names = {*schema_of(source).names, *(key.name for key in draws[source.reader].keys)}
            columns = tuple(name for name in source.reader.schema.names if name in names)
            keyed.append(replace(source, columns=columns))
        picks = {source: partial(draws[source.reader].draw, rate) for source in keyed}
        return dict(zip(sources, self._scanner.pick(picks).values(), strict=True))

    def _inputs(
        self, drawn: Mapping[Source, Sequence[tuple[pa.Table, np.ndarray]]], rate: float
    ) -> Inputs:
        return self._minor | {
            source: [
                _as_read(source, take(table, np.flatnonzero(lots < rate))) for table, lots in parts
            ]
            for source, parts in drawn.items()
        }


def _as_read(source: Source, table: pa.Table) -> pa.Table:
    return conform(table.select(schema_of(source).names), schema_of(source))


def _as_they_fell(
    rates: np.ndarray, rehearsals: Sequence[Rehearsal], expected: Mapping[Reader, np.ndarray]
) -> list[float]:
    """The rates at which the largest source would be expected to give the rows that it gave."""
    reader = max(expected, key=lambda each: expected[each][-1])
    for node, turns in rehearsals[-1].seen:
        whole = isinstance(node, Source) and node.reader is reader and not node.conditions
        if whole and reader.rows is not None:
            rows = [rehearsal.seen[node, turns].rows.sum() for rehearsal in rehearsals]
            fell = np.interp(rows, expected[reader], RATES)
            if (np.diff(fell) > 0).all() and fell[-1] < 1:
                return fell.tolist()
    return rates.tolist()
