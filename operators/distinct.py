"""One whole row for each key, and the operators on sets of rows."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

import pyarrow as pa

from mpcflow.compute.ordering.order import Order, least_rows
from mpcflow.compute.tables import fresh_name, take
from mpcflow.expr.builder import col
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Bound, Context
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.aggregate.branches import Meeting
from mpcflow.operators.combining import COMBINED, Combiner, Grouping, HashGroups
from mpcflow.physical.behaviour import Behaviour, Groups
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.properties import Properties
from mpcflow.physical.server import Server


@lowers(nodes.Distinct)
def _distinct(node: nodes.Distinct, context: Context, flow: Relation) -> Algorithm:
    """Of each key's rows, the one that a stable sort by `order_by` would put first, or last.

    One round. Each server sends a key once, so L = O(IN/p + p) however often it repeats.
    """
    keys, by, last = node.keys or tuple(flow.schema.names), node.order_by, node.last
    if context.properties(flow).is_unique(keys):
        return Algorithm("already distinct", flow)
    candidates = flow.map_partitions(Choose(keys, by, last, combiner=True))
    together = candidates.shuffle(HashGroups(*keys), name="distinct")
    chosen = together.map_partitions(Choose(keys, by, last, combiner=False))
    return Algorithm("combine and hash", chosen, COMBINED)


@lowers(nodes.SetOperator)
def _sets(node: nodes.SetOperator, context: Context, left: Relation, right: Relation) -> Algorithm:
    """Group the rows of both, and see which sides each is on. One round; L = O(IN/p + p)."""
    keys = tuple(left.columns)
    side, in_left, left_alone = (
        fresh_name(n, left.schema) for n in ("left", "in_left", "left_alone")
    )
    both = left.with_columns(**{side: True}).union(right.with_columns(**{side: False}))
    sides = [nodes.Measure(in_left, "any", (side,)), nodes.Measure(left_alone, "all", (side,))]
    rows = Meeting(keys, HashGroups(*keys), node.name).combined(both, sides)
    in_both = col(in_left) & ~col(left_alone)
    kept = rows.filter(in_both if isinstance(node, nodes.Intersect) else col(left_alone))
    bound = Bound("IN/p + p", lambda p, inputs, output: sum(inputs) / p + p, worst_case=True)
    return Algorithm("combine and hash", kept.select(keys), bound)


class Choose(Combiner):
    """Keeps the first or the last row of each group, in the order of the columns `by`."""

    name = "distinct"

    def __init__(
        self, keys: tuple[str, ...], by: tuple[str, ...], last: bool, *, combiner: bool
    ) -> None:
        super().__init__(keys)
        self._order = replace(Order.by(*by, descending=last), nulls_first=last)
        self._last = last
        self._combiner = combiner

    @property
    def behaviour(self) -> Behaviour:
        return Groups(self.keys, combiner=self._combiner)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        if self._combiner:
            return super().run(server, *parts)
        rows = parts[0].table()
        return [self.merge(rows)] if rows.num_rows else []

    def lift(self, rows: pa.Table) -> pa.Table:
        return rows

    def merge(self, states: pa.Table) -> pa.Table:
        groups = Grouping.of(states, self.keys)
        if len(groups) == states.num_rows:
            return states
        if not self._order.columns and not self._last:
            return take(states, groups.first)
        best = least_rows(states, self._order, groups.codes, len(groups))
        return take(states, groups.one_each(best, last=self._last))

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [{*wanted, *self.keys, *self._order.columns}]

    def properties(self, *inputs: Properties) -> Properties:
        known = replace(inputs[0], ordered=None)
        return known if self._combiner else known.grouped(self.keys)
