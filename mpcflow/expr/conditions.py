"""What a filter's expression tells a reader, which may then skip parts of a file."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.compute.categories import is_ordered
from mpcflow.expr.builder import Expr
from mpcflow.expr.casts import (
    cast,
    cast_literal,
    common_type,
    compared_type,
    is_exact,
    plain,
)
from mpcflow.physical.reader import Conditions

_MIRRORED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def conditions_of(expr: Expr, schema: pa.Schema) -> Conditions:
    """(column, comparison, value) that hold in every row for which `expr` is true."""
    found = []
    for name, comparison, literals in _column_tests(expr):
        stored = schema.field(name).type
        if is_ordered(stored) and comparison not in ("==", "in"):  # statistics go by value
            continue
        kind = plain(stored)
        values = _of_type(literals.drop_null(), kind)
        if not values:
            continue
        # NaN is above every number here, but a file's statistics leave it out.
        if pa.types.is_floating(kind) and (">" in comparison or pc.any(pc.is_nan(values)).as_py()):
            continue
        listed = values.to_pylist()
        found.append((name, comparison, tuple(listed) if comparison == "in" else listed[0]))
    return tuple(found)


def _column_tests(expr: Expr) -> Iterator[tuple[str, str, pa.Array]]:
    """The conjuncts that compare a column with literals."""
    pending, seen = [expr], set()
    while pending:
        node = pending.pop()
        if id(node) in seen:
            continue
        seen.add(id(node))
        args, shape = node._args, tuple(arg._op for arg in node._args)
        if node._op == "&":
            pending.extend(reversed(args))
        elif node._op == "is_in" and shape == ("col",):
            yield args[0]._detail, "in", node._detail
        elif node._op in _MIRRORED and shape == ("col", "lit"):
            yield args[0]._detail, node._op, pa.repeat(args[1]._detail, 1)
        elif node._op in _MIRRORED and shape == ("lit", "col"):
            yield args[1]._detail, _MIRRORED[node._op], pa.repeat(args[0]._detail, 1)


def _of_type(literals: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The literals in the column's type, if that is the type in which they are compared."""
    own = compared_type(literals, kind)
    if common_type(kind, own) != kind or (pa.types.is_floating(kind) and is_exact(own)):
        return None
    try:
        values = cast(cast_literal(literals, own), kind)
    except pa.ArrowInvalid:  # it has more digits than any decimal of the column
        return None
    if getattr(kind, "unit", None) == "ns":  # Python's times stop at microseconds
        counts = values.cast(pa.int64()).to_numpy()
        return None if (counts % 1000).any() else values
    return values
