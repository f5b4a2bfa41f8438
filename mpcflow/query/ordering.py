"""ORDER BY, LIMIT and OFFSET."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from mpcflow.compute.ordering.order import Order
from mpcflow.expr.builder import Expr, col
from mpcflow.expr.nodes import Column, Literal, Term
from mpcflow.expr.reductions import Frame, Over, Reduction
from mpcflow.logical import nodes
from mpcflow.logical.verbs.building import apply
from mpcflow.query.names import Field, item_at, matching
from mpcflow.query.rows import Rows
from mpcflow.query.scope import Result, Scope, has_subquery
from mpcflow.query.text import mistake, require_only


@dataclass(frozen=True)
class Ordering:
    """Terms to order by, the most significant first."""

    terms: tuple[Term, ...] = ()
    descending: tuple[bool, ...] = ()
    nulls_first: bool = False

    @classmethod
    def of(cls, keys: Sequence[tuple[Term, exp.Expr]]) -> Ordering:
        """Each term with its `exp.Ordered`. Nulls go one way, so the other way takes a key more."""
        nulls_first = bool(keys and keys[0][1].args.get("nulls_first"))
        found: dict[Term, bool] = {}
        for term, how in keys:
            require_only(how, "this", "desc", "nulls_first")
            if bool(how.args.get("nulls_first")) != nulls_first and term not in found:
                found[Expr(term).is_null()._node] = not nulls_first
            found.setdefault(term, bool(how.args.get("desc")))
        return cls(tuple(found), tuple(found.values()), nulls_first)

    @classmethod
    def written(cls, keys: Sequence[exp.Expr], term_of: Callable[[exp.Expr], Term]) -> Ordering:
        return cls.of([(term_of(key.this), key) for key in keys])

    def over(self, what: Reduction, partition: Sequence[Term], frame: Frame | None = None) -> Over:
        """A window in this order."""
        args = (*what.args, *partition, *self.terms)
        return Over(what, args, self.descending, self.nulls_first, frame)


def selected_field(node: exp.Expr, fields: Sequence[Field]) -> Field | None:
    """The result's column that a position or a bare name stands for."""
    if isinstance(node, exp.Column) and not node.table:
        return next(iter(matching(node.name, fields, lambda field: field.name)), None)
    return item_at(node, fields)


def result_order(query: exp.Expr, fields: Sequence[Field], scope: Scope) -> Ordering:
    """The query's ORDER BY, in which the result's columns come before the tables'."""
    keys = query.args["order"].expressions if query.args.get("order") else []
    if len(keys) == 1 and isinstance(keys[0].this, exp.Var) and keys[0].name.upper() == "ALL":
        return Ordering.of([(field.term, keys[0]) for field in fields])
    return Ordering.written(keys, lambda node: result_term(node, fields, scope))


def result_term(node: exp.Expr, fields: Sequence[Field], scope: Scope) -> Term:
    field = selected_field(node.unnest() if isinstance(node, exp.Paren) else node, fields)
    return scope.checked(node) if field is None else field.term


def sort(rows: Rows, ordering: Ordering) -> None:
    pairs = zip(ordering.terms, ordering.descending, strict=True)
    keys = {term: descending for term, descending in pairs if not isinstance(term, Literal)}
    if keys:
        by = dict(zip(rows.columns(keys), keys.values(), strict=True))
        order = Order(tuple(by), tuple(by.values()), ordering.nulls_first)
        rows.flow = apply(nodes.Sort, rows.flow, order=order)


def numbers(
    rows: Rows, ordering: Ordering, by: Sequence[Term] = (), how: str = "row_number"
) -> Expr:
    """Number the rows that agree in `by` from 1, for each outer row. `how` is a window function."""
    partition = [*map(Column, rows.prepare([*by, *ordering.terms])), *by]
    return col(*rows.columns([ordering.over(Reduction(how, ()), partition)], [how]))


def sort_and_limit(result: Result, ordering: Ordering, query: exp.Expr, scope: Scope) -> None:
    """The last steps of a query."""
    rows, clause, offset = result.rows, query.args.get("limit"), query.args.get("offset")
    written = clause and clause.args.get("limit_options")
    options = written.args if written else {}
    skipped = (_row_count(offset.expression, scope) or 0) if offset else 0
    if ordering.terms:
        rows.prepare([*ordering.terms, *(field.term for field in result.fields)])
    limit = (
        _share(clause, rows, scope) if clause and options.get("percent") else _limit(clause, scope)
    )
    by_numbers = rows.is_correlated or options.get("with_ties") or isinstance(limit, Expr)
    if by_numbers and (limit is not None or skipped):
        place = numbers(rows, ordering)
        rank = numbers(rows, ordering, how="rank") if options.get("with_ties") else place
        within = [] if limit is None else [(rank <= skipped + limit)._node]
        rows.filter([(place > skipped)._node, *within])
        limit, skipped = None, 0
    sort(rows, ordering)
    if isinstance(limit, int):
        rows.flow = rows.flow.limit(skipped + limit)
    if skipped:
        rows.filter([(Expr(rows.numbered()) >= skipped)._node])


def _limit(clause: exp.Expr | None, scope: Scope) -> Expr | int | None:
    if clause is None:
        return None
    require_only(clause, "expression", "count", "direction", "limit_options")
    count = clause.args.get("count") or clause.args.get("expression")
    if count is not None and has_subquery(count):
        return Expr(scope.checked(count)).cast("int64").fill_null(2**62)
    return 1 if count is None else _row_count(count, scope)


def _share(clause: exp.Expr, rows: Rows, scope: Scope) -> Expr:
    """The number of rows that a LIMIT in percent keeps."""
    percent = scope.percentage(clause.args.get("count") or clause.expression)
    return numbers(rows, Ordering(), how="count") * percent / 100


def _row_count(node: exp.Expr, scope: Scope) -> int | None:
    if node.name.upper() == "ALL" or scope.constant(node) is None:
        return None
    if (count := scope.whole_number(node)) < 0:
        raise mistake(node, f"LIMIT and OFFSET cannot be negative, and this is {count}.")
    return count
