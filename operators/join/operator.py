"""Joins on equal keys: by hash, by broadcast, and with grids of servers for heavy keys."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mpcflow.logical import nodes
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.logical.lowering import Algorithm, Alternatives, Bound, Context, Size
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.distinct import Choose
from mpcflow.operators.join.grids import best_grid
from mpcflow.operators.join.local import LocalJoin
from mpcflow.operators.join.routers import CrossGrid
from mpcflow.operators.join.skew import skew_join
from mpcflow.physical.routers import Broadcast, Hash

_STAGES = ("join.left", "join.right")
_SIDES = ("left", "right")
# So few rows are worth broadcasting even if the other side's size is unknown.
_FEW_ROWS = 1000

_HASH_BOUND = Bound("IN/p", lambda p, inputs, output: sum(inputs) / p)
_CROSS_BOUND = Bound("2√(R·S/p)", lambda p, inputs, output: 2 * math.sqrt(math.prod(inputs) / p))


def hash_join(left: Relation, right: Relation, terms: Terms) -> Algorithm:
    """Send equal keys to one server. One round, L = IN/p if no key is heavy."""
    left = left.shuffle(Hash(*terms.on[LEFT]), name="join.left")
    right = right.shuffle(Hash(*terms.on[RIGHT]), name="join.right")
    return Algorithm("hash", left.map_partitions(LocalJoin(terms), right), _HASH_BOUND)


def broadcast_join(left: Relation, right: Relation, terms: Terms, small: int) -> Algorithm:
    """Copy the `small` side to every server; the other stays. One round, L = the small side."""
    sides, large = [left, right], 1 - small
    sides[small] = sides[small].shuffle(Broadcast(), name=_STAGES[small])
    if terms.unique[large]:  # repeated keys must meet to be seen
        sides[large] = sides[large].shuffle(Hash(*terms.on[large]), name=_STAGES[large])
    local = replace(terms, how="left") if terms.how == "outer" else terms
    joined = sides[LEFT].map_partitions(LocalJoin(local, small), sides[RIGHT])
    if terms.how == "outer":
        joined = joined.union(_unmatched(right, sides[RIGHT], sides[LEFT], terms))
    bound = Bound(f"|{_SIDES[small]}|", lambda p, inputs, output: inputs[small])
    return Algorithm("broadcast", joined, bound, {"broadcast": _SIDES[small]})


def _unmatched(right: Relation, copies: Relation, left: Relation, terms: Terms) -> Relation:
    """The right rows whose copies met no left row on any server. This takes a second round."""
    distinct = partial(Choose, terms.on[LEFT], (), False)
    matched = left.map_partitions(LocalJoin(terms.matched_keys(left.schema), RIGHT), copies)
    matched = matched.map_partitions(distinct(combiner=True))
    matched = matched.shuffle(Hash(*terms.on[LEFT]), name="join.matched")
    matched = matched.map_partitions(distinct(combiner=False))
    right = right.shuffle(Hash(*terms.on[RIGHT]), name="join.unmatched")
    return right.map_partitions(LocalJoin(terms.unmatched_right_rows()), matched)


def cross_join(left: Relation, right: Relation, terms: Terms, shape: tuple[int, int]) -> Algorithm:
    """Deal left rows to a grid's rows, right rows to its columns. One round, L = 2√(R·S/p)."""
    left = left.shuffle(CrossGrid(shape, LEFT), name="join.left")
    right = right.shuffle(CrossGrid(shape, RIGHT), name="join.right")
    joined = left.map_partitions(LocalJoin(terms), right)
    return Algorithm("grid", joined, _CROSS_BOUND, {"grid": list(shape)})


@lowers(nodes.Join)
def _join(node: nodes.Join, context: Context, left: Relation, right: Relation) -> Alternatives:
    terms, strategy = node.request.terms(left.schema, right.schema), node.strategy
    sizes = context.size(left), context.size(right)
    if terms.how == "cross":
        shape = best_grid(sizes[LEFT].rows, sizes[RIGHT].rows, context.p)
        offers = [cross_join(left, right, terms, shape)]
        strategy = "grid" if strategy in ("hash", "skew") else strategy
        reason = "every pair of rows must meet"
    else:
        offers = [hash_join(left, right, terms), skew_join(left, right, terms)]
        reason = "it is balanced whatever the keys"
    default = offers[-1].strategy

    small = _side_to_broadcast(terms, sizes)
    rows, most, other = sizes[small].rows, sizes[small].most, sizes[1 - small].rows
    one_stage = terms.how != "outer" and not terms.unique[1 - small]
    surely_small = one_stage and _is_small(most, other, context.p)
    if surely_small or strategy == "broadcast" or (one_stage and _is_small(rows, other, context.p)):
        offers.insert(0, broadcast_join(left, right, terms, small))
    if surely_small:
        default, reason = "broadcast", f"the {_SIDES[small]} side has at most {most:,} rows"
    if strategy != "auto":
        return Alternatives(offers, strategy, forced=True)
    return Alternatives(offers, default, reason, first_even=True)


def _side_to_broadcast(terms: Terms, sizes: Sequence[Size]) -> int:
    """The smaller side, unless each server would then keep the same unmatched rows."""
    if terms.how not in ("inner", "cross"):
        return LEFT if terms.how == "right" else RIGHT
    left, right = (math.inf if size.rows is None else size.rows for size in sizes)
    return LEFT if left < right and (right < math.inf or left <= _FEW_ROWS) else RIGHT


def _is_small(rows: float | None, other: float | None, p: int) -> bool:
    """Whether a copy of `rows` is no more than a server's share of both sides."""
    return rows is not None and rows <= (_FEW_ROWS if other is None else (rows + other) / p)
