"""Relation: the verbs that build a logical plan. Users and operators write with the same ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

import pyarrow as pa

from mpcflow.base.errors import (
    MpcflowError,
    column_names,
    flattened,
    require_choice,
    require_distinct,
    whole_number,
)
from mpcflow.base.user_code import calling_line
from mpcflow.compute.ordering.order import Order
from mpcflow.expr.builder import Expr, lit
from mpcflow.logical import nodes
from mpcflow.logical.deferred import Iterate
from mpcflow.logical.join_terms import Request
from mpcflow.logical.lowering import Algorithm, Alternatives, Context, Handle, lower, node_of, only
from mpcflow.logical.schemas import known_without_trial, schema_of
from mpcflow.physical.functions import Function
from mpcflow.physical.groups import EachGroup
from mpcflow.physical.kernel import Kernel
from mpcflow.physical.nodes import Map, Node, Shuffle
from mpcflow.physical.routers import Hash, Router

R = TypeVar("R", bound="Relation")
Lowering = TypeVar("Lowering", bound=Callable[..., Handle | Algorithm | Alternatives])
P = ParamSpec("P")
T = TypeVar("T")
Columns = str | Sequence[str]


class Relation(Handle):
    """A table spread over `p` servers, described but not yet computed."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if known_without_trial(node):
            schema_of(node)  # so that a mistake is raised on the line that made it

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of the rows."""
        return schema_of(self._node)

    def __repr__(self) -> str:
        if "schema" not in self._node.memo:
            return "Flow(…)"
        return f"Flow({', '.join(f'{field.name!r}: {field.type}' for field in self.schema)})"

    def map_partitions(
        self,
        fn: Callable[..., Any] | Kernel,
        *others: Relation,
        format: str = "arrow",
        schema: pa.Schema | Mapping[str, Any] | str | None = None,
        name: str | None = None,
    ) -> Self:
        """Call `fn(part, *other_parts)` on every server, empty ones too. No row moves.

        `format` is "arrow", "pandas", "polars", "numpy" or "rows"; `fn` may return any of them,
        or None. If it has a parameter named `server`, that gets a `Server`. `schema` is an Arrow
        schema, a dict or "same"; without it, `fn` is tried on the sources' first rows. `fn`
        must be deterministic and free of side effects: it may be called again.
        """
        kernel = fn if isinstance(fn, Kernel) else Function(fn, format, schema, name)
        return _derive(Map, "map_partitions", self, *others, kernel=kernel)

    def shuffle(
        self,
        by: Columns | Router,
        *others: Relation | str,
        name: str | None = None,
        control: bool = False,
        after: Relation | None = None,
    ) -> Self:
        """Send rows between servers: one stage. `by` is a router, or the columns to hash.

        The router sees this server's part of each of `others`. A `control` stage carries
        statistics. The stage follows the last round of `after`.
        """
        if isinstance(by, Router):
            router = by
        else:
            more = tuple(takewhile(lambda other: not isinstance(other, Relation), others))
            router, others = (
                Hash(*column_names(flattened(by, *more), "shuffle")),
                others[len(more) :],
            )
        waits = [] if after is None else [after]
        name = "shuffle" if name is None else str(name)
        stage = {"router": router, "name": name, "control": bool(control), "waits": len(waits)}
        return _derive(Shuffle, "shuffle", self, *others, *waits, **stage)

    def iterate(
        self,
        step: Callable[[Self], Relation],
        *,
        max_turns: int,
        until: Callable[[Self, Self], Relation] | None = None,
    ) -> Self:
        """Apply `step` to this state again and again. The state stays on the cluster.

        `until(old, new)` gives a flow of one boolean, which ends the loop; it is then an error
        to use up `max_turns`.
        """
        turns = whole_number(max_turns, "max_turns", least=1)
        loop = {"turn": step, "until": until, "max_turns": turns, "handle": type(self)}
        return _derive(Iterate, "iterate", self, **loop)

    def pipe(self, fn: Callable[Concatenate[Self, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`fn(self, *args, **kwargs)`: your own operator, in a chain."""
        return fn(self, *args, **kwargs)

    def select(self, *names: Columns) -> Self:
        """Keep these columns, in this order."""
        return apply(nodes.Select, self, columns=column_names(flattened(*names), "select"))

    def drop(self, *names: Columns) -> Self:
        """Leave out these columns."""
        dropped = flattened(*names)
        return apply(nodes.Drop, self, columns=column_names(dropped, "drop")) if dropped else self

    def rename(self, mapping: Mapping[str, str]) -> Self:
        """Rename columns, by a dict from old names to new."""
        if not isinstance(mapping, Mapping) or not all(
            isinstance(n, str) for n in mapping.values()
        ):
            raise MpcflowError(f"rename: expected a dict from old names to new, not {mapping!r}.")
        return apply(nodes.Rename, self, pairs=tuple(mapping.items()))

    def filter(self, expr: Expr) -> Self:
        """Keep the rows for which `expr` is true."""
        if not isinstance(expr, Expr):
            raise MpcflowError(
                f'filter: expected an expression such as mf.col("a") > 0, not {expr!r}. '
                "To filter with a function, use map_partitions."
            )
        return apply(nodes.Filter, self, condition=expr._node)

    def with_columns(self, /, **exprs: object) -> Self:
        """Add or replace columns, each computed from the columns as they were."""
        terms = tuple((name, lit(expr)._node) for name, expr in exprs.items())
        return apply(nodes.WithColumns, self, terms=terms)

    def union(self, *others: Relation) -> Self:
        """The rows of all the flows, duplicates kept. Columns match by name. No row moves."""
        return apply(nodes.Union, self, *others) if others else self

    def join(
        self,
        other: Relation,
        on: Columns | None = None,
        *more: Columns,
        left_on: Columns | None = None,
        right_on: Columns | None = None,
        how: str = "inner",
        strategy: str = "auto",
        suffix: str = "_right",
        validate: str | None = None,
        nulls_equal: bool = False,
    ) -> Self:
        """Join with `other`, as SQL does.

        `how` is inner, left, right, outer, semi, anti or cross; `strategy` is auto, hash,
        broadcast or skew. `validate` ("1:1", "1:m", "m:1") refuses repeated keys on a "1" side.
        """
        require_choice(strategy, ("auto", "hash", "broadcast", "skew"), "join: strategy")
        keys = flattened(on, *more) if more else on
        request = Request.of(keys, left_on, right_on, how, suffix, validate, nulls_equal)
        return apply(nodes.Join, self, other, request=request, strategy=strategy)

    def sort(
        self,
        by: Columns,
        *more: Columns,
        descending: bool | Sequence[bool] = False,
        nulls: str = "last",
    ) -> Self:
        """A stable sort. Server 0 holds the first rows."""
        order = Order.of(flattened(by, *more), descending, nulls, "sort")
        return apply(nodes.Sort, self, order=order)

    def group_by(self, *keys: Columns) -> GroupBy[Self]:
        """Group rows with equal keys, nulls together, for `agg` or `map_groups`."""
        return GroupBy(self, column_names(flattened(*keys), "group_by"))

    def agg(self, /, **aggregates: tuple[str, str]) -> Self:
        """One row of aggregates over all rows, each given as `name=(column, function)`."""
        if not aggregates:
            raise MpcflowError('agg: name at least one aggregate, as in agg(n=("*", "count")).')
        return apply(nodes.Aggregate, self, outputs=_outputs(aggregates))

    def distinct(
        self, *columns: Columns, keep: str = "first", order_by: Columns | None = None
    ) -> Self:
        """One whole row for each value of `columns` (of all, if none): the first or the last."""
        keys = column_names(given, "distinct") if (given := flattened(*columns)) else ()
        require_choice(keep, ("first", "last"), "distinct: keep")
        by = () if order_by is None else column_names(order_by, "distinct: order_by")
        return apply(nodes.Distinct, self, keys=keys, order_by=by, last=keep == "last")

    def top_k(self, k: int, by: Columns, *more: Columns) -> Self:
        """The `k` rows with the largest `by`, the largest first."""
        order = Order.of(flattened(by, *more), True, "last", "top_k")
        return apply(nodes.TopK, self, order=order, rows=whole_number(k, "top_k: k"))

    def limit(self, n: int) -> Self:
        """The first `n` rows."""
        return apply(nodes.Limit, self, rows=whole_number(n, "limit: n"))

    def with_row_index(self, name: str = "index") -> Self:
        """Add a column that numbers the rows from 0, in their order."""
        column_names([name], "with_row_index")
        return apply(nodes.RowIndex, self, output=name)

    def prefix_sum(self, column: str, *, name: str | None = None) -> Self:
        """Add the running total of `column`."""
        column_names([column], "prefix_sum")
        (name,) = column_names([f"{column}_sum" if name is None else name], "prefix_sum")
        return apply(nodes.PrefixSum, self, column=column, output=name)


