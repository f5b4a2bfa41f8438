"""GROUP BY, with grouping sets, and the aggregates of a SELECT."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, product

import pyarrow as pa
from sqlglot import exp
from toolz import groupby

from mpcflow.base.errors import MpcflowError
from mpcflow.base.limits import MAX_GROUPING_SETS
from mpcflow.expr.builder import col, lit
from mpcflow.expr.nodes import Column, Literal, Term
from mpcflow.expr.reductions import Reduction
from mpcflow.expr.terms import columns_of, substituted
from mpcflow.query.functions import is_aggregate, written
from mpcflow.query.keys import join_flows
from mpcflow.query.names import Field, find
from mpcflow.query.ordering import Ordering, sort
from mpcflow.query.reductions import ORDERED, is_count, reduction_of
from mpcflow.query.rows import Rows
from mpcflow.query.scope import Result, Scope, own_nodes
from mpcflow.query.sets import united
from mpcflow.query.text import at, require_only, unsupported

# The select list: a name, and an expression or a column that a star gave.
Items = Sequence[tuple[str, "exp.Expr | Term"]]
_Sets = list[list[exp.Expr]]
_Measure = tuple[Reduction, Ordering]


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
        elif not isinstance(node, exp.Query):
            stack.extend(node.iter_expressions(reverse=True))
    return found


def group(select: exp.Expr, items: Items, parts: Sequence[exp.Expr], scope: Scope) -> bool:
    """Aggregate the scope's rows, if the query does. Gives whether that leaves exactly one."""
    calls = [call for part in parts for call in aggregates_in(part)]
    if not (calls or select.args.get("group") or select.args.get("having")):
        return False
    sets, nodes = _keys(select.args.get("group"), items, scope)
    measures = {id(call): _measure(call, scope) for call in calls}
    groupings = [n for part in parts for n in own_nodes(part) if isinstance(n, exp.Grouping)]
    tested = [[_key(each, items, scope)[1] for each in node.expressions] for node in groupings]

    keys = list(dict.fromkeys(key for each in sets for key in each))
    columns = dict(zip(keys, scope.rows.columns(keys), strict=True))
    names = {each: scope.catalog.fresh(each[0].function) for each in measures.values()}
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
    scope.computed.update({node: of_key[key] for node, key in nodes.items()})
    scope.computed.update({node: of_measure[each] for node, each in measures.items()})
    scope.computed.update(zip(map(id, groupings), made, strict=True))
    scope.keys = _as_met(of_key)
    return sets == [[]]


def _as_met(keys: Mapping[Term, Term]) -> dict[Term, Term]:
    """The keys as an expression shows them once the keys inside them have been replaced."""
    keys = {key: value for key, value in keys.items() if not isinstance(key, Literal)}
    inner = {key: {k: v for k, v in keys.items() if k != key} for key in keys}
    return {substituted(key, inner[key]): value for key, value in keys.items()} | keys


def _measure(node: exp.Expr, scope: Scope) -> _Measure:
    with at(node):
        call = written(node)
        reduction = reduction_of(call, scope)
        read = columns_of(reduction)
        if read and not read & scope.rows.names:
            raise unsupported(node, "An aggregate of an outer query's columns alone")
        keys = call.order if reduction.function in ORDERED else []
        return reduction, Ordering.written(keys, scope.checked)


def _aggregate(rows: Rows, keys: Sequence[str], names: Mapping[_Measure, str]) -> list[Term]:
    """Aggregates that each want their own order of rows are computed apart, and joined."""
    orders = list(dict.fromkeys(order for _, order in names if order.terms)) or [Ordering()]
    lots = groupby(lambda each: each[1] if each[1].terms else orders[0], names)
    if len(orders) > 1:
        rows.local(term for each, order in names for term in (each, *order.terms))
        keys = list(dict.fromkeys(keys))
        links = rows.links()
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
        with at(node):
            raise MpcflowError("the arguments of GROUPING must be in GROUP BY.")
    return lit(sum((key not in chosen) << i for i, key in enumerate(reversed(tested))))._node


def _keys(
    clause: exp.Expr | None, items: Items, scope: Scope
) -> tuple[list[list[Term]], dict[int, Term]]:
    """The keys of each grouping set, and the key that each of their nodes stands for."""
    if clause is None:
        return [[]], {}
    require_only(clause, "expressions", "all", "rollup", "cube", "grouping_sets")
    if clause.args.get("all"):
        places = [i for i, (_, item) in enumerate(items, 1) if _is_row_wise(item)]
        sets: _Sets = [[exp.Literal.number(place) for place in places]]
    else:
        sets = _grouping_sets(clause)
    found = {id(node): _key(node, items, scope) for each in sets for node in each}
    terms = [list(dict.fromkeys(found[id(node)][1] for node in each)) for each in sets]
    return terms, {id(node): term for node, term in found.values() if node is not None}


def _is_row_wise(item: exp.Expr | Term) -> bool:
    if isinstance(item, Term):
        return True
    return not aggregates_in(item) and not any(isinstance(n, exp.Window) for n in own_nodes(item))


def _key(node: exp.Expr, items: Items, scope: Scope) -> tuple[exp.Expr | None, Term]:
    """A key may be a position or an alias. It is then that item of the select list."""
    item: exp.Expr | Term = node
    if isinstance(node, exp.Literal) and node.is_int:
        if not 1 <= int(node.name) <= len(items):
            with at(node):
                raise MpcflowError(f"there is no column {node.name}: the query has {len(items)}.")
        item = items[int(node.name) - 1][1]
    elif isinstance(node, exp.Column) and not node.table:
        with at(node):
            if not find(scope.fields, node.name):
                item = scope.aliases.get(node.name.casefold(), node)
    if isinstance(item, Term):
        return None, item
    if id(item) not in scope.computed:
        scope.computed[id(item)] = scope.checked(item)
    return None if item is node else item, scope.computed[id(item)]


def _grouping_sets(clause: exp.Expr) -> _Sets:
    parts = list(clause.expressions)
    for key in ("rollup", "cube", "grouping_sets"):
        for each in clause.args.get(key) or []:
            # `GROUP BY a, b WITH ROLLUP` leaves the keys outside it.
            parts = [*parts, each] if each.expressions else [type(each)(expressions=parts)]
    choices = list(map(_sets_of, parts))
    _require_few(clause, math.prod(map(len, choices)))
    return [[node for part in each for node in part] for each in product(*choices)]


def _sets_of(node: exp.Expr) -> _Sets:
    if isinstance(node, exp.GroupingSets):
        return [each for part in node.expressions for each in _sets_of(part)]
    if not isinstance(node, exp.Rollup | exp.Cube):
        return [node.expressions if isinstance(node, exp.Tuple) else [node]]
    units, sizes = [_sets_of(each)[0] for each in node.expressions], len(node.expressions)
    if isinstance(node, exp.Rollup):
        chosen: list[Sequence[list[exp.Expr]]] = [units[:n] for n in range(sizes, -1, -1)]
    else:
        _require_few(node, 2**sizes)
        chosen = [each for n in range(sizes, -1, -1) for each in combinations(units, n)]
    return [[key for unit in each for key in unit] for each in chosen]


def _require_few(node: exp.Expr, sets: int) -> None:
    if sets > MAX_GROUPING_SETS:
        with at(node):
            raise MpcflowError(
                f"this makes {sets:,} grouping sets, and the limit is {MAX_GROUPING_SETS}. "
                "List those that you need in GROUPING SETS."
            )
