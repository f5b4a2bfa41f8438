"""What `rows=` may say of a function. Each declaration is also the function's behaviour."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError, column_names, flattened, whole_number
from mpcflow.compute.grouping.keys import factorize, null_keys
from mpcflow.compute.tables import take
from mpcflow.physical.behaviour import Behaviour, NoMoreRows
from mpcflow.physical.declarations.values import FalseDeclaration, matches

# About so many rows are given to a function again, to see if it treats them independently.
_TEST_ROWS = 1024


@dataclass(frozen=True, repr=False)
class Rows(Behaviour):
    """How a function's rows follow from those of its first input."""

    keys: tuple[str, ...] = ()

    def check(self, rows: int, *inputs: pa.Table) -> None:
        """Refuse a call on `inputs` that gave so many `rows`."""

    def pieces(self, part: pa.Table) -> list[pa.Table]:
        """Some rows of `part`, in pieces that are declared to give the same alone as together."""
        return []

    def _false(self, rows: int, why: str) -> FalseDeclaration:
        return FalseDeclaration(f"rows={self!r}", f"it returned {rows:,} rows{why}")


class Same(Rows, NoMoreRows):
    """One row for each input row. Its values may depend on the others, as a running sum does."""

    def __repr__(self) -> str:
        return '"same"'

    def check(self, rows: int, *inputs: pa.Table) -> None:
        if rows != inputs[0].num_rows:
            raise self._false(rows, f" for {inputs[0].num_rows:,}")


class Subset(Rows, NoMoreRows):
    """At most one row for each input row. Which may depend on the others, as in a top k."""

    def __repr__(self) -> str:
        return '"subset"'

    def check(self, rows: int, *inputs: pa.Table) -> None:
        if rows > inputs[0].num_rows:
            raise self._false(rows, f" for {inputs[0].num_rows:,}")


class Each(Rows):
    """Any number of rows for each input row, whatever the other rows are."""

    def __repr__(self) -> str:
        return '"each"'

    def check(self, rows: int, *inputs: pa.Table) -> None:
        if rows and not inputs[0].num_rows:
            raise self._false(rows, " for none")

    def pieces(self, part: pa.Table) -> list[pa.Table]:
        """Some rows come twice, so that a function that merges equal rows shows it on any data."""
        count = min(part.num_rows, _TEST_ROWS)
        some = take(part, np.arange(count) * part.num_rows // max(count, 1))
        most, last = some.slice(0, max(count - 1, 0)), some.slice(max(count - 1, 0))
        return [piece for piece in (most, last, some.slice(count // 2)) if piece.num_rows]


@dataclass(frozen=True, repr=False)
class PerGroup(Each):
    """Any number of rows for the part's rows with one value of `keys`, whatever the others are."""

    gives_keys: bool = False  # the result has columns of those names
    whole: bool = False  # each group is known to lie on one server

    def __repr__(self) -> str:
        return f"per_group({', '.join(map(repr, self.keys))})"

    def pieces(self, part: pa.Table) -> list[pa.Table]:
        codes, first = factorize(part.select(self.keys))
        if len(first) < 2:
            return []
        count = max(2, int(np.searchsorted(np.cumsum(np.bincount(codes)), _TEST_ROWS)))
        rows = np.flatnonzero(codes < count)
        early = codes[rows] <= (count - 1) // 3
        return [take(part, rows[early]), take(part, rows[~early])]


class Joins(Rows):
    """One row for each pair of an input row and a row of the side input with equal `keys`."""

    def __repr__(self) -> str:
        return f"pairs(on={self.keys[0] if len(self.keys) == 1 else list(self.keys)!r})"

    def check(self, rows: int, *inputs: pa.Table) -> None:
        large, small = sorted((each.select(self.keys) for each in inputs), key=len, reverse=True)
        count = int(matches(large, small)[1][~null_keys(large)].sum())
        if rows != count:
            raise self._false(
                rows, f" for {count:,} pairs with equal keys (a null key is in no pair)"
            )


@dataclass(frozen=True, repr=False)
class Capped(Rows):
    """No more than `most` rows on a server, whatever its input."""

    most: int = 0

    def __repr__(self) -> str:
        return f"at_most({self.most})"

    def check(self, rows: int, *inputs: pa.Table) -> None:
        if rows > self.most:
            raise self._false(rows, "")


def per_group(*columns: str | Sequence[str]) -> Rows:
    """For `rows=`: what a server's rows with one value of `columns` give depends on them alone."""
    return PerGroup(column_names(flattened(*columns), "per_group"))


def pairs(on: str | Sequence[str]) -> Rows:
    """For `rows=`: an inner join with the side input, one row for each pair that agrees `on`."""
    return Joins(column_names(on, "pairs"))


def at_most(n: int) -> Rows:
    """For `rows=`: the function returns no more than `n` rows on a server."""
    return Capped(most=whole_number(n, "at_most's n"))


def as_rows(given: object) -> Rows | None:
    """What was passed as `rows=`."""
    named = {"same": Same(), "subset": Subset(), "each": Each()}
    if given is None or isinstance(given, Rows):
        return given
    if isinstance(given, str) and given in named:
        return named[given]
    raise MpcflowError(
        f'rows is {given!r}. Use "same", "subset", "each", mf.per_group(...), mf.pairs(on=...) '
        "or mf.at_most(n)."
    )
