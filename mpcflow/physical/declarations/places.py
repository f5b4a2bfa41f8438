"""What a router's `places` may say of where it sends rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import column_names, flattened, whole_number
from mpcflow.compute.grouping.keys import factorize
from mpcflow.compute.tables import take
from mpcflow.physical.declarations.values import FalseDeclaration, described

# The one server of each of some rows, as the router would answer on server 0.
RouteAgain = Callable[[pa.Table], np.ndarray]

_ROUTED_ALONE = 4


@dataclass(frozen=True, repr=False)
class Places:
    """Each row goes to `copies` different servers."""

    copies: int = 1
    keys: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"copies({self.copies})"

    def by_row(self, count: int, rows: np.ndarray | None, servers: np.ndarray) -> np.ndarray:
        """The servers of each of `count` rows, in a line for each. Refuses too many or too few."""
        if rows is None and (self.copies == 1 or not count):
            return servers[:, None]
        sent = np.ones(count, int) if rows is None else np.bincount(rows, minlength=count)
        if (wrong := sent != self.copies).any():
            raise self._false(f"it sent a row {sent[wrong.argmax()]} times")
        assert rows is not None
        lines = np.sort(servers[np.argsort(rows, stable=True)].reshape(count, self.copies))
        if (twice := lines[:, 1:] == lines[:, :-1]).any():
            raise self._false(f"it sent a row twice to server {lines[:, 1:][twice][0]}")
        return lines

    def check_routes(self, part: pa.Table, lines: np.ndarray, again: RouteAgain) -> None:
        """Refuse one sender's routes, which are `by_row`."""

    def check_inboxes(self, rows: np.ndarray) -> None:
        """Refuse a stage in which the servers received so many `rows`."""

    def _false(self, found: str) -> FalseDeclaration:
        return FalseDeclaration(f"places = {self!r}", found)


class ByKey(Places):
    """A row's one server follows from its `keys` and the side inputs, whichever server sends it."""

    def __repr__(self) -> str:
        return f"by_key({', '.join(map(repr, self.keys))})"

    def check_routes(self, part: pa.Table, lines: np.ndarray, again: RouteAgain) -> None:
        """Every sender must agree with server 0, asked about each key once and in other company."""
        if not part.num_rows:
            return
        codes, first = factorize(part)
        keys = take(part, first)
        alone = np.unique(np.linspace(0, len(first) - 1, _ROUTED_ALONE).astype(int))
        rest = np.delete(np.arange(len(first)), alone)[::-1]
        expected = np.empty(len(first), lines.dtype)
        for some in filter(len, [*alone[:, None], rest]):
            expected[some] = again(take(keys, some))
        if (wrong := expected[codes] != lines[:, 0]).any():
            row = int(wrong.argmax())
            raise self._false(
                f"it gives {described(part, row)} both server {lines[row, 0]} and server "
                f"{expected[codes[row]]}, depending on the sender or on the other rows"
            )


class Evenly(Places):
    """Each row goes to one server, and all get about as many, whatever the rows' values."""

    def __repr__(self) -> str:
        return "evenly()"

    def check_inboxes(self, rows: np.ndarray) -> None:
        mean = rows.mean()
        # Chance may add to a server's share, and so may each sender's last row.
        if rows.max() > 1.25 * mean + 4 * math.sqrt(mean) + len(rows):
            raise self._false(
                f"server {rows.argmax()} received {rows.max():,} rows, and the mean is {mean:,.0f}"
            )


def by_key(*columns: str | Sequence[str]) -> Places:
    """For a router's `places`: a row's one server follows from these columns alone."""
    return ByKey(keys=column_names(flattened(*columns), "by_key"))


def evenly() -> Places:
    """For a router's `places`: each row goes to one server, and all get about as many."""
    return Evenly()


def copies(n: int) -> Places:
    """For a router's `places`: each row goes to `n` different servers."""
    return Places(whole_number(n, "copies' n", least=1))
