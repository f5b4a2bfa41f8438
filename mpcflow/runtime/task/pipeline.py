"""A pipeline: the work of one task, from its inputs through kernels to a collector."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from mpcflow.compute.tables import concat, conform
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.kernel import Kernel, Part
from mpcflow.physical.nodes import Map
from mpcflow.physical.server import Server
from mpcflow.runtime.metering.meter import Output, Receipt
from mpcflow.runtime.task.failures import located
from mpcflow.runtime.task.inputs import Assignment, Input

# What a collector is handed: each chosen server, with its part of each of the pipeline's results.
Parts = Iterator[tuple[Server, list[Part]]]
Collector = Callable[[Parts, Assignment, Receipt], Any]


@dataclass(frozen=True)
class Apply:
    """A kernel in a pipeline. `inputs` are places in it: its inputs, then its kernels."""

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
                    if not self.kernel.builtin:
                        receipt.digest(self.step, server.index, table)
                    yield table
        except Exception as error:
            kind = "" if self.kernel.builtin else "function "
            where = f'{self.where}{kind}"{self.kernel.name}"'
            failure = located(error, where, server.index, self.step, self.kernel.file)
            raise failure from failure.__cause__


@dataclass(frozen=True)
class Pipeline:
    """The same for every group. It holds no nodes, so a long flow pickles without recursion."""

    p: int
    seed: int
    inputs: Sequence[Input]
    kernels: Sequence[Apply]
    results: Sequence[int]
    collect: Collector
    step: int = 0
    turns: tuple[int, ...] = ()
    schemas: list[pa.Schema] = field(init=False)

    def __post_init__(self) -> None:
        schemas = [given.schema for given in self.inputs] + [each.schema for each in self.kernels]
        object.__setattr__(self, "schemas", schemas)

    def __call__(self, task: Assignment, values: Sequence[Any], worker: str) -> Output:
        receipt = Receipt(worker, rows={each.step: 0 for each in self.kernels})
        inputs = [
            given.open(value, task, receipt)
            for given, value in zip(self.inputs, values, strict=True)
        ]
        return Output(self.collect(self._parts(inputs, task, receipt), task, receipt), receipt)

    def _parts(self, inputs: list[Iterator[pa.Table]], task: Assignment, receipt: Receipt) -> Parts:
        shared: dict[Hashable, Any] = {}
        for index in task.chosen:
            streams: list[Iterable[pa.Table]] = [[next(given)] for given in inputs]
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
