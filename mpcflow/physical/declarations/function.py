"""The kernel of a function with declarations: it is given what it `reads`, and held to the rest."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError, column_names, require_columns
from mpcflow.base.user_code import original, summary
from mpcflow.compute.key_types import require_keys
from mpcflow.compute.tables import concat, empty, project, windows
from mpcflow.physical.behaviour import Behaviour, NoMoreRows, Opaque
from mpcflow.physical.declarations.rows import Each, Joins, PerGroup, Rows, as_rows
from mpcflow.physical.declarations.values import FalseDeclaration, described, difference, matches
from mpcflow.physical.functions import Function, TypeLearned
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.properties import Keys, Properties
from mpcflow.physical.server import Server, has_drawn, once

# Few enough that a function may make hundreds of rows of each.
_BATCH_ROWS = 1 << 16


class Declared(Function):
    """A name in `reads` or `keeps` is that of the first input's column, or else a side input's."""

    def __init__(
        self,
        function: Callable[..., Any],
        format: str,
        schema: pa.Schema | Mapping[str, Any] | str | None,
        name: str | None,
        *,
        reads: str | Sequence[str] | None,
        keeps: str | Sequence[str] | None,
        rows: Rows | str | None,
    ) -> None:
        super().__init__(function, format, schema, name)
        self.reads = None if reads is None else _names(reads, "reads")
        self.keeps = () if keeps is None else _names(keeps, "keeps")
        self.rows = as_rows(rows)
        self._keys = self.rows.keys if self.rows else ()
        self._withheld: frozenset[str] = frozenset()

    @property
    def identity(self) -> object:
        return super().identity, self.reads, self.keeps, self.rows

    @property
    def behaviour(self) -> Behaviour:
        if isinstance(self.rows, PerGroup) and self._schema is not None:
            return replace(self.rows, gives_keys=set(self._keys) <= set(self._schema.names))
        return self.rows or Opaque()

    @property
    def streams(self) -> bool:
        """Whether the function gets batches, and not a server's whole part."""
        return type(self.rows) is Each

    def placed(self, known: Properties) -> Declared:
        """This kernel, for a first input of which so much is `known`."""
        if not (isinstance(self.rows, PerGroup) and known.holds_together(self._keys)):
            return self
        kernel = copy.copy(self)
        kernel.rows = replace(self.rows, whole=True)
        return kernel

    def given(self, *inputs: pa.Schema) -> list[list[str]]:
        """The columns that the function gets. A side input is cut only if `reads` names its own."""
        if self.reads is None:
            return [schema.names for schema in inputs]
        named, of_sides = {*self.reads, *self.keeps, *self._keys}, set(self.reads)
        of_sides -= set(inputs[0].names)
        return [
            [name for name in schema.names if name in named]
            if i == 0 or not of_sides.isdisjoint(schema.names)
            else schema.names
            for i, schema in enumerate(inputs)
        ]

    def schema(self, *inputs: pa.Schema) -> pa.Schema | None:
        where = f'function "{self.name}"'
        columns = pa.schema({field.name: field.type for schema in inputs for field in schema})
        require_columns(columns, self.reads or (), f"{where}: reads")
        require_columns(columns, self.keeps, f"{where}: keeps")
        joins = isinstance(self.rows, Joins)
        if joins and len(inputs) != 2:
            raise MpcflowError(
                f"{where}: rows={self.rows!r} needs one side input to join with, "
                f"but it has {len(inputs) - 1}."
            )
        for schema in inputs[: 1 + joins]:
            require_keys(schema, self._keys, f"{where}: rows={self.rows!r}")
        result = super().schema(project(inputs[0], self.given(*inputs)[0]))
        for name in self.keeps:
            if result is not None and name not in result.names:
                raise MpcflowError(
                    f"{where}: it declares keeps={list(self.keeps)}, but its result has no column "
                    f"{name!r}. The function has to copy the columns that it keeps."
                )
        return result

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self._on(*inputs), self.given(*inputs)

    def _on(self, *inputs: pa.Schema) -> Declared:
        """This kernel, able to name a column of `inputs` that the function lacks."""
        kernel = copy.copy(self)
        for schema, names in zip(inputs, self.given(*inputs), strict=True):
            kernel._withheld |= set(schema.names) - set(names)
        return kernel

    def properties(self, *inputs: Properties) -> Properties:
        """The checks show that kept values are this server's, but nothing of their order."""
        if not self.keeps:
            return Properties()
        known = inputs[0].carried({name: name for name in self.keeps})
        unique: Keys = known.unique if isinstance(self.rows, NoMoreRows) else frozenset()
        return replace(known, ranged=None, ordered=None, unique=unique)

    def calls(self, *parts: Part) -> Iterator[list[pa.Table]]:
        first, *others = self.given(*(part.schema for part in parts))
        sides = [part.table().select(names) for part, names in zip(parts[1:], others, strict=True)]
        batches = windows(parts[0], _BATCH_ROWS) if self.streams else iter([parts[0].table()])
        yield [next(batches, empty(parts[0].schema)).select(first), *sides]
        for batch in batches:
            yield [batch.select(first), *sides]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        schemas = [part.schema for part in parts]
        kernel, schema = self._on(*schemas), self.schema(*schemas)
        untested = once(server, self, lambda: [True], "untested")  # once for each task
        for tables in self.calls(*parts):
            result = kernel._result(server, tables, schema)
            if untested and self.rows and (pieces := self.rows.pieces(tables[0])):
                untested.clear()
                self._require_independent(server, pieces, tables[1:])
            yield result

    def trial(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        """Nothing is checked, since a declaration may count on rows having been routed."""
        return Function.trial(self._on(*(part.schema for part in parts)), server, *parts)

    def check(self, result: pa.Table, *inputs: pa.Table) -> None:
        """Refuse a call's result if its number of rows, or a kept value, is not as declared."""
        if self.rows:
            self.rows.check(result.num_rows, *inputs)
        left = self.keeps
        for i, table in enumerate(inputs):
            if names := [name for name in left if name in table.column_names]:
                only_once = i == 0 and isinstance(self.rows, NoMoreRows)
                self._check_kept(result.select(names), table.select(names), only_once)
                left = tuple(name for name in left if name not in names)

    def _check_kept(self, kept: pa.Table, given: pa.Table, only_once: bool) -> None:
        if not kept.num_rows or kept.equals(given):
            return
        declared = f"keeps={list(self.keeps)}"
        codes, counts = matches(kept, given)
        if not counts.all():
            row = described(kept, int(counts.argmin()))
            raise FalseDeclaration(declared, f"it returned {row}, which no input row has")
        if only_once and (more := np.bincount(codes)[codes] > counts).any():
            raise FalseDeclaration(
                f"{declared} and rows={self.rows!r}",
                f"it returned more rows with {described(kept, int(more.argmax()))} than it got",
            )

    def _require_independent(
        self, server: Server, pieces: Sequence[pa.Table], sides: Sequence[pa.Table]
    ) -> None:
        spare = replace(server)  # so that the test draws none of the run's random numbers
        units = "groups" if isinstance(self.rows, PerGroup) else "rows"
        try:
            found = self._dependence(spare, pieces, sides)
        except (FalseDeclaration, TypeLearned):
            raise
        except Exception as error:
            failure = f"given only some of its {units}, it failed with {summary(error)}"
            raise FalseDeclaration(f"rows={self.rows!r}", failure) from original(error)
        if found and not has_drawn(spare):
            failure = f"some {units}, given together and then apart, gave {found}"
            raise FalseDeclaration(f"rows={self.rows!r}", failure)

    def is_independent(
        self, server: Server, pieces: Sequence[pa.Table], sides: Sequence[pa.Table]
    ) -> bool:
        """Whether `pieces` of a part are seen to give the same rows apart as together."""
        with suppress(Exception):
            return any(map(len, pieces)) and not self._dependence(replace(server), pieces, sides)
        return False

    def _dependence(
        self, server: Server, pieces: Sequence[pa.Table], sides: Sequence[pa.Table]
    ) -> str | None:
        whole = concat(pieces, pieces[0].schema)
        together, *apart = (self._checked(server, each, *sides) for each in (whole, *pieces))
        return difference(together, concat(apart, together.schema))

    def call(self, server: Server, *tables: pa.Table) -> pa.Table:
        """A call on rows that the run may never give it, so no rows if it fails."""
        with suppress(Exception):
            return self._checked(server, *tables)
        return empty(self.schema(*(table.schema for table in tables)))

    def _checked(self, server: Server, *tables: pa.Table) -> pa.Table:
        schemas = [table.schema for table in tables]
        given = list(map(pa.Table.select, tables, self.given(*schemas)))
        return self._result(server, given, self.schema(*schemas))

    def _result(self, server: Server, tables: list[pa.Table], schema: pa.Schema) -> pa.Table:
        returned = self._call(server, tables, schema)
        result = empty(schema) if returned is None else self._fit(returned, schema)
        self.check(result, *tables)
        return result

    def _call(
        self, server: Server, tables: list[pa.Table], schema: pa.Schema | None
    ) -> pa.Table | None:
        try:
            return super()._call(server, tables, schema)
        except Exception as error:
            text = summary(error)
            for name in sorted(self._withheld):
                if re.search(rf"""['"(]{re.escape(name)}['")]""", text):
                    raise FalseDeclaration(
                        f"reads={list(self.reads or ())}",
                        f"it asked for column {name!r} ({text.splitlines()[0]})",
                    ) from original(error)
            raise


def _names(given: str | Sequence[str], option: str) -> tuple[str, ...]:
    return () if isinstance(given, list | tuple) and not given else column_names(given, option)
