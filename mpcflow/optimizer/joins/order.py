"""Joins in the order that sends least, or all at once if their graph has a cycle."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, pairwise

from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.logical.nodes import Join, Project
from mpcflow.logical.schemas import schema_of
from mpcflow.operators.multiway.operator import MultiwayJoin
from mpcflow.operators.multiway.query import Query
from mpcflow.operators.multiway.shares import best_shares, expected_load
from mpcflow.optimizer.estimates.estimator import Estimator
from mpcflow.optimizer.joins.graph import JoinGraph, is_movable
from mpcflow.optimizer.joins.search import Joined, Search
from mpcflow.optimizer.joins.sides import filtered, new_join
from mpcflow.physical.nodes import Node, derived_step, upstream

# Another order must cost less than this share of the written one's.
_LESS = 0.99
# HyperCube's local join is slower than a binary one, so it has to send far less.
_FAR_LESS = 0.5
_MOST_IN_A_CUBE = 8


def reorder_joins(root: Node, estimator: Estimator) -> Node:
    """Join(Join(large, larger), small)  ->  Join(Join(larger, small), large)"""
    nodes = upstream([root])
    readers = Counter(parent for node in nodes for parent in node.inputs)
    graphs: dict[Node, JoinGraph] = {}
    inside: set[Node] = set()
    for node in reversed(nodes):
        if isinstance(node, Join) and node not in inside and is_movable(node):
            graphs[node] = JoinGraph(node, lambda each: readers[each] > 1)
            inside |= graphs[node].inside
    new: dict[Node, Node] = {}
    for node in nodes:
        new[node] = node.on(new[parent] for parent in node.inputs)
        if node in graphs and len(graphs[node].inputs) > 2:
            new[node] = _Builder(graphs[node], node, new).best(estimator) or new[node]
    return new[root]


class _Builder:
    """Makes the nodes of one graph anew, on the `new` versions of its inputs."""

    def __init__(self, graph: JoinGraph, root: Node, new: Mapping[Node, Node]) -> None:
        self._graph, self._root = graph, root
        self._steps: Iterator[int] = (derived_step(root.step, "order", i) for i in count())
        self._inputs = [
            self._named(new[each.node], {name: old for old, name in each.names.items()})
            for each in graph.inputs
        ]

    def best(self, estimator: Estimator) -> Node | None:
        """None if the written order is as good as any."""
        estimates = list(filter(None, map(estimator, self._inputs)))
        if len(estimates) < len(self._inputs):
            return None
        search = Search(self._graph, estimates, estimator.p)
        best, written = search.best(), search.in_order(self._graph.written)
        rows = tuple(each.rows for each in estimates)
        if cube := self._hypercube(rows, estimator.p, _FAR_LESS * min(best.cost, written.cost)):
            return cube
        if best.cost >= _LESS * written.cost:
            return None
        return self._named(self._joined(best), self._graph.outputs)

    def _joined(self, part: Joined) -> Node:
        graph = self._graph
        terms = [
            term
            for term in graph.conditions
            if _covers(part, graph.mask(term) or 1)
            and not any(
                _covers(side, graph.mask(term) or 1) and side.how == "inner" for side in part.sides
            )
        ]
        if not part.sides:
            number = part.mask.bit_length() - 1
            own = [*terms, *self._equal_within(number)] if part.how == "inner" else []
            return self._filtered(self._inputs[number], own)
        (a, b), step = part.sides, next(self._steps)
        left, right = map(self._joined, part.sides)
        if b.how != "inner":
            on = graph.inputs[b.mask.bit_length() - 1].terms
            return self._filtered(new_join(left, right, b.how, on, self._root, step), terms)
        keys = [_equal(a.keys[i][0], b.keys[i][0]) for i in sorted(a.keys.keys() & b.keys.keys())]
        return new_join(left, right, "inner", [*keys, *terms], self._root, step)

    def _equal_within(self, number: int) -> list[Term]:
        owners = self._graph.owners
        own = (sorted(n for n in names if owners[n] == number) for names in self._graph.equal)
        return [_equal(a, b) for names in own for a, b in pairwise(names)]

    def _hypercube(self, rows: tuple[float, ...], p: int, limit: float) -> Node | None:
        graph = self._graph
        if len(rows) > _MOST_IN_A_CUBE or any(each.how != "inner" for each in graph.inputs):
            return None
        alike = [names for names in graph.equal if len({graph.types[n] for n in names}) == 1]
        merged = {name: min(names) for names in alike for name in names}
        columns = [{merged.get(n, n): n for n in each.names.values()} for each in graph.inputs]
        query = Query.of([list(each) for each in columns])
        if len(alike) < len(graph.equal) or query.join_tree(rows) is not None:
            return None
        if p * expected_load(query.axes, rows, best_shares(query.axes, rows, p)) >= limit:
            return None
        inputs = tuple(
            self._named(self._filtered(node, self._equal_within(number)), columns[number])
            for number, node in enumerate(self._inputs)
        )
        step, line = next(self._steps), self._root.line
        cube = MultiwayJoin(inputs=inputs, strategy="hypercube", step=step, line=line)
        whole = self._named(cube, {name: merged.get(name, name) for name in graph.owners})
        return self._named(self._filtered(whole, graph.conditions), graph.outputs)

    def _filtered(self, node: Node, terms: Sequence[Term]) -> Node:
        return filtered(node, terms, next(self._steps), self._root.line)

    def _named(self, node: Node, old_names: Mapping[str, str]) -> Node:
        if list(old_names.items()) == [(name, name) for name in schema_of(node).names]:
            return node
        pairs = tuple((old, new) for new, old in old_names.items())
        return Project(inputs=(node,), pairs=pairs, step=next(self._steps), line=self._root.line)


def _covers(part: Joined, mask: int) -> bool:
    return not mask & ~part.mask


def _equal(a: str, b: str) -> Term:
    return Call("==", (Column(a), Column(b)))
