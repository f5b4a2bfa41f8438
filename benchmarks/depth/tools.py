"""What the algorithms share: made-up inputs, and local joins and groups on dicts of arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import mpcflow as mf


@dataclass(frozen=True)
class Case:
    """`build(inputs)` gives the flow."""

    name: str
    build: Callable


class Inputs:
    """Tables of about `rows` rows."""

    def __init__(self, rows, seed):
        self.rows, self.rng = rows, np.random.default_rng(seed)

    def keys(self, count, distinct, exponent=0.0):
        """Numbers below `distinct`. The k-th most frequent has a chance ∝ k^-exponent."""
        ranks = distinct * self.rng.random(count) ** (1 / (1 - exponent))
        return self.rng.permutation(distinct)[ranks.astype(np.int64)]

    def graph(self, degree, exponent=0.0, *, undirected=False):
        """The vertices `v` and the edges (`src`, `dst`). An undirected edge is there both ways."""
        count, edges = self.rows // degree, self.rows // (1 + undirected)
        src, dst = self.keys(2 * edges, count, exponent).reshape(2, -1)
        src, dst = src[src != dst], dst[src != dst]
        if undirected:
            src, dst = np.append(src, dst), np.append(dst, src)
        return mf.from_data({"v": np.arange(count)}), mf.from_data({"src": src, "dst": dst})

    def words(self, length):
        """A row for each `word` of each `doc`, of about `length` words."""
        words = self.keys(self.rows, self.rows // 20, 0.8)
        docs = np.sort(self.rng.integers(self.rows // length, size=self.rows))
        return mf.from_data({"doc": docs, "word": words})


def local(function, *flows):
    """`function` on each server's parts, as dicts of arrays. Nothing is declared."""
    return flows[0].map_partitions(function, *flows[1:], format="numpy")


def repeated(step, state, turns, *, loop):
    """`turns` steps, as a loop or unrolled."""
    if loop:
        return state.iterate(step, max_turns=turns)
    for _ in range(turns):
        state = step(state)
    return state


def both_ways(build):
    """The cases of an algorithm that takes `loop=`."""
    name = build.__name__
    return [
        Case(f"{name}, unrolled", partial(build, loop=False)),
        Case(f"{name}, loop", partial(build, loop=True)),
    ]


def is_empty(flow):
    """A flow of one boolean, for `until`."""
    counts = local(lambda part: {"n": [len(next(iter(part.values())))]}, flow)

    def none(part, server):
        return {"done": np.array([part["n"].sum() == 0])[: server.index == 0]}

    return local(none, counts.shuffle(mf.Gather(), control=True))


def rows_of(part, which):
    return {name: values[which] for name, values in part.items()}


def matches(left, right):
    """The rows (i, j) of all pairs with left[i] == right[j]."""
    lefts, rights = np.argsort(left), np.argsort(right)
    left, right = left[lefts], right[rights]
    starts, ends = (np.searchsorted(right, left, side) for side in ("left", "right"))
    i = np.arange(len(left)).repeat(ends - starts)
    return lefts[i], rights[np.arange(len(i)) + (ends - np.cumsum(ends - starts))[i]]


def reduced(keys, values, how=np.add):
    """The distinct keys, and `how` over the values of each."""
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
    return keys[starts], how.reduceat(values[order], starts)
