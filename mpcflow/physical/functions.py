"""The kernel that holds a user's function, and keeps its results to one schema."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import pyarrow as pa

from mpcflow.base.errors import MpcflowError, require_choice, require_distinct
from mpcflow.base.nested_types import merge_types
from mpcflow.base.user_code import contained, original, summary
from mpcflow.compute.categories import with_order_of
from mpcflow.compute.retyping import fit_column
from mpcflow.compute.tables import concat, empty
from mpcflow.formats.tables import FORMATS, NotATable, as_schema, from_arrow, to_arrow
from mpcflow.physical.declarations.values import FalseDeclaration
from mpcflow.physical.kernel import Kernel, Part
from mpcflow.physical.server import Server


class TypeLearned(Exception):
    """A column that was all null in the trial has shown its type. The planner starts again."""

    def __init__(self, schema: pa.Schema, step: int = 0) -> None:
        super().__init__(schema, step)
        self.schema = schema
        self.step = step


class Function(Kernel):
    """Calls a user's function on a server's whole part, in the format that it asked for."""

    builtin = False

    def __init__(
        self,
        function: Callable[..., Any],
        format: str,
        schema: pa.Schema | Mapping[str, Any] | str | None,
        name: str | None,
    ) -> None:
        if not callable(function):
            raise MpcflowError(f"expected a function to call on each part, not {function!r}.")
        require_choice(format, FORMATS, "format")
        self.name = name or getattr(getattr(function, "func", function), "__name__", "function")
        code = getattr(getattr(function, "func", function), "__code__", None)
        self.file = getattr(code, "co_filename", None)
        self._function = function
        self.format = format
        self._same = isinstance(schema, str) and schema == "same"
        self._schema = None if schema is None or self._same else as_schema(schema)
        self._declared = schema is not None
        self.takes_server = _has_parameter(function, "server")

    @property
    def identity(self) -> object:
        """A value whose `repr` two kernels share only if they make the same calls."""
        return (
            type(self),
            id(self._function),
            self.format,
            self._schema and self._schema.serialize().hex(),
        )

    def with_schema(self, schema: pa.Schema) -> Self:
        """The same function, held to the schema that a trial or a run has shown."""
        fixed = copy.copy(self)
        fixed._schema, fixed._same = schema, False
        return fixed

    def as_builtin(self) -> Self:
        """The same function, as a step of one of the library's own operators."""
        own = copy.copy(self)
        own.builtin = True
        return own

    def schema(self, *inputs: pa.Schema) -> pa.Schema | None:
        return inputs[0] if self._same else self._schema

    def calls(self, *parts: Part) -> Iterator[list[pa.Table]]:
        """The tables for each call of the function on this server."""
        yield [part.table() for part in parts]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        schema = self.schema(*(part.schema for part in parts))
        for tables in self.calls(*parts):
            result = self._call(server, tables, schema)
            if result is not None:
                yield self._fit(result, schema)

    def trial(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        schema = self.schema(*(part.schema for part in parts))
        try:
            called = [self._call(server, tables, schema) for tables in self.calls(*parts)]
            results = [result for result in called if result is not None]
            schema = schema or self._common_schema(results)
            return [concat([self._fit(result, schema) for result in results], schema)]
        except Exception as error:
            if schema is not None and self._declared:
                return [empty(schema)]  # the run will meet the error, and say where
            if isinstance(error, NotATable | FalseDeclaration):
                raise MpcflowError(f'function "{self.name}": {error}') from None
            raise MpcflowError(
                f'function "{self.name}" was tried on the first rows, on server 0 of 1, to find '
                f"its schema: {summary(error)}\n"
                "If it cannot work on those rows alone, pass schema= to say what it returns."
            ) from original(error)

    def _call(
        self, server: Server, tables: list[pa.Table], schema: pa.Schema | None
    ) -> pa.Table | None:
        arguments = [from_arrow(table, self.format) for table in tables]
        options = {"server": server} if self.takes_server else {}
        # A generator's code runs only as its rows are read.
        table = contained(lambda: as_table(self._function(*arguments, **options), schema))
        if table is None or not table.num_columns:
            return None
        # These formats hand over a category's values, and not their order.
        return with_order_of(table, tables[0]) if self.format in ("numpy", "rows") else table

    def _common_schema(self, results: list[pa.Table]) -> pa.Schema:
        if not results:
            raise MpcflowError("it returned no columns.")
        results = [result for result in results if result.num_rows] or results
        require_distinct(results[0].column_names, "its result")
        types = {field.name: field.type for field in results[0].schema}
        for result in results[1:]:
            for field in result.schema:
                if field.name in types:
                    types[field.name] = merge_types(types[field.name], field.type)
        return pa.schema(types)

    def _fit(self, result: pa.Table, schema: pa.Schema) -> pa.Table:
        if result.schema.equals(schema):
            return result
        if not result.num_rows:
            return empty(schema)
        if sorted(result.column_names) != sorted(schema.names):
            raise MpcflowError(
                f"it returned columns {result.column_names}, but its schema has {schema.names}. "
                "Return the same columns on every server."
            )
        learned = pa.schema(
            field.with_type(merge_types(field.type, result[field.name].type)) for field in schema
        )
        if not learned.equals(schema):
            raise TypeLearned(learned)
        columns = [fit_column(result[field.name], field, self._declared) for field in schema]
        return pa.Table.from_arrays(columns, schema=schema)


def as_table(result: object, schema: pa.Schema | None) -> pa.Table | None:
    """What a function returned, as a table. None is no rows."""
    try:
        return None if result is None else to_arrow(result, like=schema)
    except NotATable:
        raise NotATable(
            f"it returned a value of type {type(result).__name__}, which is not a table. Return "
            "an Arrow table, a pandas or polars frame, a dict of columns such as {'n': [1]}, a "
            "list of dicts, or None for no rows."
        ) from None


def _has_parameter(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):  # some built-in callables have no signature
        return False
