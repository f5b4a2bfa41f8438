"""Calling a node's real kernel or router on a sketch's rows, here on the client."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.compute.sizes import fixed_width
from mpcflow.compute.tables import concat
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.kernel import Kernel, Needs
from mpcflow.physical.nodes import Map, Node, Slot
from mpcflow.physical.server import Server
from mpcflow.predict.passes.reservoir import only
from mpcflow.predict.sketch.sketch import CAP, Sketch, Unknown, of_rows
from mpcflow.predict.sketch.uncertainty import Grade
from mpcflow.runtime.task.pipeline import run_kernel


def narrowed(node: Map, wanted: Collection[str]) -> tuple[Kernel, Needs]:
    """`Kernel.narrow`, also where only the number of rows is wanted."""
    inputs = [schema_of(parent) for parent in node.inputs]
    if wanted:
        return node.kernel.narrow(frozenset(wanted), *inputs)
    narrowest = sorted(schema_of(node), key=lambda field: fixed_width(field.type) is None)
    options = [node.kernel.narrow({field.name}, *inputs) for field in narrowest[:8]]
    return min(options, key=lambda option: sum(map(len, option[1])))


@dataclass(frozen=True)
class Target:
    """A node that is to be sketched with the `wanted` columns."""

    node: Node
    wanted: Sequence[str]
    p: int
    seed: int
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    def server(self, index: int) -> Server:
        """The server as the run will hand it to this target."""
        return Server(int(index), self.p, self.seed, self.node.step, self._shared)

    @cached_property
    def rng(self) -> np.random.Generator:
        """For the analyzer's own draws, so that a plan depends on its seed alone."""
        return np.random.default_rng([self.seed, self.node.step, self.p])

    @cached_property
    def kernel(self) -> Kernel:
        """The node's kernel, making no more than the wanted columns."""
        assert isinstance(self.node, Map)
        return narrowed(self.node, self.wanted)[0]

    def bind(self, *tables: pa.Table, kernel: Kernel | None = None) -> Map:
        """The node on inputs like `tables`."""
        inputs = tuple(Slot(schema=table.schema) for table in tables)
        return Map(kernel=kernel or self.kernel, inputs=inputs, step=self.node.step)

    def once(self, *tables: pa.Table, kernel: Kernel | None = None) -> pa.Table:
        """The output of the kernel, or of another, if it is the same on any server."""
        return run_kernel(self.bind(*tables, kernel=kernel), self.server(0), tables)

    def on_each_server(self, inputs: Sequence[Sketch], grade: Grade) -> Sketch:
        """The kernel's output on every server, taking each row of `inputs` for one row."""
        bound = self.bind(*(sketch.table for sketch in inputs))
        outputs = (
            run_kernel(bound, self.server(server), [sketch.part(server) for sketch in inputs])
            for server in range(self.p)
        )
        if not all(sketch.everywhere for sketch in inputs):
            return self.gathered(outputs, grade)
        first = next(outputs)
        others = [first if output.equals(first) else output for output in outputs]
        if all(output is first for output in others):
            return self.everywhere(first, grade)
        return self.gathered([first, *others], grade)

    def gathered(self, outputs: Iterable[pa.Table], grade: Grade) -> Sketch:
        """The sketch of one table for each server."""
        tables, rows = [], 0
        for table in outputs:
            tables.append(table)
            rows += table.num_rows
            if rows > 64 * CAP:
                raise Unknown("it has too many rows to try")
        servers = np.arange(self.p, dtype=np.int32).repeat([table.num_rows for table in tables])
        return of_rows(only(concat(tables, tables[0].schema), self.wanted), servers, self.p, grade)

    def everywhere(self, table: pa.Table, grade: Grade) -> Sketch:
        """The sketch of a table that every server holds."""
        sketch = of_rows(only(table, self.wanted), np.zeros(len(table), np.int32), self.p, grade)
        return replace(sketch, everywhere=True).recounted()
