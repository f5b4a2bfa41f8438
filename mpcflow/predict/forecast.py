"""What the analyzer says about a plan."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

# An estimate whose range is wider than this factor is worth more work.
VAGUE = 2
_FEW_ROWS = 50


@dataclass(frozen=True)
class HeavyKey:
    """A key with many rows. `server` is None if its rows are spread, or it is not known where."""

    key: tuple[object, ...]
    rows: int
    server: int | None


@dataclass(frozen=True)
class Pairing:
    """The pairs that a join makes, and the key that makes the most, with those as its rows.

    `inbox` is the most rows that a server has of either side.
    """

    pairs: int
    inbox: int
    top: HeavyKey | None = None


@dataclass(frozen=True)
class Load:
    """What each server will receive in a stage, or hold of the result.

    `basis` and `bytes_basis` are exact, estimate, bound or unknown; what is unknown is None.
    `low` and `high` are an estimate's range for its heaviest server's rows. `why` says in a few
    words how an inexact figure was found, or why there is none.
    """

    basis: str = "unknown"
    rows: np.ndarray | None = None
    bytes_basis: str = "unknown"
    bytes: np.ndarray | None = None
    low: int | None = None
    high: int | None = None
    why: str = ""
    key_columns: Sequence[str] = ()
    heavy_keys: Sequence[HeavyKey] = ()
    distinct_keys: int | None = None  # if counted exactly
    pairing: Pairing | None = None  # of the join that the rows go into

    @property
    def width(self) -> float:
        """The factor between the ends of the range. That of a few rows hardly counts."""
        if self.basis != "estimate":
            return 0 if self.basis == "exact" else math.inf
        return ((self.high or 0) + _FEW_ROWS) / ((self.low or 0) + _FEW_ROWS)


def narrower(found: Load, estimated: Load) -> Load:
    """The one with the narrower range. With none in either, a bound and the first reason."""
    if found.width == estimated.width == math.inf:
        return replace(estimated, why=found.why or estimated.why)
    return min(found, estimated, key=lambda load: load.width)


@dataclass(frozen=True)
class Peak:
    """The most rows that a node has in a predicted turn. If `firm`, no turn will have more."""

    rows: float
    firm: bool


@dataclass(frozen=True)
class PredictedRound:
    """The loads of a round's stages by name. `turn` is that of the innermost loop, from 1."""

    stages: Mapping[str, Load]
    turn: int | None = None


@dataclass(frozen=True)
class Forecast:
    """The loads of a plan's stages and of its result, and the size of its input.

    `rounds` are in the order of the run, with each predicted turn of each loop. `stages` has each
    stage's load by name, for the first time that it runs. So has `step_rows` each node's rows, if
    there is a figure.
    """

    stages: Mapping[str, Load]
    output: Load
    input_rows: int | None
    input_bytes: int | None
    step_rows: Mapping[int, float]
    rounds: Sequence[PredictedRound] = ()
    peaks: Mapping[int, Peak] = field(default_factory=dict)  # by step
    rehearsed: bool = False  # the flow was run on all its input, as far as the limits allow
    cut: str | None = None  # why `rounds` may leave out turns, if so
    failure: str | None = None  # an error that the rehearsal met

    @property
    def at_least(self) -> bool:
        """Whether the run may have more rounds."""
        return self.cut is not None


def whole_numbers(rows: np.ndarray) -> np.ndarray:
    """Whole numbers with about the same sum."""
    rows = np.minimum(rows, 2.0**62 / len(rows))
    floors = np.floor(rows)
    carried = np.diff(np.floor(np.cumsum(rows - floors) + 0.5), prepend=0)
    return (floors + carried).astype(np.int64)
