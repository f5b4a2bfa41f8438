"""Lists and structs: their literals, subscripts and functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import pyarrow as pa
from pyarrow import types
from sqlglot import exp

from mpcflow.base.errors import MpcflowError, require_choice, require_distinct
from mpcflow.base.plain_types import is_text
from mpcflow.query.scalars.casts import alike, is_span, widened
from mpcflow.query.scalars.registry import Sub, same_as, syntax, translates
from mpcflow.query.scalars.values import Value, arrow, call, choose, constant, unless_null

_AGGREGATES: dict[str, Callable[[Value], Value]] = {
    **{name: partial(call, f"list.{name}") for name in ("min", "max", "sum", "first", "last")},
    "avg": partial(call, "list.mean"),
    "bool_or": partial(call, "list.any"),
    "bool_and": partial(call, "list.all"),
    "count": lambda values: call("list.len", call("list.drop_nulls", values)),
}

for _name in _AGGREGATES:
    _kind = getattr(exp, f"Array{_name.title()}", f"list_{_name}")
    translates(_kind, f"list_{_name}")(
        partial(lambda name, values: _AGGREGATES[name](values), _name)
    )

same_as("list.flatten", 1, exp.Flatten, "flatten")
same_as("list.len", 1, exp.ArraySize, "array_length")
same_as("list.contains", 2, exp.ArrayContains, "list_contains", "list_has")
same_as("list.join", 2, exp.ArrayToString, "array_to_string")
same_as("list.reverse", 1, exp.ArrayReverse, "list_reverse")
same_as("list.unique", 1, exp.ArrayDistinct, "list_distinct")
same_as("list.n_unique", 1, "list_unique", "array_unique")


@translates(exp.Array, "list_value")
def _list(*items: Value) -> Value:
    return call("make_list", *widened(alike(items))) if items else constant([])


@translates(exp.ArrayConcat, "list_concat", "list_cat")
def _concat(first: Value, *rest: Value) -> Value:
    return reduce(partial(call, "list.concat"), rest, first)


translates(exp.ArrayAppend, "list_append")(lambda values, last: _concat(values, _list(last)))
translates(exp.ArrayPrepend, "list_prepend")(lambda values, first: _concat(_list(first), values))


@translates(exp.GenerateSeries, "generate_series", "range")
def _series(
    start: Value, end: Value, step: Value | None = None, *, is_end_exclusive: bool = False
) -> Value:
    if step and is_span(step.type):
        return call("make_series", *alike([start, end]), step, closed=not is_end_exclusive)
    step = step or constant(1)
    stop = end if is_end_exclusive else end.cast(pa.int64()) + call("sign", step)
    return call("make_range", start, stop, step)


@translates(exp.ArrayOverlaps, "list_has_any")
def _has_any(a: Value, b: Value) -> Value:
    sizes = [call("list.n_unique", each) for each in (a, b, _concat(a, b))]
    return sizes[0] + sizes[1] > sizes[2]


@translates(exp.ArrayContainsAll, "list_has_all", "array_has_all")
def _has_all(whole: Value, part: Value) -> Value:
    sizes = [call("list.n_unique", each) for each in (whole, _concat(whole, part))]
    return unless_null(sizes[0].equals(sizes[1]), part)


@translates("list_aggregate", "list_aggr")
def _aggregate(values: Value, function: Value) -> Value:
    name = function.known("the name of an aggregate").lower()
    require_choice(name, _AGGREGATES, "the aggregate of a list")
    return _AGGREGATES[name](values)


@translates(exp.ArrayPosition, "list_position", "list_indexof")
def _position(values: Value, wanted: Value) -> Value:
    return (call("list.index_of", values, wanted) + 1).cast(pa.int32())


@translates(exp.ArraySort, "list_sort")
def _sort(values: Value, *, asc: Value | None = None, nulls_first: Value | None = None) -> Value:
    descending = asc is not None and not asc.known("the order", bool)
    first = nulls_first is not None and nulls_first.known("the place of nulls", bool)
    return call("list.sort", values, descending=descending, nulls_last=not first)


@syntax(exp.Struct)
def _struct(node: exp.Struct, sub: Sub) -> Value:
    fields = node.expressions
    if not fields or not all(isinstance(each, exp.PropertyEQ) for each in fields):
        raise MpcflowError("a struct needs fields with names, as in {'x': 1, 'y': 2}.")
    names = tuple(each.this.name for each in fields)
    require_distinct(names, "a struct")
    return call("make_struct", *(sub(each.expression) for each in fields), names=names)


@translates(exp.Tuple, "row")
def _row(first: Value, *rest: Value) -> Value:
    names = tuple(f"element{place}" for place in range(1, len(rest) + 2))
    return call("make_struct", first, *rest, names=names)


def field(struct: Value, name: str) -> Value:
    """A field, whose name may be in another case."""
    names = struct.type.names if types.is_struct(struct.type) else []
    if name not in names:
        name = next((each for each in names if each.lower() == name.lower()), name)
    return call("struct.field", struct, options=(name,))


@syntax(exp.Dot)
def _dot(node: exp.Dot, sub: Sub) -> Value:
    if not isinstance(node.expression, exp.Identifier):
        raise MpcflowError("only a field's name may follow a dot. Write a call as f(x), not x.f().")
    return field(sub(node.this), node.expression.name)


@translates(exp.StructExtract, "struct_extract", "list_extract", "list_element", "array_extract")
def item(whole: Value, key: Value) -> Value:
    """`whole[key]`. Places count from 1, or from the end if they are negative."""
    if types.is_struct(whole.type):
        return field(whole, key.known("the name of a field"))
    if types.is_map(whole.type):
        wanted = pa.scalar(key.known("a key", str | int), whole.type.key_type)
        return arrow("map_lookup", whole, query_key=wanted, occurrence="first")
    if is_text(whole.type):
        return call("str.substring", whole, key, 1)
    return call("list.get", whole, choose(key > 0, key - 1, choose(key < 0, key)))


@translates(exp.ArraySlice, "list_slice", "array_slice")
def _slice(whole: Value, first: Value | None = None, last: Value | None = None) -> Value:
    """`whole[first:last]`, with both ends."""
    family, size = ("str", "str.len_chars") if is_text(whole.type) else ("list", "list.len")

    def from_start(place: Value) -> Value:
        place = place.cast(pa.int64())
        return choose(place < 0, call(size, whole) + place + 1, place)

    skipped = call("clip", from_start(first) - 1, 0, None) if first else constant(0)
    return call(f"{family}.slice", whole, skipped, *([from_start(last) - skipped] if last else []))


@syntax(exp.Bracket)
def _subscript(node: exp.Bracket, sub: Sub) -> Value:
    whole, keys = sub(node.this), node.expressions
    if len(keys) != 1 or keys[0].args.get("step"):
        raise MpcflowError("a subscript takes one place or name, or first:last.")
    if isinstance(keys[0], exp.Slice):
        return _slice(whole, *(end and sub(end) for end in (keys[0].this, keys[0].expression)))
    key = sub(keys[0])
    from_zero = not (node.args.get("source_offset") or node.args.get("offset"))
    return item(
        whole,
        key + 1
        if from_zero and types.is_integer(key.type) and not types.is_map(whole.type)
        else key,
    )
