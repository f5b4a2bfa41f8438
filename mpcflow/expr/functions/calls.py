"""Any row-wise function of `pyarrow.compute`, called by name."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base import zones
from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import with_one_utc
from mpcflow.base.plain_types import is_text
from mpcflow.expr.functions.operands import Operand, Rule, constant
from mpcflow.expr.values import Values, on_arrays

_WRAPPING = ("abs", "add", "multiply", "negate", "subtract")
_PARTS = (
    *("year", "quarter", "month", "week", "day", "hour", "minute", "day_of_week", "day_of_year"),
    *("iso_calendar", "iso_week", "iso_year", "us_week", "us_year", "is_leap_year"),
    "year_month_day",
)
_MENDED: dict[str, Callable[..., pa.Array]] = {
    "assume_timezone": zones.in_zone,
    "is_dst": zones.is_dst,
    "local_timestamp": zones.local_time,
    "strftime": zones.strftime,
}
_ROUNDINGS = ("ceil_temporal", "floor_temporal", "round_temporal")


def arrow_arity(name: str) -> int | None:
    """The number of arguments of Arrow's function `name` (None: any). It must be row-wise."""
    known = pc.list_functions()
    if name not in known:
        close = difflib.get_close_matches(str(name), known, n=3)
        hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
        raise MpcflowError(f"call: pyarrow.compute has no function {name!r}.{hint}")
    function = pc.get_function(name)
    if function.kind != "scalar" or function.arity == 0:
        raise MpcflowError(
            f"call: {name!r} is not a function of one row alone, so its result would depend on "
            "how rows lie on servers. Use an operator such as agg or prefix_sum, the method "
            "cast, or map_partitions (whose server.rng gives random numbers)."
        )
    return function.arity if isinstance(function.arity, int) else None


def call(
    name: str, extra: Sequence[Any], options: Sequence[tuple[str, Any]], *operands: Operand
) -> Rule:
    """The rule of Arrow's function `name`, whose options follow the operands."""
    detail = f"{name}_checked" if name in _WRAPPING else name, extra, dict(options)
    kinds = [each.type for each in operands]
    function = partial(_call_in_zone if types.is_timestamp(kinds[0]) else _call_with, *detail)
    kinds = [kinds[0] if with_one_utc(kind) == with_one_utc(kinds[0]) else kind for kind in kinds]
    if any(map(types.is_null, kinds)):
        try:
            function(*(pa.nulls(0, kind) for kind in kinds))
        except pa.ArrowNotImplementedError:  # Arrow has no kernel for the null type
            return partial(constant, pa.scalar(None)), kinds
    if types.is_large_string(kinds[0]):
        kinds = [kinds[0] if is_text(kind) else kind for kind in kinds]
    return function, kinds


def _call_with(
    name: str, extra: Sequence[Any], options: Mapping[str, Any], *values: Values
) -> Values:
    return getattr(pc, name)(*values, *extra, **options)


def _call_in_zone(
    name: str, extra: Sequence[Any], options: Mapping[str, Any], *values: Values
) -> Values:
    """Arrow's function `name` of timestamps, with their zone's rules for every year."""

    def called(*arguments: Values) -> Values:
        return getattr(pc, name)(*arguments, *extra, **options)

    # Arrow's objects of options cannot be read, so a call that passes one stays Arrow's.
    if name in _MENDED and not {"options", "memory_pool"} & options.keys():
        return on_arrays(lambda times: _MENDED[name](times, *extra, **options), values[0])
    zone = getattr(values[0].type, "tz", None)
    if zone and name in _ROUNDINGS:
        return on_arrays(partial(zones.rounded, rounding=called), values[0])
    alike = all(getattr(each.type, "tz", None) == zone for each in values)
    if zone and alike and (name in _PARTS or name.endswith("_between")):
        return called(*(on_arrays(zones.local_time, each) for each in values))
    return called(*values)
