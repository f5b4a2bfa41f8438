"""The algorithms of a join with a condition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.compute.ordering.order import Order, least_rows
from mpcflow.compute.tables import project, take
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.logical.lowering import Algorithm, Bound, Size
from mpcflow.operators.join.bounds import CROSS_BOUND, HASH_BOUND, SIDES, STAGES, broadcast_bound
from mpcflow.operators.join.conditional.condition import Condition
from mpcflow.operators.join.conditional.copies import Copies, Meeting
from mpcflow.operators.join.conditional.ranges import ToStrips, axes_of, strips_of
from mpcflow.operators.join.equal_keys import EqualKeys
from mpcflow.operators.join.index import JoinIndex
from mpcflow.operators.join.routers import CrossGrid, SkewGrids
from mpcflow.operators.join.samples import skew_layout
from mpcflow.operators.join.skew import OUTPUT_OPTIMAL
from mpcflow.physical.behaviour import AtMost
from mpcflow.physical.kernel import Local
from mpcflow.physical.routers import Broadcast
from mpcflow.physical.server import Server

_EXTREME_BOUND = Bound("p", lambda p, inputs, output: p)
# Pairs must meet that are not in the result, and at worst those are all.
_TESTED_BOUND = Bound(
    "IN/p + 2√(R·S/p)",
    lambda *sizes: HASH_BOUND.load(*sizes) + CROSS_BOUND.load(*sizes),
    worst_case=True,
)


@dataclass(frozen=True)
class Conditional(EqualKeys):
    """A join of two flows on the keys of `terms`, if any, and `condition`."""

    condition: Condition

    def hashed(self) -> Algorithm:
        """Send equal keys to one server. One round, L = IN/p if no key is heavy."""
        left, right = (self._by_key(side) for side in (LEFT, RIGHT))
        joined = self._copies().join(Meeting(left, right, self.condition))
        return Algorithm("hash", joined, HASH_BOUND)

    def broadcast(self, small: int) -> Algorithm:
        """Copy the `small` side to every server. L = its size; an outer join takes two rounds."""
        copies, sides, large = self._copies(), [self.left, self.right], 1 - small
        sides[small] = copies.numbered(small, sides[small]).shuffle(Broadcast(), name=STAGES[small])
        if self.terms.unique[large]:  # repeated keys must meet to be seen
            sides[large] = self._by_key(large)
        joined = copies.join(Meeting(sides[LEFT], sides[RIGHT], self.condition, small))
        return Algorithm("broadcast", joined, broadcast_bound(small), {"broadcast": SIDES[small]})

    def grid(self, shape: tuple[int, int]) -> Algorithm:
        """Let every pair of rows meet, on a grid of servers. L = 2√(R·S/p)."""
        copies, sides = self._copies(), [self.left, self.right]
        for side, flow in enumerate(sides):
            flow = copies.numbered(side, flow) if shape[1 - side] > 1 else flow
            sides[side] = flow.shuffle(CrossGrid(shape, side), name=STAGES[side])
        joined = copies.join(Meeting(sides[LEFT], sides[RIGHT], self.condition))
        return Algorithm("grid", joined, CROSS_BOUND, {"grid": list(shape)})

    def skew(self, p: int, sizes: Sequence[Size]) -> Algorithm:
        """The skew join's grids, sized for all pairs of a key, since any may have to be tested."""
        copies, sides = self._copies(), [self.left, self.right]
        pairs = replace(self.terms, how="inner")
        layout = skew_layout(self.left, self.right, pairs, p, *sizes)
        keys = pairs.key_schema(self.left.schema, self.right.schema).names
        for side, flow in enumerate(sides):
            is_heavy = partial(_is_heavy, pairs, side, keys)
            flow = copies.numbered(side, flow, (is_heavy, pairs.on[side], layout))
            sides[side] = flow.shuffle(SkewGrids(pairs, side), layout, name=STAGES[side])
        joined = copies.join(Meeting(sides[LEFT], sides[RIGHT], self.condition))
        return Algorithm("skew", joined, _TESTED_BOUND)

    @property
    def has_ranges(self) -> bool:
        """Whether it has an inequality, and need not bring a key's rows together to validate."""
        return bool(self.condition.inequalities) and not any(self.terms.unique)

    def ranges(self) -> Algorithm:
        """Cut one side into strips by key and value. Two control rounds; L = IN/p + √(OUT/p)."""
        keys = self.terms.key_schema(self.left.schema, self.right.schema)
        copies, meetings = self._copies(), []
        axes, sides = axes_of(self.terms, self.condition, keys), [self.left, self.right]
        if len(axes) > 1:
            sides = [copies.numbered(side, flow) for side, flow in enumerate(sides)]
        for axis, suffix in zip(axes, ("", "2"), strict=False):
            strips, placed = strips_of(axis, self.left, self.right, suffix), []
            for side, flow in enumerate(sides):
                router = ToStrips(axis, side)
                if len(axes) == 1:
                    flow = copies.numbered(side, flow, (router.is_copied, router.columns, strips))
                placed.append(flow.shuffle(router, strips, name=STAGES[side] + suffix))
            meetings.append(Meeting(placed[LEFT], placed[RIGHT], axis.condition))
        bound = _TESTED_BOUND if self.terms.filters or self.condition.residual else OUTPUT_OPTIMAL
        return Algorithm("ranges", copies.join(*meetings), bound)

    @property
    def one_row_decides(self) -> bool:
        """Whether it is a semi or anti join on one inequality, and no more."""
        condition = self.condition
        alone = not (self.terms.on[LEFT] or condition.residual or condition.guards[RIGHT])
        return self.terms.filters and alone and len(condition.inequalities) == 1

    def extreme(self) -> Algorithm:
        """Broadcast each server's greatest right value, or its least. L = p; no left row moves."""
        ((name, (inequality,)),) = self.condition.bounds(RIGHT).items()
        order = Order.by(self.condition.columns[RIGHT][name], descending=inequality.greater == name)
        schema = project(self.right.schema, order.columns)
        first = partial(_first_row, order)
        kernel = Local("extreme", first, schema, behaviour=AtMost(1), needs=[order.columns])
        best = self.right.map_partitions(kernel)
        return Algorithm("extreme", replace(self, right=best).broadcast(RIGHT).flow, _EXTREME_BOUND)

    def _copies(self) -> Copies:
        return Copies(self.terms, self.left, self.right)


def _first_row(order: Order, server: Server, part: pa.Table) -> pa.Table:
    keys = part.select(order.columns)
    return take(keys, least_rows(keys, order, np.zeros(keys.num_rows, np.int32), 1)[:1])


def _is_heavy(
    terms: Terms, side: int, keys: Sequence[str], part: pa.Table, layout: pa.Table
) -> np.ndarray:
    if not layout.num_rows:
        return np.zeros(part.num_rows, bool)
    return JoinIndex(layout.select(keys)).find(part.select(terms.on[side]), terms.nulls_equal) >= 0
