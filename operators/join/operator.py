"""Which algorithms a join is offered, by its keys, its condition and the sizes of its sides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from mpcflow.base.errors import MpcflowError
from mpcflow.logical import nodes
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.logical.lowering import Algorithm, Alternatives, Context, Size, node_of
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.join.bounds import FEW_ROWS, NEGLIGIBLE, SIDES, is_small
from mpcflow.operators.join.conditional.algorithms import Conditional
from mpcflow.operators.join.conditional.condition import take_apart
from mpcflow.operators.join.equal_keys import EqualKeys
from mpcflow.operators.join.grids import best_grid
from mpcflow.physical.nodes import Node, Shuffle, rewrite

# With so many equally frequent keys for each server, hashing is even.
_KEYS_A_SERVER = 32
_NEEDS = {
    "ranges": "a condition with <, <=, > or >= between the sides, and no validate",
    "grid": "a join with no equal keys",
}


@lowers(nodes.Join)
def _join(node: nodes.Join, context: Context, left: Relation, right: Relation) -> Alternatives:
    sizes = context.size(left), context.size(right)
    offers = _offers(_join_of(node, left, right), node.strategy, sizes, context)
    if not offers.forced:
        values = list(map(context.even_keys, (left, right), node.request.on))
        offers = _settled(offers, values, sizes, context.p)
    if node.label is None:
        return offers
    named = [_named(each, node.label, node.inputs) for each in offers.algorithms]
    return replace(offers, algorithms=named)


def _join_of(node: nodes.Join, left: Relation, right: Relation) -> EqualKeys:
    terms = node.request.terms(left.schema, right.schema)
    if node.condition is None:
        return EqualKeys(left, right, terms)
    pairs = node.request.pairs(left.schema, right.schema)
    left, right, terms, condition = take_apart(node.condition, terms, pairs, left, right)
    if not condition.is_empty or not terms.on[LEFT]:
        return Conditional(left, right, terms, condition)
    return EqualKeys(left, right, terms)


def _offers(join: EqualKeys, asked: str, sizes: Sequence[Size], context: Context) -> Alternatives:
    p = context.p
    if isinstance(join, Conditional) and join.one_row_decides and asked == "auto":
        return Alternatives([join.extreme()], "extreme", "one right row decides every match")
    terms, offers = join.terms, _for_large_sides(join, asked, sizes, p)
    default, reason = offers[-1].strategy, "it is balanced whatever the keys"
    if default == "grid":
        reason = "every pair of rows must meet"

    small = _side_to_broadcast(terms, sizes)
    rows, most, other = sizes[small].rows, sizes[small].most, sizes[1 - small].rows
    other = other and max(other, NEGLIGIBLE * context.input_rows)
    one_stage = terms.how != "outer" and not terms.unique[1 - small]
    surely_small = one_stage and is_small(most, other, p)
    if surely_small or asked == "broadcast" or (one_stage and is_small(rows, other, p)):
        offers.insert(0, join.broadcast(small))
    if asked != "auto":
        is_offered = any(each.strategy == asked for each in offers)
        if not is_offered and asked in _NEEDS:
            raise MpcflowError(f'join: strategy="{asked}" needs {_NEEDS[asked]}. Leave it out.')
        return Alternatives(offers, asked if is_offered else default, forced=True)
    if surely_small:
        default, reason = "broadcast", f"the {SIDES[small]} side has at most {most:,} rows"
    return Alternatives(offers, default, reason, first_even=True)


def _settled(
    offers: Alternatives, values: Sequence[float | None], sizes: Sequence[Size], p: int
) -> Alternatives:
    """If no key is heavy, the simplest algorithm needs no trial. `values` are each side's keys."""
    first, counts = offers.strategies[0], list(filter(None, values))
    if len(counts) < 2 or first not in ("broadcast", "hash"):
        return offers
    rows = [size.rows or 0 for size in sizes]
    enough = (
        n >= _KEYS_A_SERVER * p or m <= 4 * FEW_ROWS for n, m in zip(counts, rows, strict=True)
    )
    if first == "hash" and not all(enough):
        return offers
    reason = f"no key looks heavy among about {rows[LEFT]:,.0f} and {rows[RIGHT]:,.0f} rows"
    return replace(offers, default=first, reason=reason, settled=True)


def _for_large_sides(join: EqualKeys, asked: str, sizes: Sequence[Size], p: int) -> list[Algorithm]:
    """The last is the one for any input. With no keys, it stands in for hash and skew."""
    ranges = [join.ranges()] if isinstance(join, Conditional) and join.has_ranges else []
    if join.terms.on[LEFT]:
        skew = [join.skew(p, sizes)] if asked == "skew" or not ranges else []
        return [join.hashed(), *skew, *ranges]
    shape = best_grid(sizes[LEFT].rows, sizes[RIGHT].rows, p)
    return [join.grid(shape), *ranges] if asked == "grid" or not ranges else ranges


def _side_to_broadcast(terms: Terms, sizes: Sequence[Size]) -> int:
    """The smaller side, unless each server would then keep the same unmatched rows."""
    if terms.how not in ("inner", "cross"):
        return LEFT if terms.how == "right" else RIGHT
    left, right = (math.inf if size.rows is None else size.rows for size in sizes)
    return LEFT if left < right and (right < math.inf or left <= FEW_ROWS) else RIGHT


def _named(algorithm: Algorithm, label: str, inputs: Sequence[Node]) -> Algorithm:
    """With its stages called `label`.left and so on."""

    def rename(node: Node) -> Node:
        if isinstance(node, Shuffle):
            return replace(node, name=label + node.name.removeprefix("join"))
        return node

    (root,) = rewrite([node_of(algorithm.flow)], rename, {each: each for each in inputs})
    return replace(algorithm, flow=Relation(root))
