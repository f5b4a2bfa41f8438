"""The algorithms of a join on equal keys alone, or on nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.logical.lowering import Algorithm, Size
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.distinct import Choose
from mpcflow.operators.join.bounds import CROSS_BOUND, HASH_BOUND, SIDES, STAGES, broadcast_bound
from mpcflow.operators.join.local import LocalJoin
from mpcflow.operators.join.routers import CrossGrid
from mpcflow.operators.join.skew import skew_join
from mpcflow.physical.routers import Broadcast, Hash


@dataclass(frozen=True)
class EqualKeys:
    """A join of two flows on the keys of `terms`."""

    left: Relation
    right: Relation
    terms: Terms

    def hashed(self) -> Algorithm:
        """Send equal keys to one server. One round, L = IN/p if no key is heavy."""
        joined = self._by_key(LEFT).map_partitions(LocalJoin(self.terms), self._by_key(RIGHT))
        return Algorithm("hash", joined, HASH_BOUND)

    def broadcast(self, small: int) -> Algorithm:
        """Copy the `small` side to every server; the other stays. One round, L = its size."""
        terms, sides, large = self.terms, [self.left, self.right], 1 - small
        sides[small] = sides[small].shuffle(Broadcast(), name=STAGES[small])
        if terms.unique[large]:  # repeated keys must meet to be seen
            sides[large] = self._by_key(large)
        joined = self._beside_copies(sides[LEFT], sides[RIGHT], small)
        return Algorithm("broadcast", joined, broadcast_bound(small), {"broadcast": SIDES[small]})

    def grid(self, shape: tuple[int, int]) -> Algorithm:
        """Deal left rows to a grid's rows, right rows to its columns. L = 2√(R·S/p)."""
        left = self.left.shuffle(CrossGrid(shape, LEFT), name=STAGES[LEFT])
        right = self.right.shuffle(CrossGrid(shape, RIGHT), name=STAGES[RIGHT])
        joined = left.map_partitions(LocalJoin(self.terms), right)
        return Algorithm("grid", joined, CROSS_BOUND, {"grid": list(shape)})

    def skew(self, p: int, sizes: Sequence[Size]) -> Algorithm:
        """Give each heavy key a grid of servers, and hash the rest."""
        return skew_join(self.left, self.right, self.terms, p, *sizes)

    def _by_key(self, side: int) -> Relation:
        flow = (self.left, self.right)[side]
        return flow.shuffle(Hash(*self.terms.on[side]), name=STAGES[side])

    def _beside_copies(self, left: Relation, right: Relation, small: int) -> Relation:
        """An outer join takes a second round, for the right rows whose copies met no left row."""
        terms = self.terms
        if terms.how != "outer":
            return left.map_partitions(LocalJoin(terms, small), right)
        joined = left.map_partitions(LocalJoin(replace(terms, how="left"), small), right)
        distinct = partial(Choose, terms.on[LEFT], (), False)
        matched = left.map_partitions(LocalJoin(terms.matched_keys(left.schema), RIGHT), right)
        matched = matched.map_partitions(distinct(combiner=True))
        matched = matched.shuffle(Hash(*terms.on[LEFT]), name="join.matched")
        matched = matched.map_partitions(distinct(combiner=False))
        own = self.right.shuffle(Hash(*terms.on[RIGHT]), name="join.unmatched")
        return joined.union(own.map_partitions(LocalJoin(terms.unmatched_right_rows()), matched))
