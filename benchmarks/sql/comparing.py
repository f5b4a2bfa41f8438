"""Whether two engines gave the same answer."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

Rows = Sequence[Sequence[Any]]


def difference(got: Rows, expected: Rows, *, ordered: bool, tolerance: float = 1e-9) -> str | None:
    """The first difference, if any. Floats may differ by `tolerance`, as sums in any order do."""
    if len(got) != len(expected):
        return f"{len(got)} rows, not {len(expected)}"
    if not ordered:
        got, expected = sorted(got, key=_key), sorted(expected, key=_key)
    for ours, theirs in zip(got, expected, strict=True):
        if not _agree(list(ours), list(theirs), tolerance):
            return f"{tuple(ours)}, not {tuple(theirs)}"
    return None


def _key(row: Sequence[Any]) -> list[str]:
    return [
        f"{float(v) + 0.0:.6g}" if isinstance(v, int | float | Decimal) else str(v) for v in row
    ]


def _agree(a: Any, b: Any, tolerance: float) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_agree, a, b, [tolerance] * len(a)))
    if float in (type(a), type(b)) and all(isinstance(v, int | float | Decimal) for v in (a, b)):
        both_nan = math.isnan(a) and math.isnan(b)
        return both_nan or math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance)
    return a == b
