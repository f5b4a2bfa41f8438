"""Telling from a row group's statistics that none of its rows meets a filter's conditions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mpcflow.core.reader import Conditions
from mpcflow.core.retyping import retype

_BELOW = {"<": operator.lt, "<=": operator.le}
_ABOVE = {">": operator.gt, ">=": operator.ge}
# What it raises to compare, or to give Python, values that Arrow and Parquet see differently.
_INCOMPARABLE = (pa.ArrowException, ArithmeticError, TypeError, ValueError)


@dataclass(frozen=True)
class Test:
    """A condition whose values are of its column's own type."""

    column: str
    comparison: str
    values: Sequence[Any]

    def rules_out_value(self, value: pa.Scalar) -> bool:
        """Whether rows that all have this value fail."""
        try:
            return not value.is_valid or self._outside(value.as_py(), value.as_py())
        except _INCOMPARABLE:
            return False

    def rules_out(self, statistics: pq.Statistics | None, rows: int) -> bool:
        """Whether all `rows` rows with these statistics fail."""
        if statistics is None:
            return False
        if statistics.has_null_count and statistics.null_count == rows:
            return True
        try:
            return statistics.has_min_max and self._outside(statistics.min, statistics.max)
        except _INCOMPARABLE:
            return False

    def _outside(self, least: Any, most: Any) -> bool:
        if least != least or most != most:
            return False
        if self.comparison in _BELOW:
            return not _BELOW[self.comparison](least, self.values[0])
        if self.comparison in _ABOVE:
            return not _ABOVE[self.comparison](most, self.values[0])
        return not any(least <= value <= most for value in self.values)


def usable_tests(conditions: Conditions, schema: pa.Schema) -> list[Test]:
    """The conditions that statistics can settle."""
    tests = []
    for column, comparison, value in conditions:
        kind = schema.field(column).type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        # NaN is above every number, and statistics leave it out.
        if pa.types.is_nested(kind) or (pa.types.is_floating(kind) and comparison in _ABOVE):
            continue
        values = _as_type(value if comparison == "in" else [value], kind)
        if values is not None and all(each is not None and each == each for each in values):
            tests.append(Test(column, comparison, values))
    return tests


def _as_type(values: Any, kind: pa.DataType) -> list[Any] | None:
    try:
        if any(getattr(value, "nanosecond", 0) for value in values):  # Arrow would cut them off
            return None
        exact = retype(pa.array(values), kind)
        return None if exact is None else exact.to_pylist()
    except _INCOMPARABLE:
        return None
