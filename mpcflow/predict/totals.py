"""The cost model: from the loads of stages to those of rounds, and to r, L and C."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mpcflow.predict.forecast import Load

# A round: for each stage, its load and whether it is a control stage.
RoundLoads = Sequence[tuple[Load, bool]]


def weakest(bases: Iterable[str]) -> str:
    """The basis of a figure that is made from figures with these."""
    return max(bases, key=("exact", "bound", "estimate", "unknown").index, default="exact")


def amounts(load: Load, unit: str) -> np.ndarray | None:
    """Each server's rows or bytes, in whole numbers."""
    found = load.rows if unit == "rows" else load.bytes
    if found is None or found.dtype.kind in "iu":
        return found
    return np.rint(np.minimum(found, 2.0**62 / len(found))).astype(np.int64)


def summed(loads: Iterable[Load], unit: str) -> np.ndarray | None:
    """What each server receives in all of `loads` together. None if one is unknown.

    A stage with fewer receivers than another reaches only the first servers.
    """
    total = np.zeros(1, np.int64)
    for load in loads:
        if (each := amounts(load, unit)) is None:
            return None
        short, long = sorted([total, each], key=len)
        total = long + np.pad(short, (0, len(long) - len(short)))
    return total


def peak(rounds: Iterable[Iterable[Load]], unit: str = "rows") -> int | None:
    """L: the most that a server receives in one of `rounds`."""
    sums = [summed(loads, unit) for loads in rounds]
    known = [int(each.max()) for each in sums if each is not None]
    return max(known, default=0) if len(known) == len(sums) else None


def totals(rounds: Sequence[RoundLoads], output: Load, p: int) -> dict[str, Any]:
    """r, L, C and their kin, with None for what hangs on an unknown load."""
    everything = [[load for load, _ in each] for each in rounds]
    data = [[load for load, control in each if not control] for each in rounds]
    stages = [load for each in everything for load in each]
    most = peak(everything)
    return {
        "r": len(rounds),
        "L": most,
        "C": _total(stages, "rows"),
        "L_bytes": peak(everything, "bytes"),
        "C_bytes": _total(stages, "bytes"),
        "r_data": sum(map(bool, data)),
        "L_data": peak(data),
        "OUT": _total([output], "rows"),
        "rpL": None if most is None else len(rounds) * p * most,
    }


def _total(loads: Iterable[Load], unit: str) -> int | None:
    each = summed(loads, unit)
    return None if each is None else int(each.sum())
