"""Literals, SQL's names of types, and its casts: those that are written, and those implied."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal

import pyarrow as pa
from pyarrow import types
from sqlglot import exp

from mpcflow.base.coercion import arithmetic_type
from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import is_bytes, is_number, is_text
from mpcflow.query.scalars.intervals import as_written, interval
from mpcflow.query.scalars.registry import Sub, syntax
from mpcflow.query.scalars.values import Value, call, constant

_NAMED = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT MEDIUMINT": pa.int32(),
    "BIGINT": pa.int64(),
    "INT128 UINT128": pa.decimal128(38, 0),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINT": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "TEXT VARCHAR NVARCHAR CHAR NCHAR BPCHAR": pa.string(),
    "VARBINARY BINARY BLOB": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "INTERVAL": pa.duration("us"),
    "TIMESTAMP TIMESTAMPNTZ DATETIME DATETIME2": pa.timestamp("us"),
    "TIMESTAMPTZ TIMESTAMPLTZ": pa.timestamp("us", "UTC"),
    **{f"TIMESTAMP_{unit.upper()}": pa.timestamp(unit) for unit in ("s", "ms", "ns")},
}
_TYPES = {name: kind for names, kind in _NAMED.items() for name in names.split()}
_ZONED = _TYPES["TIMESTAMPTZ"]


@syntax(exp.Literal)
def _literal(node: exp.Literal, sub: Sub) -> Value:
    text = node.name
    if node.is_string:
        return constant(text)
    whole, point, places = text.lstrip("-").partition(".")
    digits = len(whole.lstrip("0") or "0") + len(places)
    if not (whole + places).isdigit() or digits > 38:
        return constant(float(text))
    if point or abs(int(text)) >= 2**63:
        return constant(Decimal(text), pa.decimal128(digits, len(places)))
    return constant(int(text), pa.int32() if abs(int(text)) < 2**31 else pa.int64())


@syntax(exp.RawString, exp.ByteString, exp.National, exp.Heredoc, exp.Boolean)
def _as_it_stands(node: exp.Expression, sub: Sub) -> Value:
    return constant(node.this)


@syntax(exp.Null)
def _null(node: exp.Null, sub: Sub) -> Value:
    return constant(None)


@syntax(exp.Paren)
def _bracketed(node: exp.Paren, sub: Sub) -> Value:
    return sub(node.this)


def arrow_type(node: exp.DataType) -> pa.DataType:
    """The type that SQL's name of one stands for."""
    name, parts = getattr(node.this, "name", ""), node.expressions
    if name == "DECIMAL":
        precision, scale, *_ = [*(int(each.name) for each in parts), 0] if parts else (18, 3)
        if not 0 <= scale <= precision <= 38 or not precision:
            raise MpcflowError(f"{node.sql()}: a decimal has 1 to 38 digits, and no more places.")
        return pa.decimal128(precision, scale)
    if name in ("ARRAY", "LIST") and parts:
        return pa.list_(arrow_type(parts[0]))
    if name == "STRUCT":
        return pa.struct([(each.name, arrow_type(each.args["kind"])) for each in parts])
    if name not in _TYPES:
        raise MpcflowError(f"the type {node.sql()} is not supported.")
    return _TYPES[name]


@syntax(exp.Cast, exp.TryCast)
def _cast(node: exp.Cast, sub: Sub) -> Value:
    if node.args.get("format"):
        raise MpcflowError("CAST is not supported with a FORMAT. Use strftime or strptime.")
    lenient = {"strict": False} if isinstance(node, exp.TryCast) else {}
    return converted(sub(node.this), arrow_type(node.to), **lenient)


@syntax(exp.Try)
def _try(node: exp.Try, sub: Sub) -> Value:
    if isinstance(inner := node.this.unnest(), exp.Cast):
        return converted(sub(inner.this), arrow_type(inner.to), strict=False)
    raise MpcflowError("TRY is supported only around a cast. Guard other expressions with CASE.")


def is_span(kind: pa.DataType) -> bool:
    """Whether SQL would call `kind` an interval."""
    return types.is_duration(kind) or types.is_interval(kind)


def converted(value: Value, kind: pa.DataType, **options: object) -> Value:
    """SQL's CAST. Text keeps its layout, and a timestamp its zone."""
    if types.is_null(value.type):
        return value.cast(kind)
    if is_span(kind) and is_text(value.type):
        return interval(value.known("text that is cast to an interval"))
    if is_text(kind) and types.is_duration(value.type):
        return as_written(value)
    if is_span(kind) != is_span(value.type):
        raise MpcflowError(
            f"{value.term} is {value.type}, which cannot be cast to {kind}. For an interval's "
            "seconds use epoch(x), and for the interval of a number INTERVAL (n) SECOND."
        )
    zoned = getattr(value.type, "tz", None)
    if is_span(kind) or (is_text(kind) and is_text(value.type)) or (zoned and kind == _ZONED):
        return value
    if zoned and is_text(kind):
        clock = call("dt.replace_time_zone", value).cast(kind)
        return clock + call("dt.strftime", value, "%z")
    return value.cast(kind, **options)


def as_text(value: Value) -> Value:
    """For functions that take anything as text."""
    return converted(value, pa.string())


def as_condition(value: Value) -> Value:
    """For AND, OR, NOT and WHEN, in which a number is true unless it is 0."""
    return value.cast(pa.bool_()) if is_number(value.type) or is_text(value.type) else value


def is_text_literal(value: Value) -> bool:
    """Whether `value` is text that takes the type of what it meets."""
    return value.is_constant and is_text(value.type)


def alike(values: Sequence[Value]) -> list[Value]:
    """Values that are to meet, with the casts that SQL implies and `Expr` does not."""
    kinds = [each.type for each in values if not is_text_literal(each)]
    kind = next((each for each in kinds if not types.is_null(each)), pa.string())
    if is_number(kind) or is_bytes(kind) or types.is_boolean(kind) or types.is_temporal(kind):
        values = [converted(each, kind) if is_text_literal(each) else each for each in values]
    if zoned := next((each for each in kinds if getattr(each, "tz", None)), None):
        values = [each.cast(zoned) if _is_local(each.type) else each for each in values]
    return list(values)


def _is_local(kind: pa.DataType) -> bool:
    return types.is_timestamp(kind) and not kind.tz


def widened(values: Sequence[Value]) -> list[Value]:
    """In SQL a DOUBLE or BIGINT constant widens a column, where a Python literal would adapt."""
    fixed = {each.type for each in values if each.is_constant} & {pa.float64(), pa.int64()}
    if not fixed:
        return list(values)
    wide = pa.float64() if pa.float64() in fixed else pa.int64()
    return [
        each.cast(wide)
        if is_number(each.type) and arithmetic_type(each.type, wide) == wide
        else each
        for each in values
    ]
