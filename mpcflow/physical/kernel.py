"""Kernels: the local computation that a Map node holds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import pyarrow as pa

from mpcflow.compute.tables import concat
from mpcflow.physical.behaviour import Behaviour, Opaque
from mpcflow.physical.properties import Properties
from mpcflow.physical.server import Server

# For each input of a kernel, the columns that it reads.
Needs = Sequence[Collection[str]]


class Part:
    """One server's rows of one input, as a stream of tables that can be read once."""

    def __init__(self, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        self.schema = schema
        self._tables = tables

    def __iter__(self) -> Iterator[pa.Table]:
        return iter(self._tables)

    def table(self) -> pa.Table:
        """All the rows at once."""
        return concat(list(self._tables), self.schema)


class Kernel(ABC):
    """A computation that runs on each server by itself.

    It is pickled to the workers and shared between threads, so it keeps no state. Its rows and
    their order must not depend on where its input's batches end.
    """

    name = "map"
    # Built-in kernels are known to be deterministic. A user's function is checked.
    builtin = True
    file: str | None = None  # where a user's function is written

    @property
    def behaviour(self) -> Behaviour:
        """How the output follows from the input."""
        return Opaque()

    @abstractmethod
    def schema(self, *inputs: pa.Schema) -> pa.Schema | None:
        """The output's schema, or an error if the inputs do not fit. None: only a trial tells."""

    @abstractmethod
    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        """This server's output, in any number of batches."""

    def trial(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        """`run` on a few rows, so that a later function's schema can be found."""
        return self.run(server, *parts)

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        """A kernel with the same rows and at least the `wanted` columns, and what it reads.

        `wanted` is never empty. The new kernel's inputs hold the columns that it asked for, in
        their old order. An input of which it asked for none holds one: a table always has a
        column, since Arrow loses the row count of one that does not.
        """
        return self, [schema.names for schema in inputs]

    def properties(self, *inputs: Properties) -> Properties:
        """What is known about where the output's rows lie, and in which order."""
        return Properties()


class Local(Kernel):
    """A built-in function of whole parts: `function(server, *tables)` gives a table."""

    def __init__(
        self,
        name: str,
        function: Callable[..., pa.Table],
        schema: pa.Schema,
        *,
        behaviour: Behaviour | None = None,
        needs: Needs | None = None,
    ) -> None:
        self.name = name
        self._function = function
        self._schema = schema
        self._behaviour = behaviour or Opaque()
        self._needs = needs

    @property
    def behaviour(self) -> Behaviour:
        return self._behaviour

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._schema

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        yield self._function(server, *(part.table() for part in parts))

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return super().narrow(wanted, *inputs) if self._needs is None else (self, self._needs)
