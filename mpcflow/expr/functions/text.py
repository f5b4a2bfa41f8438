"""Functions of text that need no pattern. Places and lengths count characters."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from hashlib import md5
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.plain_types import is_number, is_text
from mpcflow.expr.casts import cast_can_fail
from mpcflow.expr.functions.kernels import INTEGER, NAME, TEXT, elementwise, kernel
from mpcflow.expr.functions.operands import Function, Operand, Rule, arrow
from mpcflow.expr.functions.patterns import split
from mpcflow.expr.values import Values

# Beyond the length of any text, and too short for Arrow's sums of places to overflow.
_FAR = 2**40
_PRINTABLE = replace(TEXT, accepts=lambda kind: is_text(kind) or is_number(kind))
_SIZE = replace(INTEGER, checked=True)  # the result may be too long for an array


def _length(name: str, text: pa.Array) -> pa.Array:
    return arrow(name, text).cast(pa.int64())


def _strip(name: str, text: pa.Array, characters: str | None = None) -> pa.Array:
    if characters is None:
        return arrow(f"{name}_whitespace", text)
    return getattr(pc, name)(text, characters)


def _strip_prefix(text: pa.Array, prefix: str) -> pa.Array:
    return pc.if_else(pc.starts_with(text, prefix), _between(text, len(prefix), _FAR), text)


def _strip_suffix(text: pa.Array, suffix: str) -> pa.Array:
    return pc.if_else(pc.ends_with(text, suffix), _between(text, 0, -len(suffix) or _FAR), text)


def _between(text: pa.Array, start: int, stop: int) -> pa.Array:
    """Python's `text[start:stop]`."""
    return pc.utf8_slice_codeunits(text, *(max(-_FAR, min(end, _FAR)) for end in (start, stop)))


def _slice(text: pa.Array, offset: int, length: int = 2**64) -> pa.Array:
    stop = offset + max(length, 0)
    return _between(text, offset, _FAR if offset < 0 <= stop else stop)


def _substring(text: pa.Array, start: int, length: int = 2**64) -> pa.Array:
    """SQL's: places count from 1, or from the end, and a negative length reaches back."""
    first = (start - 1 if start >= 0 else start) + min(length, 0)
    if start >= 0:
        return _between(text, max(first, 0), max(first + abs(length), 0))
    return _slice(text, first, abs(length))


def _head(text: pa.Array, n: int) -> pa.Array:
    return _between(text, 0, n)


def _tail(text: pa.Array, n: int) -> pa.Array:
    return _between(text, -n, _FAR if n else 0)


def _pad(at_start: bool, text: pa.Array, length: int, fill: str = " ") -> pa.Array:
    if len(fill) == 1:
        return (pc.utf8_lpad if at_start else pc.utf8_rpad)(text, max(length, 0), fill)
    missing = pc.max_element_wise(pc.subtract(length, pc.utf8_length(text)), 0, skip_nulls=False)
    sides = _of_each_value(lambda count: (fill * count)[:count], text.type, missing), text
    return _joined("", False, *(sides if at_start else reversed(sides)))


def _zfill(text: pa.Array, length: int) -> pa.Array:
    return pc.utf8_zero_fill(text, max(length, 0))


def _repeat(text: pa.Array, times: pa.Array) -> pa.Array:
    return pc.binary_repeat(text, pc.max_element_wise(times, 0, skip_nulls=False))


def _translate(text: pa.Array, old: str, new: str) -> pa.Array:
    characters = split(text, "").cast(pa.large_list(text.type))
    places = pc.index_in(characters.values, pa.array(list(old), text.type))
    swapped = pa.array([new[at : at + 1] for at in range(len(old))], text.type).take(places)
    values = pc.coalesce(swapped, characters.values)
    lists = pa.LargeListArray.from_arrays(characters.offsets, values, mask=text.is_null())
    return pc.binary_join(lists, pa.scalar("", text.type))


def _of_each_value(
    function: Callable[[Any], object], kind: pa.DataType, array: pa.Array
) -> pa.Array:
    """For what Arrow has no kernel: Python's `function`, once for each different value."""
    encoded = pc.dictionary_encode(array)
    return pa.array(map(function, encoded.dictionary.to_pylist()), kind).take(encoded.indices)


