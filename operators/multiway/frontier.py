"""The generic join in NumPy: it binds each variable for a batch of partial results at once.

It reads the tries of `loops`, and finds the matches of `loops.walk` in the same order and batches.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from mpcflow.operators.join.index import ranges


class TooMuchWork(Exception):
    """The walk would try more candidates than it may."""


class FrontierWalk:
    """A frontier is `[partial result, atom]` of the range of nodes that agrees with the result.

    `holders[depth]` are the atoms that hold the variable which is bound at that depth.
    """

    def __init__(
        self,
        codes: np.ndarray,
        first: np.ndarray,
        roots: Sequence[tuple[int, int]],
        holders: Sequence[list[int]],
        most_candidates: float,
    ) -> None:
        self._codes, self._first, self._holders = codes, first, holders
        self._roots = np.array([roots], np.uint32)
        self._allowance = most_candidates
        self._levels: dict[tuple[int, int], tuple[int, np.ndarray]] = {}
        cuts = list(self._roots[0])
        for depth, atoms in enumerate(holders):
            for atom in atoms:
                start, end = int(cuts[atom][0]), int(cuts[atom][-1])
                eldest = np.repeat(cuts[atom][:-1], np.diff(cuts[atom]))
                self._levels[depth, atom] = start, _keys(eldest, codes[start:end])
                cuts[atom] = first[start : end + 1]

    def matches(self, size: int) -> Iterator[np.ndarray]:
        """The frontiers in which all variables are bound. All but the last have this `size`."""
        waiting = self._roots[:0]
        for found in self._extend(self._roots, 0):
            waiting = np.concatenate([waiting, found])
            while len(waiting) >= size:
                yield waiting[:size]
                waiting = waiting[size:]
        yield waiting

    def _extend(self, frontier: np.ndarray, depth: int) -> Iterator[np.ndarray]:
        """Each partial result tries its smallest set of values: that is worst-case optimal."""
        if depth == len(self._holders):
            yield frontier
            return
        held = frontier[:, self._holders[depth]].astype(np.int64)
        smallest = (held[..., 1] - held[..., 0]).argmin(axis=1)
        begins, ends = held[np.arange(len(held)), smallest].T.copy()
        self._allowance -= (ends - begins).sum()
        if self._allowance < 0:
            raise TooMuchWork
        for parents, nodes in ranges(begins, ends, keep_empty=False):
            parents = np.arange(len(nodes)) if parents is None else parents
            yield from self._extend(self._bind(frontier, depth, parents, nodes), depth + 1)

    def _bind(
        self, frontier: np.ndarray, depth: int, parents: np.ndarray, candidates: np.ndarray
    ) -> np.ndarray:
        """The next frontier: `parents` with those of their `candidates` that all holders have."""
        codes = self._codes.take(candidates)
        nodes: list[np.ndarray] = []
        for atom in self._holders[depth]:
            start, keys = self._levels[depth, atom]
            wanted = _keys(frontier[parents, atom, 0], codes)
            places = np.searchsorted(keys, wanted)
            hits = np.flatnonzero(keys.take(places, mode="clip") == wanted)
            parents, codes, *nodes = (x[hits] for x in (parents, codes, *nodes, places + start))
        bound = frontier.take(parents, axis=0)
        for atom, node in zip(self._holders[depth], nodes, strict=True):
            bound[:, atom, 0], bound[:, atom, 1] = self._first[node], self._first[node + 1]
        return bound


def _keys(eldest: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """A node's first sibling and its code as one number, which ascends along a level."""
    return eldest.astype(np.int64) << 32 | codes
