"""Telling from partition values and statistics that no row of a file or row group can pass.

Values are compared by Arrow, never by Python, and only where it compares as a filter would.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.plain_types import is_text, plain
from mpcflow.compute.retyping import retype
from mpcflow.io.parquet.footer import Footer
from mpcflow.physical.reader import Conditions

_COMPARISONS = {
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# Values keep their order and equality from one type of such a family to another.
_FAMILIES = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_timestamp, is_text)

# A condition, with its values in its column's type.
Test = tuple[str, str, pa.Array]


def tests_of(conditions: Conditions, schema: pa.Schema) -> list[Test]:
    """The conditions that Arrow settles as a filter on `schema` would."""
    tests = []
    for name, comparison, value in conditions:
        kind, ordering = schema.field(name).type, comparison not in ("==", "in")
        if ordering and getattr(kind, "ordered", False):  # statistics know no category's order
            continue
        values = _as_type(value if comparison == "in" else [value], plain(kind))
        if values is None or values.null_count or pa.types.is_nested(values.type):
            continue
        if pa.types.is_floating(values.type):
            # NaN is above every number, and statistics leave it out. 0.0 equals -0.0.
            if ">" in comparison or pc.any(pc.is_nan(values)).as_py():
                continue
            values = pa.concat_arrays([values, pc.negate(values.filter(pc.equal(values, 0)))])
        tests.append((name, comparison, values))
    return tests


def _as_type(values: object, kind: pa.DataType) -> pa.Array | None:
    with suppress(pa.ArrowException, ArithmeticError, TypeError, ValueError):
        given = values if isinstance(values, pa.Array) else pa.array(values)
        if (fitted := retype(given, kind)) is not None:
            return fitted.combine_chunks()
    return None


def may_pass(test: Test, least: pa.Array, most: pa.Array) -> np.ndarray:
    """For each range of values, whether one of them may pass. A null end is an open one."""
    _, comparison, values = test
    low, high = (_as_type(ends, values.type) for ends in (least, most))
    if low is None or high is None:
        return np.ones(len(least), bool)
    below = pc.less if comparison == "<" else pc.less_equal
    above = pc.greater if comparison == ">" else pc.greater_equal
    passes = np.zeros(len(least), bool)
    for value in values:
        ends = [below(low, value)] * (">" not in comparison)
        ends += [above(high, value)] * ("<" not in comparison)
        passes |= np.all([end.fill_null(True) for end in ends], axis=0)
    return passes


def passing_groups(footer: Footer, tests: Sequence[Test]) -> list[int]:
    """The row groups whose statistics leave room for a row that passes."""
    groups, filters = np.arange(footer.metadata.num_row_groups), []
    for test in _for_file(tests, footer):
        if pa.types.is_dictionary(footer.fields[test[0]].type):  # Arrow ignores their statistics
            groups = groups[may_pass(test, *_ranges(footer, test[0], groups))]
        else:
            filters.append(_filter(test))
    if filters and len(groups):
        from pyarrow.dataset import ParquetFileFormat  # which imports pandas, if it is there

        footer.metadata.write_metadata_file(alone := pa.BufferOutputStream())
        with suppress(pa.ArrowException):
            whole = ParquetFileFormat().make_fragment(alone.getvalue())
            kept = whole.subset(reduce(operator.and_, filters)).row_groups
            groups = np.intersect1d(groups, np.array([group.id for group in kept], np.int64))
    return groups.tolist()


def _ranges(footer: Footer, name: str, groups: np.ndarray) -> tuple[pa.Array, pa.Array]:
    found = [footer.chunks(group, name)[0].statistics for group in groups]
    return pa.array([s and s.min for s in found]), pa.array([s and s.max for s in found])


def _for_file(tests: Sequence[Test], footer: Footer) -> Iterator[Test]:
    """The tests in the file's own types, where those compare as the source's do."""
    for name, comparison, values in tests:
        if name in footer.leaves and name not in footer.int96:
            kinds = {values.type, stored := plain(footer.stored.field(name).type)}
            alike = len(kinds) == 1 or any(all(map(f, kinds)) for f in _FAMILIES)
            if alike and (own := _as_type(values, stored)) is not None:
                yield name, comparison, own


def _filter(test: Test) -> pc.Expression:
    name, comparison, values = test
    if comparison == "in":
        return pc.field(name).isin(values)
    return _COMPARISONS[comparison](pc.field(name), values[0])
