"""What a filter's expression tells a reader, which may then skip parts of a file."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.coercion import arithmetic_type
from mpcflow.base.plain_types import is_exact, plain
from mpcflow.compute.categories import is_ordered
from mpcflow.expr.casts import cast
from mpcflow.expr.literals import cast_literal, compared_type
from mpcflow.expr.nodes import Call, Column, Literal, Term
from mpcflow.expr.terms import conjuncts

_MIRRORED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}


def conditions_of(term: Term, schema: pa.Schema) -> tuple[tuple[str, str, object], ...]:
    """(column, comparison, value) that hold in every row for which `term` is true."""
    found = []
    for name, comparison, literals in _column_tests(term):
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


def _column_tests(term: Term) -> Iterator[tuple[str, str, pa.Array]]:
    """The conjuncts that compare a column with literals."""
    for conjunct in conjuncts(term):
        match conjunct:
            case Call("is_in", (Column(name),), (values,)):
                yield name, "in", values
            case Call(comparison, (Column(name), Literal(value))) if comparison in _MIRRORED:
                yield name, comparison, pa.repeat(value, 1)
            case Call(comparison, (Literal(value), Column(name))) if comparison in _MIRRORED:
                yield name, _MIRRORED[comparison], pa.repeat(value, 1)


def _of_type(literals: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The literals in the column's type, if that is the type in which they are compared."""
    own = compared_type(literals, kind)
    if arithmetic_type(kind, own) != kind or (pa.types.is_floating(kind) and is_exact(own)):
        return None
    try:
        values = cast(cast_literal(literals, own), kind)
    except pa.ArrowInvalid:  # it has more digits than any decimal of the column
        return None
    if getattr(kind, "unit", None) == "ns":  # Python's times stop at microseconds
        counts = values.cast(pa.int64()).to_numpy()
        return None if (counts % 1000).any() else values
    return values
