"""The ways in which a user may name an Arrow type."""

from __future__ import annotations

import datetime
import re
import typing
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import with_known_zones

_KNOWN = {
    **dict.fromkeys([int, "int"], pa.int64()),
    **dict.fromkeys([float, "float"], pa.float64()),
    **dict.fromkeys([bytes, "bytes"], pa.binary()),
    **dict.fromkeys([datetime.datetime, "datetime", "timestamp"], pa.timestamp("us")),
    **dict.fromkeys([datetime.date, "date"], pa.date32()),
    **dict.fromkeys([datetime.time, "time"], pa.time64("us")),
    **dict.fromkeys([datetime.timedelta, "duration"], pa.duration("us")),
    str: pa.string(),
    bool: pa.bool_(),
}


def as_type(value: Any, where: str) -> pa.DataType:
    """The Arrow type for an Arrow type, its name, or a Python or NumPy type."""
    try:
        return with_known_zones(_parse(value))
    except (ValueError, TypeError, pa.ArrowNotImplementedError):
        raise MpcflowError(
            f'{where}: {value!r} is not a type. Use an Arrow type, a name such as "int64", '
            '"string" or "decimal(10, 2)", or a Python or NumPy type.'
        ) from None


def _parse(value: Any) -> pa.DataType:
    if isinstance(value, pa.DataType):
        return value
    if typing.get_origin(value) is list:
        return pa.list_(_parse(*typing.get_args(value)))
    if isinstance(value, type | str) and value in _KNOWN:
        return _KNOWN[value]
    if isinstance(value, str):
        return _parse_name(value.strip())
    if isinstance(value, type | np.dtype):
        return pa.from_numpy_dtype(np.dtype(value))
    raise TypeError(value)


def _parse_name(name: str) -> pa.DataType:
    if match := re.fullmatch(r"decimal(32|64|128|256)?\((\d+), *(-?\d+)\)", name):
        return getattr(pa, f"decimal{match[1] or 128}")(int(match[2]), int(match[3]))
    if match := re.fullmatch(r"timestamp\[(\w+), *(?:tz=)?(.+)\]", name):
        return pa.timestamp(match[1], match[2])
    if match := re.fullmatch(r"(list|large_list)<(?:\w+: )?(.+)>", name):
        return (pa.list_ if match[1] == "list" else pa.large_list)(_parse(match[2]))
    return pa.type_for_alias(name)