def _code_point(text: pa.Array) -> pa.Array:
    return _of_each_value(lambda first: ord(first or "\0"), pa.int32(), _between(text, 0, 1))


def _character(points: pa.Array) -> pa.Array:
    try:
        return _of_each_value(chr, pa.string(), points)
    except (ValueError, OverflowError):
        raise pa.ArrowInvalid("a number is no character's code point") from None


def _md5(text: pa.Array) -> pa.Array:
    return _of_each_value(lambda each: md5(each.encode()).hexdigest(), pa.string(), text)


def _formatted(values: pa.Array, code: str) -> pa.Array:
    """By one code, as printf has them (`%5d`) or as Python does (`{:>5}`)."""
    if re.search(r"\d{4}", code):
        raise pa.ArrowInvalid(f"{code} is too wide. A code may have up to 999 characters")
    try:
        return _of_each_value(code.__mod__ if code[0] == "%" else code.format, pa.string(), values)
    except (TypeError, ValueError, OverflowError) as error:
        raise pa.ArrowInvalid(f"{code} does not fit {values.type}: {error}") from None


def _concat(*operands: Operand, separator: str = "", ignore_nulls: bool = False) -> Rule:
    large = any(types.is_large_string(each.type) for each in operands)
    kind = pa.large_string() if large else pa.string()
    return partial(_joined, separator, ignore_nulls), [kind] * len(operands)


def _concat_can_fail(*operands: Operand, **options: object) -> bool:
    return any(not is_text(o.type) and cast_can_fail(o.type, pa.string()) for o in operands)


def _joined(separator: str, ignore_nulls: bool, *parts: Values) -> Values:
    between, empty = (pa.scalar(each, parts[0].type) for each in (separator, ""))
    if not ignore_nulls:
        return pc.binary_join_element_wise(*parts, between)

    # Arrow's own way to skip nulls drops the rows that have nothing else.
    def extended(left: Values, right: Values) -> Values:
        return pc.coalesce(pc.binary_join_element_wise(left, right, between), left, right)

    return pc.coalesce(reduce(extended, parts), empty)


FUNCTIONS = {
    "str.len_chars": kernel(partial(_length, "utf8_length"), TEXT),
    "str.len_bytes": kernel(partial(_length, "binary_length"), TEXT),
    "str.to_lowercase": kernel(partial(arrow, "utf8_lower"), TEXT),
    "str.to_uppercase": kernel(partial(arrow, "utf8_upper"), TEXT),
    "str.to_titlecase": kernel(partial(arrow, "utf8_title"), TEXT),
    "str.reverse": kernel(partial(arrow, "utf8_reverse"), TEXT),
    "str.starts_with": kernel(pc.starts_with, TEXT, TEXT),
    "str.ends_with": kernel(pc.ends_with, TEXT, TEXT),
    "str.strip_chars": kernel(partial(_strip, "utf8_trim"), TEXT, TEXT),
    "str.strip_chars_start": kernel(partial(_strip, "utf8_ltrim"), TEXT, TEXT),
    "str.strip_chars_end": kernel(partial(_strip, "utf8_rtrim"), TEXT, TEXT),
    "str.strip_prefix": kernel(_strip_prefix, TEXT, TEXT),
    "str.strip_suffix": kernel(_strip_suffix, TEXT, TEXT),
    "str.slice": kernel(_slice, TEXT, INTEGER, INTEGER),
    "str.substring": kernel(_substring, TEXT, INTEGER, INTEGER),
    "str.head": kernel(_head, TEXT, INTEGER),
    "str.tail": kernel(_tail, TEXT, INTEGER),
    "str.pad_start": kernel(partial(_pad, True), TEXT, _SIZE, TEXT),
    "str.pad_end": kernel(partial(_pad, False), TEXT, _SIZE, TEXT),
    "str.zfill": kernel(_zfill, TEXT, _SIZE),
    "str.repeat": elementwise(_repeat, TEXT, INTEGER, can_fail=True),
    "str.translate": kernel(_translate, TEXT, TEXT, TEXT),
    "str.code_point": kernel(_code_point, TEXT),
    "str.md5": kernel(_md5, TEXT),
    "format": kernel(_formatted, _PRINTABLE, NAME, can_fail=True),
    "character": kernel(_character, INTEGER, can_fail=True),
    "concat_str": Function(_concat, _concat_can_fail),
}
