"""A pipeline: the work of one task, from its feeds through kernels to a collector."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from mpcflow.core.kernel import Kernel, Part
from mpcflow.core.nodes import Map
from mpcflow.core.schemas import schema_of
from mpcflow.core.server import Server
from mpcflow.core.tables import concat, conform
from mpcflow.runtime.failures import located
from mpcflow.runtime.feeds import Assignment, Feed
from mpcflow.runtime.meter import Output, Receipt

# What a collector is handed: each chosen server, with its part of each of the pipeline's results.
Parts = Iterator[tuple[Server, list[Part]]]
Collector = Callable[[Parts, Assignment, Receipt], Any]


@dataclass(frozen=True)
class Apply:
    """A kernel in a pipeline. `inputs` are places in it: its feeds, then its kernels."""

    kernel: Kernel
    step: int
    schema: pa.Schema
    inputs: tuple[int, ...] = ()
    where: str = ""

    def run(self, server: Server, parts: Sequence[Part], receipt: Receipt) -> Iterator[pa.Table]:
        try:
            for table in self.kernel.run(server, *parts):
                if table.num_rows:
                    table = conform(table, self.schema)
                    receipt.rows[self.step] += table.num_rows
                    if not self.kernel.trusted:
                        receipt.digest(self.step, server.index, table)
                    yield table
        except Exception as error:
            kind = "" if self.kernel.trusted else "function "
            where = f'{self.where}{kind}"{self.kernel.name}"'
            failure = located(error, where, server.index, self.step, self.kernel.file)
            raise failure from failure.__cause__


@dataclass(frozen=True)
class Pipeline:
    """The same for every group. It holds no nodes, so a long flow pickles without recursion."""

    p: int
    seed: int
    feeds: Sequence[Feed]
    kernels: Sequence[Apply]
    results: Sequence[int]
    collect: Collector
    step: int = 0
    turns: tuple[int, ...] = ()
    schemas: list[pa.Schema] = field(init=False)

    def __post_init__(self) -> None:
        schemas = [feed.schema for feed in self.feeds] + [each.schema for each in self.kernels]
        object.__setattr__(self, "schemas", schemas)

    def __call__(self, task: Assignment, values: Sequence[Any], worker: str) -> Output:
        receipt = Receipt(worker, rows={each.step: 0 for each in self.kernels})
        feeds = [
            feed.open(value, task, receipt) for feed, value in zip(self.feeds, values, strict=True)
        ]
        return Output(self.collect(self._parts(feeds, task, receipt), task, receipt), receipt)

    def _parts(self, feeds: list[Iterator[pa.Table]], task: Assignment, receipt: Receipt) -> Parts:
        shared: dict[Hashable, Any] = {}
        for index in task.chosen:
            streams: list[Iterable[pa.Table]] = [[next(feed)] for feed in feeds]
            for each in self.kernels:
                server = Server(index, self.p, self.seed, each.step, shared, self.turns)
                streams.append(each.run(server, self._wrap(streams, each.inputs), receipt))
            server = Server(index, self.p, self.seed, self.step, shared, self.turns)
            yield server, self._wrap(streams, self.results)

    def _wrap(self, streams: list[Iterable[pa.Table]], places: Sequence[int]) -> list[Part]:
        return [Part(self.schemas[place], streams[place]) for place in places]


def run_kernel(node: Map, server: Server, tables: Sequence[pa.Table]) -> pa.Table:
    """One server's output of `node`, computed here and now."""
    call = Apply(node.kernel, node.step, schema_of(node))
    parts = [Part(table.schema, [table]) for table in tables]
    return concat(list(call.run(server, parts, Receipt("", rows={node.step: 0}))), call.schema)
