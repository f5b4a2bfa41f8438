"""The join that no key can overload."""

from __future__ import annotations

import math

from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.logical.lowering import Algorithm, Bound, Size
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.join.local import LocalJoin
from mpcflow.operators.join.routers import SkewGrids
from mpcflow.operators.join.samples import skew_layout

OUTPUT_OPTIMAL = Bound(
    "IN/p + √(OUT/p)", lambda p, inputs, output: sum(inputs) / p + math.sqrt(output / p)
)


def skew_join(left: Relation, right: Relation, terms: Terms, p: int, *sizes: Size) -> Algorithm:
    """Give each heavy key a grid of servers, and hash the rest (Hu, Yi and Tao, 2019).

    Control rounds find the heavy keys. One data round follows, with L = O(IN/p + √(OUT/p)), and
    leaves each server O((IN + OUT)/p) rows of the result.
    """
    layout = skew_layout(left, right, terms, p, *sizes)
    left = left.shuffle(SkewGrids(terms, LEFT), layout, name="join.left")
    right = right.shuffle(SkewGrids(terms, RIGHT), layout, name="join.right")
    return Algorithm("skew", left.map_partitions(LocalJoin(terms), right), OUTPUT_OPTIMAL)
