"""Passes over the real data, on the workers. Only counts and bounded samples come back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from mpcflow.compiler.pruning import prune
from mpcflow.compute.sizes import table_bytes
from mpcflow.logical.schemas import schema_of, source_bytes, traits_of
from mpcflow.physical.kernel import Part
from mpcflow.physical.nodes import Map, Node, Shuffle, Source, rewrite, upstream
from mpcflow.physical.routers import Router, Routes, Stay, Traits, reads, traits
from mpcflow.physical.routing import route
from mpcflow.physical.server import Server
from mpcflow.predict.graph import inputs_of
from mpcflow.predict.passes.footprint import require_room
from mpcflow.predict.passes.histograms import add_bytes, add_rows
from mpcflow.predict.passes.reservoir import Draw, Drawn, Reservoir, Share, merged
from mpcflow.predict.properties.columns import united
from mpcflow.predict.properties.widths import varying
from mpcflow.runtime.deployment import Deployment
from mpcflow.runtime.exchange.blocks import Tables
from mpcflow.runtime.executors.executor import Executor
from mpcflow.runtime.session import Session, Visit
from mpcflow.runtime.task.failures import located

T = TypeVar("T")
Visited = Iterator[tuple[Server, Sequence[Part]]]


class TooMuchWork(Exception):
    """A pass met more rows than planning may spend on it."""


@dataclass(frozen=True)
class Count:
    """What each server receives in a stage: its rows, and the bytes of the `sized` columns."""

    rows: np.ndarray
    bytes: np.ndarray
    sized: tuple[str, ...]


class Scanner:
    """Counts, samples and looks up the rows of nodes, and keeps track of the rows read."""

    def __init__(self, executor: Executor, p: int, seed: int) -> None:
        self.executor, self.p, self.seed = executor, p, seed
        self.rows_read = 0

    def survey(
        self, stages: Sequence[Shuffle], draws: Sequence[tuple[Node, Draw]]
    ) -> tuple[dict[Shuffle, Count], list[Drawn]]:
        """In one pass, route the rows of `stages` without sending them, and make the `draws`."""
        wanted = united((node, draw.reads) for node, draw in draws)
        for stage in stages:
            wanted.setdefault(stage.data, set()).update(_to_count(stage))
            wanted.update({side: set(schema_of(side).names) for side in stage.sides})
        if not wanted:
            return {}, []
        at = {node: i for i, node in enumerate(wanted)}
        tallies = [self._tally(stage, at, wanted[stage.data]) for stage in stages]
        jobs = [(at[node], draw, self._is_copied(node)) for node, draw in draws]
        results = self._visit(wanted, partial(_survey, tallies, jobs))
        counts = {}
        for i, (stage, tally) in enumerate(zip(stages, tallies, strict=True)):
            rows, sizes = np.sum([sums[i] for sums, _ in results], axis=0)
            counts[stage] = Count(rows, sizes, tally.sized)
        drawn = [
            merged(draw, [shares[i] for _, shares in results], schema_of(node), self.p)
            for i, (node, draw) in enumerate(draws)
        ]
        return counts, drawn

    def draw(self, draws: Mapping[Node, Draw]) -> dict[Node, Drawn]:
        """Make the `draws` in one pass."""
        return dict(zip(draws, self.survey([], list(draws.items()))[1], strict=True))

    def call(self, node: Map, draw: Draw, servers: Sequence[int], most: int) -> Drawn:
        """Run `node` on just `servers`, on their true inputs. Each may give `most` rows."""
        collect = partial(_stream, draw, most)
        shares = self._visit({node: draw.reads}, collect, sorted(servers))
        if any(share is None for share in shares):
            raise TooMuchWork
        return merged(draw, shares, schema_of(node), self.p)

    def read(self, sources: Sequence[Source]) -> dict[Source, Sequence[pa.Table]]:
        """Each server's part of `sources`, which must be small."""
        picked = self.pick(dict.fromkeys(sources, _all_rows))
        return {source: [table for table, _ in parts] for source, parts in picked.items()}

    def pick(
        self, picks: Mapping[Source, Callable[[int, pa.Table], tuple[pa.Table, T]]]
    ) -> dict[Source, list[tuple[pa.Table, T]]]:
        """In one pass, the rows that `pick(server, part)` takes of each part, and its remark."""
        wanted: dict[Node, list[str]] = {source: schema_of(source).names for source in picks}
        tasks = self._visit(wanted, partial(_pick, list(picks.values()))) if picks else []
        return {
            source: [
                each for task in tasks for each in zip(task[i][0].tables, task[i][1], strict=True)
            ]
            for i, source in enumerate(picks)
        }

    def _visit(
        self, wanted: Mapping[Node, Collection[str]], collect: Any, servers: list[int] | None = None
    ) -> list[Any]:
        bare = rewrite(list(wanted), _bare)
        joined: dict[Node, set[str]] = {}
        for node, columns in zip(bare, wanted.values(), strict=True):
            joined.setdefault(node, set()).update(columns)
        pruned = dict(zip(joined, prune(joined), strict=True))
        nodes = list(pruned.values())
        behind = upstream(nodes, inputs_of)
        sources = [node for node in behind if isinstance(node, Source)]
        require_room(behind, self.p, self.executor.resources)
        rows = sum(reader.estimated_rows for reader in {source.reader for source in sources})
        if servers is not None:
            nodes = rewrite(nodes, partial(_only_to, servers, self.p))
            if not any(isinstance(node, Shuffle) for node in behind):
                rows = rows * len(servers) // self.p
        self.rows_read += rows
        at = {node: i for i, node in enumerate(pruned)}
        positions = [at[node] for node in bare]
        visit = Visit(nodes, partial(_by_position, collect, positions), servers=servers)
        deployment = Deployment.of(self.executor, self.p, self.seed, source_bytes(sources))
        return Session(deployment).visit([visit])[0]

    def _is_copied(self, node: Node) -> bool:
        return isinstance(node, Shuffle) and traits_of(node, self.p).to_all

    def _tally(self, stage: Shuffle, at: Mapping[Node, int], read: Collection[str]) -> _Tally:
        sized = tuple(name for name in varying(schema_of(stage)) if name in read)
        positions = [at[node] for node in inputs_of(stage)]
        return _Tally(
            stage.name, stage.router, traits_of(stage, self.p), stage.step, positions, sized
        )


