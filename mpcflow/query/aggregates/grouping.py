"""GROUP BY, and the aggregates of a SELECT."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa
from sqlglot import exp
from toolz import groupby

from mpcflow.expr.builder import col, lit
from mpcflow.expr.nodes import Column, Literal, Term
from mpcflow.expr.reductions import Reduction
from mpcflow.expr.terms import substituted
from mpcflow.query.aggregates.calls import GROUPINGS, is_aggregate, written
from mpcflow.query.aggregates.grouping_sets import grouping_sets
from mpcflow.query.aggregates.reductions import ORDERED, is_count, reductions_in, term_of
from mpcflow.query.keys import join_flows
from mpcflow.query.names import Field, find, item_at
from mpcflow.query.ordering import Ordering, sort
from mpcflow.query.rows import Rows
from mpcflow.query.scope import QUERIES, Result, Scope, has_subquery, own_nodes
from mpcflow.query.select_list import Items
from mpcflow.query.sets import united
from mpcflow.query.text import at, mistake, require_only, unsupported

_Measure = tuple[Reduction, Ordering]
_KeyNodes = list[tuple[exp.Expr, Term]]  # nodes, and the keys that they stand for


def aggregates_in(root: exp.Expr) -> list[exp.Expr]:
    """The outermost aggregates that are not a window's own function."""
    found, stack = [], [root]
    while stack:
        node = stack.pop()
        if is_aggregate(node):
            found.append(node)
        elif isinstance(node, exp.Window) and is_aggregate(node.this):
            call = written(node.this)
            clauses = [each for each in node.iter_expressions() if each is not node.this]
            stack += [*call.args, *call.order, *filter(None, [call.where]), *clauses]
        elif not isinstance(node, QUERIES):
            stack.extend(node.iter_expressions(reverse=True))
    return found


def group(select: exp.Expr, items: Items, parts: Sequence[exp.Expr], scope: Scope) -> bool:
    """Aggregate the scope's rows, if the query does. Gives whether that leaves exactly one."""
    calls = _own_calls(select, parts, scope)
    if not (calls or select.args.get("group") or select.args.get("having")):
        return False
    sets, nodes = _keys(select.args.get("group"), items, scope)
    if not (calls or sets[0]) and select.args.get("group") == exp.Group(all=True):
        return False
    nodes += _repeated_subqueries(nodes, parts)
    measured = {id(call): _measured(call, scope) for call in calls}
    measures = [(r, order) for term, order in measured.values() for r in reductions_in(term)]
    groupings = [n for part in parts for n in own_nodes(part) if isinstance(n, GROUPINGS)]
    if bare := [node for node in groupings if not node.expressions]:
        raise unsupported(bare[0], advice="Name its keys.")
    tested = [[_key(each, items, scope)[1] for each in node.expressions] for node in groupings]

    keys = list(dict.fromkeys(key for each in sets for key in each))
    columns = dict(zip(keys, scope.rows.columns(keys), strict=True))
    names = {each: scope.catalog.fresh(each[0].function) for each in dict.fromkeys(measures)}
    results = []
    for chosen in sets:
        rows = scope.rows.copy()
        with at(calls[0] if calls else select):
            values = _aggregate(rows, [columns[key] for key in chosen], names)
        terms = [Column(columns[k]) if k in chosen else _null(scope.type_of(k)) for k in keys]
        terms += values
        terms += [_bits(n, each, keys, chosen) for n, each in zip(groupings, tested, strict=True)]
        hints = [*columns.values(), *names.values(), *["grouping"] * len(groupings)]
        results.append(Result(rows, list(map(Field, hints, terms))))
    result = results[0] if len(sets) == 1 else united(results)

    scope.rows.become(result.rows)
    made = iter(field.term for field in result.fields)
    of_key, of_measure = dict(zip(keys, made, strict=False)), dict(zip(names, made, strict=False))
    scope.computed.clear()
    scope.computed.update({id(node): of_key[key] for node, key in nodes})
    for call, (term, order) in measured.items():
        swaps: dict[Term, Term] = {each: of_measure[each, order] for each in reductions_in(term)}
        scope.computed[call] = substituted(term, swaps)
    scope.computed.update(zip(map(id, groupings), made, strict=True))
    scope.keys = _as_met(of_key)
    return sets == [[]]


def _own_calls(select: exp.Expr, parts: Sequence[exp.Expr], scope: Scope) -> list[exp.Expr]:
    """The aggregates of this SELECT's rows, also those that stand in its subqueries."""
    lifted = scope.catalog.lifted
    calls = [call for part in parts for call in aggregates_in(part) if id(call) not in lifted]
    for call in calls:
        with at(call):
            scope.lift_if_outer(call)
    nested = (node for part in parts for node in part.walk()) if lifted else ()
    return [*calls, *(node for node in nested if lifted.get(id(node)) is select)]


