"""Sending one side's keys ahead, so that rows which will find no partner are not sent at all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from mpcflow.logical import nodes
from mpcflow.logical.schemas import schema_of
from mpcflow.optimizer.estimates.estimator import Estimator
from mpcflow.optimizer.estimates.sizes import AHEAD_GAIN, AHEAD_SAVES
from mpcflow.optimizer.joins.conditions import DROPS_UNMATCHED, PADDED
from mpcflow.optimizer.joins.graph import copied
from mpcflow.optimizer.joins.sides import SIDES, equal_keys, is_free, own_columns
from mpcflow.physical.nodes import Node, Source, derived_step, upstream

# Testing rows takes time too, so at least this share of the largest source must be saved.
_LEAST_SHARE = 0.03
_DEEPEST = 12

_Keys = Mapping[str, str]  # a node's columns, and the keys that they will have to match


def send_keys_ahead(root: Node, estimator: Estimator) -> Node:
    """Join(few, Aggregate(many, k), k)  ->  Join(few, Aggregate(Prefilter(many, few), k), k)"""
    order = upstream([root])
    readers = Counter(parent for node in order for parent in node.inputs)
    new: dict[Node, Node] = {}
    shared: set[Node] = set()
    for node in order:
        new[node] = node.on(new[parent] for parent in node.inputs)
        if isinstance(join := new[node], nodes.Join) and _may_gain(join):
            new[node] = _cheapest(join, estimator, shared)
        if readers[node] > 1:
            shared.add(new[node])
    return new[root]


def _may_gain(join: nodes.Join) -> bool:
    """Whether there are keys, and a reason to think that a side has few of them."""
    if not is_free(join) or join.request.nulls_equal or not join.request.on[0]:
        return False
    picks = nodes.Filter | nodes.Limit | nodes.TopK
    return join.request.how != "inner" or any(isinstance(n, picks) for n in upstream([join]))


def _cheapest(join: nodes.Join, estimator: Estimator, shared: set[Node]) -> Node:
    best: Node = join
    read = max(
        (n.reader.estimated_rows for n in upstream([join]) if isinstance(n, Source)), default=0
    )
    limit = estimator.sent(join) - max(AHEAD_SAVES, _LEAST_SHARE * read)
    if estimator(join) is None or limit < 0:
        return join
    for side in DROPS_UNMATCHED[join.request.how]:
        source, step = join.inputs[1 - side], derived_step(join.step, "keys")
        for target, keys, rebuild in _places(join.inputs[side], equal_keys(join, side), shared):
            on = tuple(keys), tuple(keys.values())
            cut = nodes.Prefilter(inputs=(target, source), keys=on, step=step, line=join.line)
            other = _with_input(join, side, rebuild(cut))
            cost = estimator.sent(other) + (AHEAD_GAIN - 1) * estimator.sent_by(cut)
            if cost < limit:
                best, limit = other, cost
    if best is not join:
        shared.update(
            node.inputs[1] for node in upstream([best]) if isinstance(node, nodes.Prefilter)
        )
    return best


def _places(
    node: Node, keys: _Keys, shared: set[Node], depth: int = _DEEPEST
) -> Iterator[tuple[Node, _Keys, Callable[[Node], Node]]]:
    """The nodes whose rows are of no use unless they match, each with how to put it back."""
    if not keys:
        return
    yield node, keys, lambda new: new
    for side, old in _passed(node) if depth and node not in shared else ():
        below = {old[name]: key for name, key in keys.items() if name in old}
        for target, own, rebuild in _places(node.inputs[side], below, shared, depth - 1):
            yield target, own, lambda new, s=side, r=rebuild: _with_input(node, s, r(new))  # type: ignore[misc]


def _passed(node: Node) -> list[tuple[int, Mapping[str, str]]]:
    """The inputs whose rows may be left out by the values of some columns, and those columns."""
    if isinstance(node, nodes.Projection):
        return [(0, copied(node))]
    if isinstance(node, nodes.Filter):
        return [(0, {name: name for name in schema_of(node).names})]
    if isinstance(node, nodes.Aggregate | nodes.Window | nodes.Distinct):
        every = isinstance(node, nodes.Distinct) and not node.keys
        return [(0, {name: name for name in (schema_of(node).names if every else node.keys)})]
    if isinstance(node, nodes.Join) and is_free(node):
        kept = [side for side in SIDES if side not in PADDED.get(node.request.how, ())]
        return [(side, own_columns(node, side)) for side in kept]
    return []


def _with_input(node: Node, side: int, new: Node) -> Node:
    return node.on(new if i == side else old for i, old in enumerate(node.inputs))
