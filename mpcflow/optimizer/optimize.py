"""The optimizer's passes, in the order in which they meet a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial

from mpcflow.optimizer import conditions, first_rows, functions, top_k, unions, windows
from mpcflow.optimizer.estimates.estimator import Estimator
from mpcflow.optimizer.estimates.trust import Trusted
from mpcflow.optimizer.joins import conditions as join_conditions
from mpcflow.optimizer.joins.aggregates import aggregate_before_joins
from mpcflow.optimizer.joins.keys_ahead import send_keys_ahead
from mpcflow.optimizer.joins.naming import name_joins
from mpcflow.optimizer.joins.order import reorder_joins
from mpcflow.optimizer.subplans import share_subplans
from mpcflow.physical.nodes import Node, upstream

# Whether a node has another reader, for which it must stay as it is.
Shared = Callable[[Node], bool]
# Gives a node with the same rows, in the same order, or None. It raises no error anew.
Rule = Callable[[Node, Shared], Node | None]

# These never send more, so they need no estimates.
RULES: tuple[Rule, ...] = (
    unions.merge_unions,
    conditions.filter_into_filter,
    conditions.filter_below_projection,
    conditions.filter_below_union,
    conditions.filter_below_groups,
    conditions.filter_below_explode,
    functions.filter_below_function,
    conditions.filter_into_source,
    join_conditions.outer_into_inner,
    join_conditions.filter_into_join,
    join_conditions.condition_into_sides,
    join_conditions.conditions_across_keys,
    top_k.limit_into_sort,
    windows.sort_once,
    first_rows.limit_into_source,
)
# These change a plan only where they are estimated to pay.
PASSES: dict[str, Callable[..., Node]] = {
    "joining in another order": reorder_joins,
    "aggregating before a join": aggregate_before_joins,
    "sending keys ahead": send_keys_ahead,
}


class Optimized:
    """A plan as it was written, and after each change that was made to it."""

    def __init__(self, written: Node, estimator: Estimator) -> None:
        self.written, self._estimator = written, estimator
        self._latest = written
        self._changes: dict[str, tuple[Node, Node]] = {}

    def change(self, name: str, rewrite: Callable[[Node], Node]) -> None:
        if (new := rewrite(self._latest)) is not self._latest:
            self._changes[name], self._latest = (self._latest, new), new

    @cached_property
    def planned(self) -> Node:
        """What is lowered."""
        return name_joins(self._latest)

    @cached_property
    def estimates(self) -> Trusted:
        """Of the nodes that are lowered."""
        return Trusted(self.planned, self._estimator)

    @cached_property
    def savings(self) -> dict[str, int]:
        """The rows by which each change is estimated to lower C, if it does."""
        sent = self._estimator.sent
        saved = {name: round(sent(old) - sent(new)) for name, (old, new) in self._changes.items()}
        return {name: rows for name, rows in saved.items() if rows > 0}


def optimize(root: Node, estimator: Estimator, *, stateless: bool = False) -> Optimized:
    """Rewrite a bound plan."""
    plan = Optimized(root, estimator)
    plan.change("computing a repeated part once", share_subplans)
    plan.change("filtering and limiting earlier", apply_rules)
    for name, rewrite in PASSES.items():
        # Servers without state would have to send all their rows while they wait for the keys.
        if not (stateless and rewrite is send_keys_ahead):
            plan.change(name, partial(rewrite, estimator=estimator))
    return plan


def apply_rules(root: Node) -> Node:
    """The plan, rewritten from its result down to its sources."""
    readers = Counter(parent for node in upstream([root]) for parent in node.inputs)
    rewritten: dict[Node, Node] = {}

    def inputs_once_rewritten(node: Node) -> tuple[Node, ...]:
        rewritten[node] = _settled(node, lambda each: readers[each] > 1)
        return rewritten[node].inputs

    for node in upstream([root], inputs_once_rewritten):
        new = rewritten[node]
        rewritten[node] = new.on(rewritten[parent] for parent in new.inputs)
    return rewritten[root]


def _settled(node: Node, shared: Shared) -> Node:
    while new := next(filter(None, (rule(node, shared) for rule in RULES)), None):
        node = new
    return node
