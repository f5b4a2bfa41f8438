"""The estimate of a node, and the formulas for joins and groups."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mpcflow.compute.bloom import KEYS_A_BLOCK
from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.expr.terms import columns_of
from mpcflow.expr.trees import bottom_up
from mpcflow.physical.reader import Reader

_GUESSES = {"!=": 0.95, "==": 0.1, "is_null": 0.05}
_OTHER_GUESS = 1 / 3
# Sending keys ahead takes further rounds, so it must save this many times what it sends, and
# then this many rows.
AHEAD_GAIN, AHEAD_SAVES = 2, 50_000


@dataclass(frozen=True, eq=False)
class Values:
    """A column's values. They come from a table of `table_rows`, and are at most `most`.

    `count` gives how many that table has. It reads a sample, so it waits until it is needed.
    `origin` is a reader, and a term of its columns that gives the values, if there is one.
    """

    count: Callable[[], float]
    table_rows: float
    most: float = math.inf
    origin: tuple[Reader, Term] | None = None

    @classmethod
    def of(cls, rows: float) -> Values:
        """As many as there are rows."""
        return cls(lambda: rows, rows)

    @cached_property
    def in_table(self) -> float:
        return max(self.count(), 1)

    def among(self, rows: float) -> float:
        """How many are left in so many rows."""
        share = min(min(self.most, rows) / max(self.table_rows, 1), 1)
        kept = 1 - (1 - share) ** max(self.table_rows / self.in_table, 1)
        return max(min(self.in_table * kept, rows), 1)


@dataclass(frozen=True)
class Estimate:
    """`hashed` are the keys by which the rows are expected to lie."""

    rows: float
    columns: Mapping[str, Values]
    hashed: frozenset[frozenset[str]] = frozenset()

    def cut_to(self, rows: float) -> Estimate:
        """Some of the rows."""
        columns = {n: replace(v, most=min(v.most, rows)) for n, v in self.columns.items()}
        return Estimate(max(rows, 1), columns, self.hashed)

    def renamed(self, old_names: Mapping[str, str]) -> Estimate:
        """The columns that `old_names` gives a new name for."""
        new = {old: name for name, old in old_names.items()}
        hashed = (frozenset(map(new.__getitem__, key)) for key in self.hashed if key <= new.keys())
        columns = {name: self.columns[old] for name, old in old_names.items()}
        return Estimate(self.rows, columns, frozenset(hashed))

    def groups(self, keys: Iterable[str]) -> float:
        """The distinct values of `keys`."""
        return distinct([self.columns[key] for key in keys], self.rows)


def distinct(keys: Sequence[Values], rows: float) -> float:
    """Columns are taken to be independent, but those of one table have at most its rows."""
    by_table: dict[float, float] = {}
    for key in keys:
        found = by_table.get(key.table_rows, 1) * key.among(rows)
        by_table[key.table_rows] = min(found, key.table_rows, key.most)
    return max(min(math.prod(by_table.values()), rows), 1)


def key_space(sides: Sequence[tuple[Sequence[Values], float]]) -> float:
    """How many values the keys of a join are drawn from, given each side's keys and rows.

    It is those of the table that has fewer, unless a side is seen to have more.
    """
    whole = (distinct([replace(k, most=math.inf) for k in keys], math.inf) for keys, _ in sides)
    return max(min(whole), *(distinct(keys, rows) for keys, rows in sides))


def join_rows(how: str, left: float, right: float, pairs: float, found: float) -> float:
    """The result's rows, if there are `pairs`, and the share `found` of left rows have any."""
    matched = min(left * found, pairs)
    unmatched = max(left - matched, left / 20)
    rows = {"semi": matched, "anti": unmatched, "left": pairs + left - matched}
    rows |= {"right": max(pairs, right), "outer": max(pairs + left - matched, right)}
    return max(rows.get(how, pairs), 1)


def guessed_share(condition: Term, count: Callable[[str], float]) -> float:
    """The share of rows that pass, where no sample tells. `count` gives a column's values."""
    shares: dict[Term, float] = {}
    for node in bottom_up(condition):
        parts = [shares[arg] for arg in node.args]
        match node:
            case Call("&"):
                share = parts[0] * parts[1]
            case Call("|"):
                share = 1 - (1 - parts[0]) * (1 - parts[1])
            case Call("~"):
                share = 1 - parts[0]
            case Call("==", args) if all(isinstance(a, Column) or not a.args for a in args):
                share = 1 / max(map(count, columns_of(node)), default=1)
            case Call("is_in", (Column(name),), (values,)):
                share = min(len(values) / count(name), 1)
            case _:
                share = _GUESSES.get(getattr(node, "function", ""), _OTHER_GUESS)
        shares[node] = share
    return shares[condition]


def sent_by_join(
    how: str, rows: Sequence[float], in_place: Sequence[bool], has_keys: bool, p: int
) -> tuple[float, int | None]:
    """The rows that a join sends, and the side that stays where it is if the other is copied."""
    copies = {"inner": (0, 1), "cross": (0, 1), "right": (0,), "outer": ()}.get(how, (1,))
    if has_keys:
        sent = sum(size for size, stays in zip(rows, in_place, strict=True) if not stays)
    else:
        sent = sum(rows) + 2 * math.sqrt(p * math.prod(rows))
    options: list[tuple[float, int | None]] = [(sent, None)]
    options += [(p * rows[side], 1 - side) for side in copies]
    return min(options, key=lambda option: option[0])


def sent_ahead(keys: float, in_place: bool, p: int) -> float:
    """The rows that it takes to give every server a Bloom filter of so many keys."""
    return keys * (not in_place) + p * max(keys / KEYS_A_BLOCK, min(keys, p))
