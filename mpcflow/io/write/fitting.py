"""Whether a result can be added to a table, as far as their schemas show."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import value_type
from mpcflow.compute.retyping import retype

TEXT = (pa.string(), pa.large_string(), pa.string_view())
_OR_REPLACE = 'or replace the table with mode="overwrite".'


def require_same_columns(given: Sequence[str], known: Sequence[str], table: str) -> None:
    """Refuse a result whose columns are not the table's. Their order does not matter."""
    if lacking := [name for name in known if name not in given]:
        raise MpcflowError(
            f"{table} has a column {lacking[0]!r}, which the result lacks. Add it, {_OR_REPLACE}"
        )
    if extra := [name for name in given if name not in known]:
        raise MpcflowError(
            f"the result has a column {extra[0]!r}, which {table} lacks. Drop it, {_OR_REPLACE}"
        )


def require_same_keys(asked: Sequence[str], known: Sequence[str], table: str) -> None:
    """Refuse a `partition_by` that is not the table's."""
    if asked and asked != known:
        has = f"partitioned by {list(known)}" if known else "not partitioned"
        raise MpcflowError(
            f"partition_by is {list(asked)}, but {table} is {has}. "
            f"Leave partition_by out, {_OR_REPLACE}"
        )


def misfit(field: pa.Field, wanted: pa.DataType) -> MpcflowError:
    """The error for a column that a table cannot take."""
    return MpcflowError(
        f"column {field.name!r} is {field.type}, but {wanted} in the table, which cannot hold its "
        f"values exactly. Cast the column, {_OR_REPLACE}"
    )


def may_fit(given: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether it depends on the values. Text may fit anything: an empty CSV column is text."""
    given, wanted = value_type(given), value_type(wanted)
    if given in (wanted, pa.null(), *TEXT):
        return True
    if pa.types.is_struct(given) and pa.types.is_struct(wanted):
        known = {field.name: field.type for field in wanted}
        return all(f.name in known and may_fit(f.type, known[f.name]) for f in given)
    if given.num_fields or wanted.num_fields:
        lists = all(k.num_fields == 1 and not pa.types.is_struct(k) for k in (given, wanted))
        return lists and may_fit(given.field(0).type, wanted.field(0).type)
    if given in (pa.binary(), pa.large_binary(), pa.binary_view()):
        zero = pa.array([bytes(wanted.byte_width if pa.types.is_fixed_size_binary(wanted) else 0)])
    else:
        zero = pa.Array.from_buffers(given, 1, [None, pa.py_buffer(bytes(given.bit_width))])
    return retype(zero, wanted) is not None
