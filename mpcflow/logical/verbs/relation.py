"""Relation: all the verbs of a flow."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

import pyarrow as pa

from mpcflow.base.errors import (
    MpcflowError,
    column_names,
    flattened,
    require_choice,
    whole_number,
)
from mpcflow.compute.ordering.order import Order
from mpcflow.expr.builder import Expr, col, lit
from mpcflow.expr.nodes import Column, Term
from mpcflow.expr.windows import count
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Alternatives, Context, Handle, lower, only
from mpcflow.logical.verbs.building import Columns, apply
from mpcflow.logical.verbs.computed import (
    Computed,
    aggregated,
    reduces_to_one_row,
    selected,
    with_terms,
)
from mpcflow.logical.verbs.joins import Joins
from mpcflow.logical.verbs.naming import key_terms, named_terms
from mpcflow.physical.groups import EachGroup

Terms = str | Expr | Sequence[str | Expr]
R = TypeVar("R", bound="Relation")
Lowering = TypeVar("Lowering", bound=Callable[..., Handle | Algorithm | Alternatives])


class Relation(Joins):
    """A table spread over `p` servers, described but not yet computed."""

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return list(self.schema.names)

    def select(self, /, *names: Terms, **named: object) -> Self:
        """These columns and expressions, in this order. Aggregates alone give one row."""
        terms = named_terms("select", names, named)
        column_names(tuple(terms), "select")
        if reduces_to_one_row(terms.values()):
            return aggregated(self, {}, terms)
        return selected(self, terms, "select")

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
        computed = Computed(self, "filter")
        (condition,) = computed.row_wise([expr._node])
        return computed.tidied(apply(nodes.Filter, computed.flow, condition=condition))

    def with_columns(self, /, *unnamed: Terms, **exprs: object) -> Self:
        """Add or replace columns, each computed from the columns as they were."""
        values = {name: lit(value) for name, value in exprs.items()}
        return with_terms(self, named_terms("with_columns", unnamed, values), "with_columns")

    def union(self, *others: Relation) -> Self:
        """The rows of all the flows, duplicates kept. Columns match by name. No row moves."""
        return apply(nodes.Union, self, *others) if others else self

    def intersect(self, other: Relation) -> Self:
        """The distinct rows that `other` has too. Columns match by name, and nulls are equal."""
        return apply(nodes.Intersect, self, other)

    def difference(self, other: Relation) -> Self:
        """The distinct rows that `other` lacks. Columns match by name, and nulls are equal."""
        return apply(nodes.Difference, self, other)

    def explode(self, column: str | Expr) -> Self:
        """A row for each item of a list, in its place. A null or empty list gives no row."""
        if not isinstance(column, str | Expr):
            raise MpcflowError(f"explode: expected one column name or expression, not {column!r}.")
        terms = named_terms("explode", [column], {})
        lists = self if isinstance(column, str) else with_terms(self, terms, "explode")
        return apply(nodes.Explode, lists, column=next(iter(terms)))

    def sample(self, fraction: float, *, seed: int = 0) -> Self:
        """Each row with a chance of `fraction`. Its place and `seed` decide, whatever `p` is."""
        is_number = isinstance(fraction, numbers.Real) and not isinstance(fraction, bool)
        if not (is_number and 0 <= fraction <= 1):
            raise MpcflowError(f"sample: fraction must be a number from 0 to 1, not {fraction!r}.")
        seed = whole_number(seed, "sample: seed")
        return apply(nodes.Sample, self, fraction=float(fraction), seed=seed)

    def sort(
        self,
        by: Terms,
        *more: Terms,
        descending: bool | Sequence[bool] = False,
        nulls: str = "last",
    ) -> Self:
        """A stable sort. Server 0 holds the first rows."""
        computed = Computed(self, "sort")
        columns = computed.columns(key_terms("sort", [by, *more]))
        order = Order.of(columns, descending, nulls, "sort")
        return computed.tidied(apply(nodes.Sort, computed.flow, order=order))

    def group_by(self, /, *keys: Terms, **named: object) -> GroupBy[Self]:
        """Group rows with equal keys, nulls together, for `agg` or `map_groups`."""
        terms = named_terms("group_by", keys, named)
        column_names(tuple(terms), "group_by")
        return GroupBy(self, terms)

    def agg(self, /, *unnamed: Terms, **aggregates: Expr | tuple[str, str]) -> Self:
        """One row of aggregates over all rows: expressions, or `name=(column, function)`."""
        if not (terms := _aggregates(unnamed, aggregates)):
            raise MpcflowError("agg: name at least one aggregate, as in agg(n=mf.count()).")
        return aggregated(self, {}, terms)

    def distinct(
        self, *columns: Columns, keep: str = "first", order_by: Terms | None = None
    ) -> Self:
        """One whole row for each value of `columns` (of all, if none): the first or the last."""
        keys = column_names(given, "distinct") if (given := flattened(*columns)) else ()
        require_choice(keep, ("first", "last"), "distinct: keep")
        computed, where = Computed(self, "distinct"), "distinct: order_by"
        terms = key_terms(where, [] if order_by is None else [order_by])
        by = () if order_by is None else column_names(computed.columns(terms), where)
        keys = keys or (() if computed.flow is self else tuple(self.schema.names))
        chosen = apply(nodes.Distinct, computed.flow, keys=keys, order_by=by, last=keep == "last")
        return computed.tidied(chosen)

    def top_k(self, k: int, by: Terms, *more: Terms) -> Self:
        """The `k` rows with the largest `by`, the largest first."""
        computed, rows = Computed(self, "top_k"), whole_number(k, "top_k: k")
        order = Order.of(computed.columns(key_terms("top_k", [by, *more])), True, "last", "top_k")
        return computed.tidied(apply(nodes.TopK, computed.flow, order=order, rows=rows))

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

    def __init__(self, flow: R, keys: Mapping[str, Term]) -> None:
        self._flow = flow
        self._keys = keys

    def agg(self, /, *unnamed: Terms, **aggregates: Expr | tuple[str, str]) -> R:
        """One row for each group: its keys, then each expression or `name=(column, function)`.

        The functions are count, sum, mean, min, max, var, std, first, last, count_distinct and
        list. `("*", "count")` counts rows.
        """
        return aggregated(self._flow, self._keys, _aggregates(unnamed, aggregates))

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
        keys, new = tuple(self._keys), {n: t for n, t in self._keys.items() if t != Column(n)}
        flow = with_terms(self._flow, new, "group_by") if new else self._flow
        together = apply(nodes.Regroup, flow, keys=keys, order_by=by)
        return together.map_partitions(EachGroup(keys, by, fn, format, schema))


def _aggregates(unnamed: Sequence[object], named: Mapping[str, Any]) -> dict[str, Term]:
    return named_terms("agg", unnamed, {name: _aggregate(name, named[name]) for name in named})


def _aggregate(name: str, given: object) -> Expr:
    if isinstance(given, Expr):
        return given
    if not (isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str)):
        raise MpcflowError(
            f'agg: {name} is {given!r}. Give (column, function), as in {name}=("price", "sum"), '
            'or an expression, as in mf.col("price").sum().'
        )
    column, function = given
    require_choice(function, nodes.AGGREGATES, f"agg: the function of {name}")
    if column == "*" and function != "count":
        raise MpcflowError(f'agg: "*" goes only with "count". Name a column for {function}.')
    return count() if column == "*" else getattr(col(column), function)()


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