def _repeated_subqueries(keys: _KeyNodes, parts: Sequence[exp.Expr]) -> _KeyNodes:
    """A key that has a subquery is known by its text, since each binding makes new columns."""
    nested = {node: term for node, term in keys if has_subquery(node)}
    nodes = (node for part in parts for node in own_nodes(part)) if nested else ()
    return [(node, nested[node]) for node in nodes if node in nested]


def _as_met(keys: Mapping[Term, Term]) -> dict[Term, Term]:
    """The keys as an expression shows them once the keys inside them have been replaced."""
    keys = {key: value for key, value in keys.items() if not isinstance(key, Literal)}
    inner = {key: {k: v for k, v in keys.items() if k != key} for key in keys if key.args}
    return {substituted(key, others): keys[key] for key, others in inner.items()} | keys


def _measured(node: exp.Expr, scope: Scope) -> tuple[Term, Ordering]:
    with at(node):
        call = written(node)
        term = term_of(call, scope)
        is_ordered = any(each.function in ORDERED for each in reductions_in(term))
        return term, Ordering.written(call.order if is_ordered else [], scope.checked)


def _aggregate(rows: Rows, keys: Sequence[str], names: Mapping[_Measure, str]) -> list[Term]:
    """Aggregates that each want their own order of rows are computed apart, and joined."""
    orders = list(dict.fromkeys(order for _, order in names if order.terms)) or [Ordering()]
    lots = groupby(lambda each: each[1] if each[1].terms else orders[0], names)
    links = rows.prepare(term for each, order in names for term in (each, *order.terms))
    keys = list(dict.fromkeys(keys))
    parts = [rows, *(rows.copy() for _ in orders[1:])]
    for part, order in zip(parts, orders, strict=True):
        sort(part, order)
        measures: dict[str, Term] = {names[each]: each[0] for each in lots.get(order, ())}
        part.aggregate(keys, measures or ({} if keys else _any_measure(rows)))
    for part in parts[1:]:
        copies = {name: rows.catalog.fresh(name) for name in (*links, *keys)}
        other = part.flow.rename(copies)
        rows.flow = join_flows(rows.catalog, rows.flow, other, "inner", (), list(copies.items()))
    return [
        (col(name).fill_null(0) if rows.sparse and is_count(each) else col(name))._node
        for (each, _), name in names.items()
    ]


def _any_measure(rows: Rows) -> dict[str, Term]:
    return {rows.catalog.fresh("count"): Reduction("count", ())}


def _null(kind: pa.DataType) -> Term:
    return Literal(pa.scalar(None, kind))


def _bits(node: exp.Expr, tested: Sequence[Term], keys: list[Term], chosen: list[Term]) -> Term:
    if not set(tested) <= set(keys):
        raise mistake(node, "the arguments of GROUPING must be in GROUP BY.")
    return lit(sum((key not in chosen) << i for i, key in enumerate(reversed(tested))))._node


def _keys(
    clause: exp.Expr | None, items: Items, scope: Scope
) -> tuple[list[list[Term]], _KeyNodes]:
    """The keys of each grouping set, and the nodes that spell them."""
    if clause is None:
        return [[]], []
    require_only(clause, "expressions", "all", "rollup", "cube", "grouping_sets")
    if clause.args.get("all"):
        places = [i for i, (_, item) in enumerate(items, 1) if _is_row_wise(item)]
        sets: list[list[exp.Expr]] = [[exp.Literal.number(place) for place in places]]
    else:
        sets = grouping_sets(clause)
    found = {id(node): _key(node, items, scope) for each in sets for node in each}
    terms = [list(dict.fromkeys(found[id(node)][1] for node in each)) for each in sets]
    return terms, [(node, term) for node, term in found.values() if node is not None]


def _is_row_wise(item: exp.Expr | Term) -> bool:
    """Whether GROUP BY ALL takes it as a key. A constant would make no rows of an empty table."""
    if isinstance(item, Term):
        return True
    windowed = any(isinstance(node, exp.Window) for node in own_nodes(item))
    return bool(item.find(exp.Column)) and not aggregates_in(item) and not windowed


def _key(node: exp.Expr, items: Items, scope: Scope) -> tuple[exp.Expr | None, Term]:
    """A key may be a position or an alias. It is then that item of the select list."""
    item = item_at(node, [each for _, each in items]) or node
    if isinstance(node, exp.Column) and not node.table:
        with at(node):
            if not find(scope.fields, node.name):
                item = scope.aliases.get(node.name.casefold(), node)
    if isinstance(item, Term):
        return None, item
    if id(item) not in scope.computed:
        scope.computed[id(item)] = scope.checked(item)
    return item, scope.computed[id(item)]