class GroupBy(Generic[R]):
    """A flow's rows in groups, made by `Flow.group_by`."""

    def __init__(self, flow: R, keys: tuple[str, ...]) -> None:
        self._flow = flow
        self._keys = keys

    def agg(self, /, **aggregates: tuple[str, str]) -> R:
        """One row for each group: its keys, then each `name=(column, function)`.

        The functions are count, sum, mean, min, max, var, std, first, last, count_distinct and
        list. `("*", "count")` counts rows.
        """
        require_distinct([*self._keys, *aggregates], "agg")
        outputs = _outputs(aggregates)
        return apply(nodes.GroupedAggregate, self._flow, keys=self._keys, outputs=outputs)

    def map_groups(
        self,
        fn: Callable[..., Any],
        *,
        order_by: Columns | None = None,
        format: str = "arrow",
        schema: pa.Schema | Mapping[str, Any] | str | None = None,
    ) -> R:
        """Call `fn(rows)` on each whole group. The options are those of `map_partitions`."""
        by = () if order_by is None else column_names(order_by, "map_groups: order_by")
        together = apply(nodes.Regroup, self._flow, keys=self._keys, order_by=by)
        return together.map_partitions(EachGroup(self._keys, by, fn, format, schema))


def _outputs(aggregates: Mapping[str, Any]) -> tuple[tuple[str, str, str], ...]:
    for name, given in aggregates.items():
        if not (isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str)):
            raise MpcflowError(
                f'agg: {name} is {given!r}. Give (column, function), as in {name}=("price", "sum").'
            )
        column, function = given
        require_choice(function, nodes.AGGREGATES, f"agg: the function of {name}")
        if column == "*" and function != "count":
            raise MpcflowError(f'agg: "*" goes only with "count". Name a column for {function}.')
    return tuple((name, column, function) for name, (column, function) in aggregates.items())


def apply(kind: type[nodes.Operator], first: R, /, *others: object, **fields: Any) -> R:
    """An operator of this kind on these inputs."""
    return _derive(kind, kind.name, first, *others, **fields)


def _derive(kind: type[Node], verb: str, first: R, /, *others: object, **fields: Any) -> R:
    inputs = tuple(node_of(flow, verb) for flow in (first, *others))
    return type(first)(kind(inputs=inputs, line=calling_line(), **fields))


def lowers(kind: type[nodes.Operator]) -> Callable[[Lowering], Lowering]:
    """Register `function(node, context, *inputs)`, which gives one or more algorithms for `kind`.

    It may read its inputs' schemas, and raises if they do not fit. It is called more than once, so
    it only builds.
    """

    def register(function: Lowering) -> Lowering:
        def offers(node: nodes.Operator, context: Context) -> Alternatives:
            return only(function(node, context, *map(Relation, node.inputs)))

        lower.register(kind, offers)
        return function

    return register
