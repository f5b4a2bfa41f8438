"""The behaviours of joins that ask for more than equal keys."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from mpcflow.physical.behaviour import Filters, KeepsRows, Pairs

# For each side, the column that numbers the rows with copies on other servers, if it has one.
Numbers = tuple[str | None, str | None]


class Tried(NamedTuple):
    """Pairs (`probes[i]`, `partners[i]`) that pass.

    One in `strides[row]` of a probe's candidates was tried. That is 0 if it can pass with none.
    """

    probes: np.ndarray
    partners: np.ndarray
    strides: np.ndarray


class Samples(Protocol):
    """One side's rows, indexed for a condition."""

    def sample(
        self, probe: pa.Table, codes: np.ndarray, most: int, rng: np.random.Generator
    ) -> Tried: ...


@dataclass(frozen=True, kw_only=True)
class TestedPairs(Pairs):
    """A join whose pairs must also pass a test, which `reads` some columns of each side.

    `index(side, rows, codes of their keys)` prepares it. A row with a value in `numbers` is never
    given alone. With a `mark`, each left row is given, and that column says if it is matched.
    """

    reads: tuple[Collection[str], Collection[str]]
    index: Callable[[int, pa.Table, np.ndarray], Samples]
    numbers: Numbers = (None, None)
    mark: str | None = None

    def marking(self, mark: str) -> TestedPairs:
        """This semi join, as one that marks rows instead of picking them."""
        return replace(self, columns={**self.columns, mark: (mark, None)}, mark=mark)


@dataclass(frozen=True, kw_only=True)
class Closest(Pairs):
    """A left or inner join that gives a left row the one partner that is closest in `times`.

    `find(right rows, their codes, left rows, their codes, slack)` gives its row, or -1, with each
    left row's tolerance `slack` times as large. `times` are by side.
    """

    times: tuple[str, str]
    find: Callable[[pa.Table, np.ndarray, pa.Table, np.ndarray, np.ndarray], np.ndarray]
    has_tolerance: bool


@dataclass(frozen=True)
class NumbersRows(KeepsRows):
    """Adds a column that tells the first input's rows apart, and means nothing else."""


@dataclass(frozen=True)
class FiltersCopies(Filters):
    """Keeps some rows, each by its copies. Those are on one server, and are sampled together."""
