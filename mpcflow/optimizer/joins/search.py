"""Finding the order of a graph's joins that sends the fewest rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.optimizer.estimates.sizes import (
    AHEAD_GAIN,
    AHEAD_SAVES,
    Estimate,
    Values,
    distinct,
    guessed_share,
    join_rows,
    key_space,
    sent_ahead,
    sent_by_join,
)
from mpcflow.optimizer.joins.conditions import DROPS_UNMATCHED
from mpcflow.optimizer.joins.graph import JoinGraph

# Dynamic programming takes 3^n steps, so more inputs are first joined greedily.
_MOST_SEARCHED = 7
# What a server's own work costs, beside a row sent: a row probed, and a row made.
_PROBED, _MADE = 0.05, 0.2
# A product of inputs that were thought to be small is the costliest mistake.
_PRODUCT = 100


@dataclass(frozen=True)
class Joined:
    """The inputs in `mask`, joined. `keys` has one column of each class of equal ones."""

    mask: int
    rows: float
    keys: dict[int, tuple[str, Values]]
    hashed: frozenset[frozenset[str | int]]
    cost: float = 0
    how: str = "inner"  # of an input that is the right side of another kind of join, that kind
    sides: tuple[Joined, ...] = ()


class Search:
    """Costs are rows sent, which is the model's C, and a little for local work."""

    def __init__(self, graph: JoinGraph, estimates: Sequence[Estimate], p: int) -> None:
        self._graph, self._p, self._estimates = graph, p, estimates
        self._classes = {name: i for i, names in enumerate(graph.equal) for name in names}
        self._conditions = [(graph.mask(term), self._share(term)) for term in graph.conditions]
        self.inputs = [self._input(number) for number in range(len(estimates))]
        self._attached = {
            1 << number: self._attachment(number)
            for number, each in enumerate(graph.inputs)
            if each.how != "inner"
        }

    def best(self) -> Joined:
        # An order that does not depend on the written one decides ties.
        parts = sorted(self.inputs, key=lambda each: (each.rows, self._names(each)))
        while len(parts) > _MOST_SEARCHED:
            joins = filter(None, (self.join(a, b) for a, b in combinations(parts, 2)))
            new = min(joins, key=lambda j: j.cost - sum(side.cost for side in j.sides) + j.rows)
            parts = [*(each for each in parts if not each.mask & new.mask), new]
        best = {1 << i: part for i, part in enumerate(parts)}
        for subset in range(3, 1 << len(parts)):
            half = subset
            while half := (half - 1) & subset:
                if half > subset ^ half and half in best and subset ^ half in best:
                    limit = best[subset].cost if subset in best else math.inf
                    if better := self.join(best[half], best[subset ^ half], limit):
                        best[subset] = better
        return best[(1 << len(parts)) - 1]

    def in_order(self, order: object) -> Joined:
        """The joins as nested pairs of inputs' numbers give them."""
        if isinstance(order, int):
            return self.inputs[order]
        assert isinstance(order, tuple)
        joined = self.join(self.in_order(order[0]), self.in_order(order[1]))
        assert joined is not None
        return joined

    def join(self, a: Joined, b: Joined, limit: float = math.inf) -> Joined | None:
        """None if these two may not be joined yet, or would cost `limit` or more."""
        if a.how != "inner" or (b.how == "inner" and b.rows > a.rows):
            a, b = b, a
        needs, pairs, share = self._attached[b.mask] if b.how != "inner" else (0, [], 1.0)
        if a.how != "inner" or needs & ~a.mask or a.cost + b.cost >= limit:
            return None
        pairs = pairs or [(a.keys[i], b.keys[i]) for i in a.keys.keys() & b.keys.keys()]
        mask, sides = a.mask | b.mask, (a, b)
        met = [s for m, s in self._conditions if not m & ~mask and m & ~a.mask and m & ~b.mask]
        keys = [([pair[side][1] for pair in pairs], sides[side].rows) for side in (0, 1)]
        space = key_space(keys) if pairs else 1
        tested = a.rows * b.rows / space
        made = join_rows(b.how, a.rows, b.rows, tested * share, distinct(*keys[1]) / space)
        rows = max(made * math.prod(met), 1)

        by = [frozenset(self._class(pair[side][0]) for pair in pairs) for side in (0, 1)]
        in_place = [by[0] in a.hashed, by[1] in b.hashed]
        sent, stays = sent_by_join(b.how, [a.rows, b.rows], in_place, bool(pairs), self._p)
        for side in DROPS_UNMATCHED[b.how] if pairs and sent > AHEAD_SAVES else ():
            count = distinct(*keys[1 - side])
            left = [each.rows * (count / space if i == side else 1) for i, each in enumerate(sides)]
            ahead = AHEAD_GAIN * sent_ahead(count, in_place[1 - side], self._p) + AHEAD_SAVES
            fewer, place = sent_by_join(b.how, left, in_place, True, self._p)
            if (total := fewer + ahead + _PROBED * sides[side].rows) < sent:
                sent, stays = total, place
        cost = a.cost + b.cost + sent + _PROBED * (a.rows + b.rows) + _MADE * made
        if not pairs and b.rows > 1:
            cost += tested * (_MADE if met or needs else _PRODUCT)
        if cost >= limit:
            return None
        hashed = frozenset(by) if stays is None else sides[stays].hashed
        return Joined(mask, rows, _fewest(a, b), hashed, cost, sides=sides)

    def _input(self, number: int) -> Joined:
        each, estimate = self._graph.inputs[number], self._estimates[number]
        names = sorted(name for name in estimate.columns if name in self._classes)
        keys = {self._classes[name]: self._key(name) for name in names}
        hashed = frozenset(frozenset(map(self._class, key)) for key in estimate.hashed)
        return Joined(1 << number, estimate.rows, keys, hashed, how=each.how)

    def _attachment(self, number: int) -> tuple[int, list[tuple[tuple[str, Values], ...]], float]:
        """What the right side of a join needs on its left, its keys, and the share that match."""
        needs, pairs, share = 0, [], 1.0
        for term in self._graph.inputs[number].terms:
            needs |= self._graph.mask(term) & ~(1 << number)
            match term:
                case Call("==", (Column(a), Column(b))) if self._graph.mask(term) >> number & 1:
                    names = (a, b) if self._graph.owners[b] == number else (b, a)
                    pairs.append(tuple(map(self._key, names)))
                case _:
                    share *= self._share(term)
        return needs, pairs, share

    def _key(self, name: str) -> tuple[str, Values]:
        estimate = self._estimates[self._graph.owners[name]]
        values = estimate.columns[name]
        return name, replace(values, most=min(values.most, estimate.rows))

    def _class(self, name: str) -> str | int:
        return self._classes.get(name, name)

    def _share(self, term: Term) -> float:
        return guessed_share(term, lambda name: self._key(name)[1].among(math.inf))

    def _names(self, part: Joined) -> list[str]:
        return sorted(self._graph.inputs[part.mask.bit_length() - 1].names)


def _fewest(a: Joined, b: Joined) -> dict[int, tuple[str, Values]]:
    """Of two equal columns, the one with fewer values says how many a join leaves."""
    keys = a.keys | b.keys
    for i in a.keys.keys() & b.keys.keys():
        if a.keys[i][1].among(a.rows) <= b.keys[i][1].among(b.rows):
            keys[i] = a.keys[i]
    return keys
