"""A join graph: joins that may be done in another order, as their inputs and conditions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

import pyarrow as pa

from mpcflow.expr.binding import bind
from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.expr.terms import columns_of, conjuncts, renamed
from mpcflow.logical.join_terms import LEFT, RIGHT
from mpcflow.logical.nodes import Filter, Join, Projection
from mpcflow.logical.schemas import schema_of
from mpcflow.optimizer.joins.sides import are_alike, conditions_of, is_free, own_columns
from mpcflow.physical.nodes import Node

MOST_INPUTS = 32
_DEEPEST = 256
_MOVABLE = ("inner", "cross", "left", "semi", "anti")

Names = Mapping[str, str]  # a node's columns, and what the graph calls them


@dataclass
class Input:
    """`how` is "inner", or says of what join on `terms` this input is the right side."""

    node: Node
    names: Names
    how: str = "inner"
    terms: list[Term] = field(default_factory=list)


class JoinGraph:
    """The joins under `root`, down to the first node that is something else or has other readers.

    Every column has one name in the graph. The conditions cannot fail, so any order is allowed
    that applies each of them once its columns are there.
    """

    def __init__(self, root: Join, shared: Callable[[Node], bool]) -> None:
        self._shared = lambda node: node is not root and shared(node)
        self.inputs: list[Input] = []
        self.types: dict[str, pa.DataType] = {}
        self.owners: dict[str, int] = {}
        self.conditions: list[Term] = []
        self.equal: list[set[str]] = []  # classes of columns that are equal in every result row
        self.inside: set[Node] = set()
        # The order as written: an input's number, or a pair of such orders.
        self.outputs, self.written = self._add(root, 0)
        self.conditions = [term for term in self.conditions if not self._equates(term)]

    def mask(self, term: Term) -> int:
        """A bit for each input that `term` reads."""
        return sum({1 << self.owners[name] for name in columns_of(term)})

    def _add(self, node: Node, depth: int) -> tuple[Names, object]:
        if not self._leads_to_a_join(node, _DEEPEST - depth):
            return self._add_input(node), len(self.inputs) - 1
        self.inside.add(node)
        names, order = self._add(node.inputs[0], depth + 1)
        if isinstance(node, Filter):
            self.conditions += [renamed(term, names) for term in conjuncts(node.condition)]
            return names, order
        if isinstance(node, Projection):
            return {new: names[old] for new, old in copied(node).items()}, order
        assert isinstance(node, Join)
        if node.request.how in ("inner", "cross"):
            right, other = self._add(node.inputs[RIGHT], depth + 1)
            terms = self.conditions
        else:
            right, other = (
                self._add_input(node.inputs[RIGHT], node.request.how),
                len(self.inputs) - 1,
            )
            terms = self.inputs[-1].terms
        sides = names, right
        pairs = {
            new: sides[side][old]
            for side in (LEFT, RIGHT)
            for new, old in own_columns(node, side, of_pairs=True).items()
        }
        for a, b in zip(*node.request.on, strict=True):
            terms.append(Call("==", (Column(names[a]), Column(right[b]))))
        terms += [renamed(term, pairs) for term in conditions_of(node)]
        return {name: pairs[name] for name in schema_of(node).names}, (order, other)

    def _leads_to_a_join(self, node: Node, depth: int) -> bool:
        for _ in range(depth if len(self.inputs) < MOST_INPUTS else 0):
            if self._shared(node):
                return False
            if isinstance(node, Join):
                return is_movable(node)
            if isinstance(node, Filter):
                if bind(node.condition, schema_of(node), node.name).can_fail:
                    return False
            elif not isinstance(node, Projection) or len(copied(node)) < len(schema_of(node)):
                return False
            node = node.inputs[0]
        return False

    def _add_input(self, node: Node, how: str = "inner") -> Names:
        names = {}
        for column in schema_of(node):
            name = next(each for each in _spellings(column.name) if each not in self.owners)
            names[column.name], self.types[name] = name, column.type
            self.owners[name] = len(self.inputs)
        self.inputs.append(Input(node, names, how))
        return names

    def _equates(self, term: Term) -> bool:
        """Note `a == b`, if it holds between any two columns that are so linked."""
        match term:
            case Call("==", (Column(a), Column(b))) if are_alike(self.types[a], self.types[b]):
                if a != b and all(self.inputs[self.owners[n]].how == "inner" for n in (a, b)):
                    linked = [each for each in self.equal if each & {a, b}]
                    self.equal = [each for each in self.equal if each not in linked]
                    self.equal.append({a, b}.union(*linked))
                    return True
        return False


def is_movable(node: Node) -> bool:
    """Whether `node` is a join that a graph may take apart. One with a name stays as it is."""
    if not isinstance(node, Join) or not is_free(node) or node.label is not None:
        return False
    if node.request.nulls_equal or node.request.how not in _MOVABLE:
        return False
    pairs = node.condition and node.request.pairs(*map(schema_of, node.inputs)).result
    return node.condition is None or not bind(node.condition, pairs, node.name).can_fail


def copied(node: Projection) -> dict[str, str]:
    """The columns that a projection takes over unchanged, with their old names."""
    outputs = node.outputs(schema_of(node.inputs[0]))
    return {name: term.name for name, term in outputs.items() if isinstance(term, Column)}


def _spellings(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}#{number}" for number in count(2))
