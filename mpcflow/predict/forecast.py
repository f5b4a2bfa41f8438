"""What the analyzer says about a plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class HeavyKey:
    """A key with many rows. `server` is None if its rows are spread, or it is not known where."""

    key: tuple[object, ...]
    rows: int
    server: int | None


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


@dataclass(frozen=True)
class PredictedRound:
    """The loads of a round's stages by name. `turn` is that of the innermost loop, from 1."""

    stages: Mapping[str, Load]
    turn: int | None = None


@dataclass(frozen=True)
class Forecast:
    """The loads of a plan's stages and of its result, and the size of its input.

    `rounds` are in the order of the run, with each predicted turn of each loop. With `at_least`,
    a loop may take turns that they leave out. `stages` has each stage's load by name, for the
    first time that it runs. So has `step_rows` each node's rows, if there is a figure.
    """

    stages: Mapping[str, Load]
    output: Load
    input_rows: int | None
    input_bytes: int | None
    step_rows: Mapping[int, float]
    rounds: Sequence[PredictedRound] = ()
    at_least: bool = False
