"""Which of a group's sorted values make a quantile, and how."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import types

from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import is_number, plain
from mpcflow.compute.buffers import flat
from mpcflow.compute.key_types import require_keys
from mpcflow.logical.nodes import Measure
from mpcflow.operators import sums


@dataclass(frozen=True)
class Quantile:
    """SQL's quantile_cont or, if `discrete`, quantile_disc. The result has type `kind`."""

    q: float
    discrete: bool
    kind: pa.DataType

    @classmethod
    def of(cls, measure: Measure, schema: pa.Schema) -> Quantile:
        """The quantile that `measure` asks for. A median of values with no between is discrete."""
        require_keys(schema, measure.columns, measure.name)
        q, *how = measure.options or (0.5,)
        assert isinstance(q, int | float)
        given = schema.field(measure.columns[0]).type
        kind = _interpolated_type(plain(given))
        if not how and kind is not None:
            return cls(q, False, kind)
        if not how and q != 0.5 and not types.is_null(given):
            raise MpcflowError(
                f"{measure.name}: column {measure.columns[0]!r} is {given}, so no value lies "
                "between two others. Take its median, or cast it to a number or a time."
            )
        return cls(q, True, given)

    def places(self, counts: np.ndarray) -> list[np.ndarray]:
        """The places of the values that it needs, among so many sorted ones."""
        if self.discrete:
            return [np.maximum(1, counts - np.floor(counts - counts * self.q)).astype(np.int64) - 1]
        exact = np.maximum(counts - 1, 0) * self.q
        return [np.floor(exact).astype(np.int64), np.ceil(exact).astype(np.int64)]

    def between(self, ends: Sequence[pa.ChunkedArray], counts: np.ndarray) -> pa.ChunkedArray:
        """The quantiles, given the values at `places`."""
        if self.discrete:
            return ends[0]
        share = np.maximum(counts - 1, 0) * self.q % 1
        floating = types.is_floating(self.kind)
        low, high = (
            flat(end).cast(pa.float64() if floating else self.kind, safe=not floating)
            for end in ends
        )
        if floating:
            values = _floats(low, high, share)
            return pa.chunked_array([pa.array(values, mask=counts == 0).cast(self.kind)])
        a, b = sums.to_limbs(low), sums.to_limbs(high)
        is_decimal = types.is_decimal(self.kind)
        limbs = _decimals(a, b, share, self.kind) if is_decimal else _ticks(a, b, share)
        return pa.chunked_array([sums.from_limbs(limbs, self.kind, counts > 0)])


def _interpolated_type(kind: pa.DataType) -> pa.DataType | None:
    if is_number(kind):
        return pa.float64() if types.is_integer(kind) else kind
    unit = "ns" if getattr(kind, "unit", None) == "ns" else "us"
    if types.is_timestamp(kind) or types.is_date(kind):
        return pa.timestamp(unit, getattr(kind, "tz", None))
    if types.is_time(kind):
        return pa.time64(unit)
    return pa.duration(unit) if types.is_duration(kind) else None


def _floats(low: pa.Array, high: pa.Array, share: np.ndarray) -> np.ndarray:
    a, b = low.fill_null(0).to_numpy(), high.fill_null(0).to_numpy()
    with np.errstate(all="ignore"):
        return np.where(a == b, a, a * (1 - share) + b * share)


def _ticks(low: np.ndarray, high: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The nearest tick. Only the distance becomes a float: a time may have more digits."""
    step = (high.view(np.uint64) - low.view(np.uint64)) * share[:, None]
    rounded = np.where(low + step < 0, np.ceil(step - 0.5), np.floor(step + 0.5))
    return low + rounded.astype(np.uint64).view(np.int64)


def _decimals(
    low: np.ndarray, high: np.ndarray, share: np.ndarray, kind: pa.DataType
) -> np.ndarray:
    """Digits beyond the scale are cut off: as in DuckDB, towards 0 if the type is short."""
    a, b = low[:, 0], high[:, 0]
    if kind.precision <= 18 and max(abs(a).max(initial=0), abs(b).max(initial=0)) < 1 << 52:
        values = np.clip((a * (1 - share) + b * share).astype(np.int64), a, b)
        return np.column_stack([values, *[values >> 63] * (low.shape[1] - 1)])
    limbs = low.copy()
    at = np.flatnonzero((low != high).any(axis=1))
    a, b = _integers(low[at]), _integers(high[at])
    values = np.minimum(b, a + np.frompyfunc(int, 1, 1)((b - a) * share[at]))
    for i in range(limbs.shape[1]):
        limbs[at, i] = (values >> 64 * i & (1 << 64) - 1).astype(np.uint64).view(np.int64)
    return limbs


def _integers(limbs: np.ndarray) -> np.ndarray:
    values = limbs[:, -1].astype(object)
    for limb in limbs.T[-2::-1]:
        values = values << 64 | limb.astype(np.uint64).astype(object)
    return values
