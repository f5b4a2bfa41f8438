"""What is known about where a node's rows lie, in which order, and which keys do not repeat."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

from mpcflow.compute.ordering.order import Order

Keys = frozenset[tuple[str, ...]]


@dataclass(frozen=True)
class Properties:
    """Facts that spare an operator a shuffle or a sort. The defaults promise nothing."""

    hashed: Keys = frozenset()  # the rows lie where `Hash` of any of these would send them
    ranged: Order | None = None  # no row comes before one of an earlier server
    gathered: bool = False  # one server holds all rows
    ordered: Order | None = None  # the order of each server's rows
    unique: Keys = frozenset()  # no two rows anywhere agree in one of these
    together: Keys = frozenset()  # rows that agree in one of these share a server, not by `Hash`

    def carried(self, names: Mapping[str, str]) -> Properties:
        """What still holds when only the columns in `names` live on, under the names it gives."""
        return Properties(
            _renamed(self.hashed, names),
            _leading(self.ranged, names),
            self.gathered,
            _leading(self.ordered, names),
            _renamed(self.unique, names),
            _renamed(self.together, names),
        )

    def grouped(self, keys: tuple[str, ...]) -> Properties:
        """What holds once each server has kept one row for each value of `keys`."""
        unique = self.unique | {keys} if self.holds_together(keys) else self.unique
        return replace(self, unique=unique)

    def holds_together(self, columns: Collection[str]) -> bool:
        """Whether rows that agree in `columns` lie on one server."""
        return any(set(key) <= set(columns) for key in self.hashed | self.together)

    def is_unique(self, columns: Collection[str]) -> bool:
        """Whether no two rows agree in `columns`."""
        return any(set(key) <= set(columns) for key in self.unique)

    def is_sorted(self, order: Order) -> bool:
        """Whether a stable sort by `order` would leave the rows in the order that they have."""
        return _refines(self.ordered, order) and (self.gathered or _refines(self.ranged, order))


def _renamed(keys: Keys, names: Mapping[str, str]) -> Keys:
    return frozenset(tuple(map(names.__getitem__, key)) for key in keys if set(key) <= names.keys())


def _leading(order: Order | None, names: Mapping[str, str]) -> Order | None:
    kept = [names[name] for name in takewhile(names.__contains__, order.columns if order else ())]
    if order is None or not kept:
        return None
    return replace(order, columns=tuple(kept), descending=order.descending[: len(kept)])


def _refines(known: Order | None, wanted: Order) -> bool:
    return _leading(known, {name: name for name in wanted.columns}) == wanted
