"""One step of a rehearsal: a chain of kernels on each server in turn, and what is sent or kept."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.compute.hashing import hash_rows
from mpcflow.compute.sizes import table_bytes
from mpcflow.compute.tables import compact, concat, empty
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.behaviour import never_grows
from mpcflow.physical.kernel import Part
from mpcflow.physical.nodes import Map, Node, Shuffle
from mpcflow.physical.routing import route
from mpcflow.physical.server import Server
from mpcflow.predict.graph import has_users_router, inputs_of, is_function
from mpcflow.predict.rehearsal.pairs import count_pairs
from mpcflow.predict.rehearsal.seen import Held, Seen, Trust, Turns
from mpcflow.predict.rehearsal.work import CALL_ROWS, MOST_ROWS, Exploded, Work
from mpcflow.predict.rules.rule import rule_of
from mpcflow.runtime.exchange.scatter import Scatter
from mpcflow.runtime.metering.meter import Receipt
from mpcflow.runtime.steps import Step
from mpcflow.runtime.task.failures import located
from mpcflow.runtime.task.pipeline import Apply

# A server's rows, those of them that it sends (None for all), and where to (None if it keeps them).
_Given = tuple[pa.Table, np.ndarray | None, np.ndarray | None]


class StepRun:
    """Runs `step` on its `inputs` as a task would. What it holds may take `room` bytes."""

    def __init__(
        self,
        step: Step,
        inputs: Mapping[Node, Held],
        seed: int,
        turns: Turns,
        work: Work,
        room: float,
    ) -> None:
        self._step, self._inputs, self._seed, self._turns = step, inputs, seed, turns
        self._work, self._room = work, room
        self._p = len(inputs[step.inputs[0]].parts)
        self._stage = step.goal if isinstance(step.goal, Shuffle) and not step.holds else None
        self._traits = self._stage and traits_of(self._stage, self._p)
        self._node = self._stage or step.results[0]
        self._schema = schema_of(self._node)
        self._calls = {n: Apply(n.kernel, n.step, schema_of(n)) for n in step.kernels}
        self._shared: dict[Hashable, Any] = {}
        self._rows = {node: np.zeros(self._p, np.int64) for node in step.kernels}
        self._rows_read, self._varies = 0, False

    def run(self, *, keep: bool, check: bool) -> tuple[list[Seen], Sequence[pa.Table]]:
        """What was seen of each node, the step's own last, and that one's parts if it is to `keep`.

        To `check` is to call users' code twice on one server, and compare.
        """
        self._count_joins()
        given = self._on_each_server(check=check)
        if self._traits is None:
            parts, rows, sizes = self._kept(given, keep=keep)
        else:
            parts = self._broadcast(given) if self._traits.to_all else self._scattered(given)
            rows, sizes = measured(parts)
        seen = {node: held.seen for node, held in self._inputs.items()}
        made = self._rows | {self._node: rows}
        for node, counts in made.items():
            seen[node] = self._seen(node, [seen[parent] for parent in inputs_of(node)], counts)
        seen[self._node].bytes = sizes
        return [seen[node] for node in made], parts

    def _count_joins(self) -> None:
        """A join that is too large is found out before any of it is built."""
        for node in self._step.kernels:
            rule = rule_of(node)
            if rule.pairs_rows:
                sides = [self._inputs[parent] for parent in node.inputs]
                pairing = count_pairs([side.parts for side in sides], rule.join_keys)
                if pairing.pairs > MOST_ROWS:
                    raise self._exploded(node)
                for side in sides:
                    side.seen.pairing = pairing

    def _on_each_server(self, *, check: bool) -> Iterator[_Given]:
        check &= any(map(is_function, self._step.kernels)) or has_users_router(self._node)
        for index in range(self._p):
            given = self._on_server(index)
            if check and given[0].num_rows:
                check, self._varies = False, _digest(given) != _digest(self._on_server(index))
            yield given

    def _on_server(self, index: int) -> _Given:
        streams: dict[Node, Iterable[pa.Table]] = {}
        self._work.spend(CALL_ROWS * (1 + len(self._calls)))
        for node, held in self._inputs.items():
            streams[node] = [held.parts[index]]
            self._work.spend(held.parts[index].num_rows)
            self._rows_read += held.parts[index].num_rows
        for node, call in self._calls.items():
            parts = [Part(schema_of(parent), streams[parent]) for parent in node.inputs]
            output = call.run(self._server(index, node), parts, Receipt("", rows={node.step: 0}))
            streams[node] = self._metered(node, index, output)
        table, *sides = (Part(schema_of(n), streams[n]).table() for n in self._step.results)
        stage, traits = self._stage, self._traits
        if stage is None or traits is None or traits.to_all or (traits.builtin and not len(table)):
            return table, None, None
        try:
            return table, *route(stage.router, table, self._server(index, stage), sides)
        except Exception as error:
            failure = located(error, f'stage "{stage.name}"', index, stage.step)
            raise failure from failure.__cause__

    def _server(self, index: int, node: Node) -> Server:
        return Server(index, self._p, self._seed, node.step, self._shared, self._turns)

    def _metered(self, node: Map, index: int, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        rows, grows = self._rows[node], not never_grows(node.kernel.behaviour)
        rows[index] = 0
        allowed = MOST_ROWS - rows.sum()
        for table in tables:
            rows[index] += table.num_rows
            if grows:
                if rows[index] > allowed:
                    raise self._exploded(node)
                self._work.spend(table.num_rows)
            yield table

    def _hold(self, size: float) -> None:
        self._room -= size
        if self._room < 0:
            raise self._exploded(next(filter(is_function, self._step.kernels[::-1]), self._node))

    def _exploded(self, node: Node) -> Exploded:
        name = node.kernel.name if isinstance(node, Map) else self._step.toward or "the result"
        rows = self._rows[node].sum() if isinstance(node, Map) else 0
        return Exploded(node, name, rows / max(1, self._rows_read))

    def _kept(
        self, given: Iterable[_Given], *, keep: bool
    ) -> tuple[list[pa.Table], np.ndarray, np.ndarray]:
        parts, rows, sizes = [], np.zeros(self._p, np.int64), np.zeros(self._p, np.int64)
        for index, (table, _, _) in enumerate(given):
            rows[index], sizes[index] = table.num_rows, table_bytes(table)
            if keep:
                self._hold(0 if parts and table is parts[-1] else sizes[index])
                parts.append(table)
        return parts, rows, sizes

    def _broadcast(self, given: Iterable[_Given]) -> list[pa.Table]:
        tables = []
        for table, _, _ in given:
            tables.append(table.select(self._schema.names))
            self._hold(table_bytes(tables[-1]))
        return [compact(concat(tables, self._schema))] * self._p

    def _scattered(self, given: Iterable[_Given]) -> list[pa.Table]:
        scatter = Scatter([0, self._p])
        for table, rows, servers in given:
            if servers is not None and len(servers):
                sent = table.select(self._schema.names)
                self._hold(table_bytes(sent) * len(servers) / sent.num_rows)
                scatter.add(sent, rows, servers)
        pieces: list[list[pa.Table]] = [[] for _ in range(self._p)]
        for parcel in scatter.outbox().parcels.values():
            for block, starts in zip(parcel.blocks.tables, parcel.starts or (), strict=True):
                for index in np.flatnonzero(np.diff(starts)):
                    pieces[index].append(block[starts[index] : starts[index + 1]])
        nothing = empty(self._schema)
        return [concat(each, self._schema) if each else nothing for each in pieces]

    def _seen(self, node: Node, inputs: Sequence[Seen], rows: np.ndarray) -> Seen:
        trust, behind_data = min(e.trust for e in inputs), any(e.behind_data for e in inputs)
        if is_function(node) or has_users_router(node):
            # A scan counts what a user's code makes of the sources, and calls that exact too.
            is_late = any(self._turns) or (behind_data and is_function(node))
            own = Trust.REPEATS if is_late else Trust.EXACT
            trust = min(trust, Trust.VARIES if self._varies else own)
        behind_data |= isinstance(node, Shuffle) and not (
            node.control or traits_of(node, self._p).stays
        )
        return Seen(node, self._turns, inputs, rows, None, trust, behind_data)


def measured(parts: Sequence[pa.Table]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the bytes of each part."""
    sizes = {key: table_bytes(part) for key, part in {id(part): part for part in parts}.items()}
    return np.array([len(part) for part in parts]), np.array([sizes[id(part)] for part in parts])


def _digest(given: _Given) -> int:
    """A number that changes with the rows and their servers, but not with their order."""
    table, rows, servers = given
    hashes = hash_rows(table, 0)
    if servers is not None:
        hashes = (hashes if rows is None else hashes[rows]) * (2 * servers.astype(np.uint64) + 1)
    return int(hashes.sum())
