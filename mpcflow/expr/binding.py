"""Giving a term its types: a schema turns it into typed nodes, with every cast spelled out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa

from mpcflow.base.errors import MpcflowError, require_columns, safe
from mpcflow.base.plain_types import plain
from mpcflow.compute.categories import is_ordered
from mpcflow.expr.functions.operands import Mismatch, Operand
from mpcflow.expr.functions.table import FUNCTIONS
from mpcflow.expr.literals import cast_literal
from mpcflow.expr.nodes import Call, Column, Keyword, Literal, Term
from mpcflow.expr.reductions import require_row_wise
from mpcflow.expr.trees import Tree, bottom_up
from mpcflow.expr.values import Values


class Typed(Tree):
    """A node whose values have `type`. If it `can_fail`, some row may make it, or a part, raise."""

    args: tuple[Typed, ...]
    type: pa.DataType
    can_fail: bool


@dataclass(frozen=True, eq=False)
class TypedColumn(Typed):
    """The value of a column."""

    name: str
    type: pa.DataType
    args = ()
    can_fail = False

    def _content(self) -> tuple[object, ...]:
        return self.name, self.type


@dataclass(frozen=True, eq=False)
class TypedLiteral(Typed):
    """One value for every row, already of the type in which it is used."""

    scalar: pa.Scalar
    type: pa.DataType
    args = ()
    can_fail = False

    def _content(self) -> tuple[object, ...]:
        return (self.scalar,)


@dataclass(frozen=True, eq=False)
class TypedCall(Typed):
    """A function of `args`, which `compute` takes as they are. An error names it by `text`."""

    function: str
    args: tuple[Typed, ...] = field(repr=False)
    options: tuple[Any, ...]
    type: pa.DataType
    can_fail: bool
    compute: Callable[..., Values] = field(repr=False)
    text: str

    def _content(self) -> tuple[object, ...]:
        return self.function, self.options, self.type


# Planning asks for a term's types again and again. This has them, with the columns that it read.
_latest: WeakKeyDictionary[Term, tuple[Sequence[TypedColumn], Typed]] = WeakKeyDictionary()


def bind(term: Term, schema: pa.Schema, where: str) -> Typed:
    """`term` for rows of `schema`. A type error is raised here, prefixed with `where`."""
    columns, typed = _latest.get(term, ((), None))
    if typed is None or not all(map(partial(_is_in, schema), columns)):
        columns, typed = _latest[term] = _bound(term, schema, where)
    return typed


def _is_in(schema: pa.Schema, column: TypedColumn) -> bool:
    place = schema.get_field_index(column.name)
    return place >= 0 and schema.field(place).type.equals(column.type, check_metadata=True)


def _bound(term: Term, schema: pa.Schema, where: str) -> tuple[Sequence[TypedColumn], Typed]:
    bound: dict[Term, Typed] = {}
    for node in bottom_up(term, skip=bound.__contains__):
        require_row_wise(node, where)
        if isinstance(node, Column):
            if schema.get_field_index(node.name) < 0:
                require_columns(schema, [node.name], where)
            bound[node] = TypedColumn(node.name, schema.field(node.name).type)
        elif isinstance(node, Literal):
            bound[node] = TypedLiteral(node.scalar, node.scalar.type)
        elif isinstance(node, Call):
            args = [bound[arg] for arg in node.args]
            try:
                bound[node] = _applied(node.function, args, node.options, str(node))
            except (Mismatch, pa.ArrowException, TypeError, ValueError) as error:
                raise MpcflowError(f"{where}: in {node}: {safe(error).rstrip('.')}.") from None
    return [each for each in bound.values() if isinstance(each, TypedColumn)], bound[term]


def _applied(name: str, args: Sequence[Typed], options: tuple[Any, ...], text: str) -> Typed:
    function, operands = FUNCTIONS[name], [_operand(arg) for arg in args]
    given = [*(each for each in options if not isinstance(each, Keyword)), *operands]
    named = dict(each for each in options if isinstance(each, Keyword))
    compute, kinds = function.rule(*given, **named)
    args = tuple(_as_type(arg, kind, text) for arg, kind in zip(args, kinds, strict=True))
    can_fail = function.can_fail(*given, **named) or any(arg.can_fail for arg in args)
    return TypedCall(name, args, options, _result_type(compute, args), can_fail, compute, text)


def _operand(arg: Typed) -> Operand:
    if isinstance(arg, TypedLiteral):
        return Operand(plain(arg.type), pa.repeat(arg.scalar, 1))
    return Operand(plain(arg.type), ordered=is_ordered(arg.type))


def _as_type(arg: Typed, kind: pa.DataType | None, text: str) -> Typed:
    if kind is None or arg.type == kind:
        return arg
    if isinstance(arg, TypedLiteral):
        scalar = cast_literal(arg.scalar, kind)
        return TypedLiteral(scalar, scalar.type)
    return _applied("cast", [arg], (kind,), text)


def _result_type(compute: Callable[..., Values], args: Sequence[Typed]) -> pa.DataType:
    """Found by computing no rows."""
    values = [
        arg.scalar if isinstance(arg, TypedLiteral) else pa.nulls(0, arg.type) for arg in args
    ]
    # With constants alone the result would be computed, and might fail in a dead branch.
    if all(isinstance(arg, TypedLiteral) for arg in args):
        values[0] = pa.nulls(0, args[0].type)
    return compute(*values).type