def _to_count(stage: Shuffle) -> list[str]:
    """The columns that routing reads, and those whose sizes come at no cost."""
    made_anyway = isinstance(stage.data, Map) and not stage.data.kernel.builtin
    sized = varying(schema_of(stage)) if stage.control or made_anyway else []
    return [*reads(stage.router, schema_of(stage.data)), *sized]


def _bare(node: Node) -> Node:
    """The same rows, without waiting for other stages or sending them to their own server."""
    if not isinstance(node, Shuffle):
        return node
    if isinstance(node.router, Stay) and schema_of(node).equals(schema_of(node.data)):
        return node.data
    return replace(node, inputs=tuple(inputs_of(node)), waits=0) if node.waits else node


def _only_to(servers: list[int], p: int, node: Node) -> Node:
    if not isinstance(node, Shuffle) or node.control:
        return node
    found = traits_of(node, p)
    if found.to_all or found.stays:
        return node
    return replace(node, router=_OnlyTo(node.router, np.isin(np.arange(p), servers)))


class _OnlyTo(Router):
    """Routes as `router` does, but sends only to the `chosen` servers."""

    def __init__(self, router: Router, chosen: np.ndarray) -> None:
        self._router = router
        self._chosen = chosen

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        rows, servers = route(self._router, part, server, others)
        kept = np.flatnonzero(self._chosen[servers])
        return kept if rows is None else rows[kept], servers[kept]

    def _reads(self, schema: pa.Schema) -> Sequence[str]:
        return reads(self._router, schema)

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, uses_up=traits(self._router, schema, p).uses_up)


@dataclass(frozen=True)
class _Tally:
    """Counts one stage. `positions` says which of a visit's nodes are its rows and side inputs."""

    name: str
    router: Router
    traits: Traits
    step: int
    positions: list[int]
    sized: tuple[str, ...]

    def add(self, sums: np.ndarray, server: Server, tables: Sequence[pa.Table]) -> None:
        table, *sides = (tables[i] for i in self.positions)
        if not table.num_rows:
            return
        sized = table.select(self.sized)
        if self.traits.to_all:
            sums += [[table.num_rows], [table_bytes(sized)]]
            return
        try:
            rows, servers = route(self.router, table, replace(server, _step=self.step), sides)
        except Exception as error:
            failure = located(error, f'stage "{self.name}"', server.index, self.step)
            raise failure from failure.__cause__
        add_rows(servers, sums[0])
        for column in sized.columns:
            add_bytes(column, rows, servers, sums[1])


def _by_position(collect: Any, positions: list[int], visited: Visited) -> Any:
    """Hand `collect` the part at each of `positions`. One that is asked for twice is kept whole."""
    if len(set(positions)) == len(positions):
        return collect(visited)
    whole = ((server, [part.table() for part in parts]) for server, parts in visited)
    return collect(
        (server, [Part(tables[i].schema, [tables[i]]) for i in positions])
        for server, tables in whole
    )


def _survey(
    tallies: Sequence[_Tally], draws: Sequence[tuple[int, Draw, bool]], visited: Visited
) -> tuple[list[np.ndarray], list[Share]]:
    sums: list[np.ndarray] = []
    shares = [Reservoir(draw) for _, draw, _ in draws]
    for server, parts in visited:
        sums = sums or [np.zeros((2, server.count), np.int64) for _ in tallies]
        tables = [part.table() for part in parts]
        for tally, into in zip(tallies, sums, strict=True):
            tally.add(into, server, tables)
        for (i, _, copied), share in zip(draws, shares, strict=True):
            if server.index == 0 or not copied:
                share.add(server.index, tables[i])
    return sums, [share.close() for share in shares]


def _stream(draw: Draw, most: int, visited: Visited) -> Share | None:
    share = Reservoir(draw)
    for server, (part,) in visited:
        for table in part:
            if share.add(server.index, table) > most:
                return None
    return share.close()


def _pick(picks: Sequence[Callable[..., Any]], visited: Visited) -> list[tuple[Tables, list[Any]]]:
    found = [
        [pick(server.index, part.table()) for pick, part in zip(picks, parts, strict=True)]
        for server, parts in visited
    ]
    return [
        (Tables([table for table, _ in each]), [remark for _, remark in each])
        for each in zip(*found, strict=True)
    ]


def _all_rows(server: int, part: pa.Table) -> tuple[pa.Table, None]:
    return part, None
