"""UNION, INTERSECT and EXCEPT."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

import pyarrow as pa
from sqlglot import exp

from mpcflow.base.coercion import arithmetic_type, lossless_type
from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import is_text, plain
from mpcflow.expr.builder import Expr, lit
from mpcflow.expr.nodes import Column, Term
from mpcflow.logical.verbs.computed import selected
from mpcflow.query.keys import join_flows
from mpcflow.query.names import Field, find
from mpcflow.query.ordering import Ordering, numbers
from mpcflow.query.rows import Rows, on_one_domain
from mpcflow.query.scope import Result, Scope
from mpcflow.query.text import at, require_only, spelled

MODIFIERS = ("with_", "order", "limit", "offset")


def bind_set(node: exp.SetOperation, scope: Scope) -> Result:
    require_only(node, "this", "expression", "distinct", "by_name", *MODIFIERS)
    results = [scope.query(each, scope) for each in operands(node)]
    with at(node.expression):
        if node.args.get("by_name"):
            results = _by_name(results)
        if not isinstance(node, exp.Union):
            how = "semi" if isinstance(node, exp.Intersect) else "anti"
            return _matched(results, how, bool(node.args.get("distinct")))
        result = united(results)
        if node.args.get("distinct"):
            result.rows.flow = result.rows.flow.distinct()
        return result


def operands(node: exp.SetOperation) -> list[exp.Expr]:
    """The queries that `node` combines. A chain of like unions is one."""

    def is_like(other: exp.Expr) -> bool:
        plain_union = isinstance(other, exp.Union) and not any(map(other.args.get, MODIFIERS))
        dropped_anyway = node.args.get("distinct") or not other.args.get("distinct")
        by_name = [bool(each.args.get("by_name")) for each in (node, other)]
        return plain_union and dropped_anyway and by_name[0] == by_name[1]

    found, first = [node.expression], node.this
    while isinstance(node, exp.Union) and is_like(first):
        found.append(first.expression)
        first = first.this
    return [first, *reversed(found)]


def _by_name(results: Sequence[Result]) -> list[Result]:
    names: dict[str, str] = {}
    for field in (field for result in results for field in result.fields):
        names.setdefault(field.name.casefold(), field.name)
    null = lit(None)._node
    return [
        Result(each.rows, [find(each.fields, name) or Field(name, null) for name in names.values()])
        for each in results
    ]


def united(results: Sequence[Result]) -> Result:
    """All the rows of the results, whose columns match by position."""
    (rows, *others), fields = _aligned(results)
    rows.flow = rows.flow.union(*(other.flow for other in others))
    return Result(rows, fields)


def _aligned(results: Sequence[Result]) -> tuple[list[Rows], list[Field]]:
    """The results' rows, all with the same columns of the same types."""
    first, catalog = results[0], results[0].rows.catalog
    if odd := [len(each.fields) for each in results if len(each.fields) != len(first.fields)]:
        raise MpcflowError(f"one side has {len(first.fields)} columns, and another has {odd[0]}.")
    stored = [result.stored() for result in results]
    domain = {name: catalog.fresh(name) for name in on_one_domain([rows for rows, _ in stored])}
    names = [catalog.fresh(field.name) for field in first.fields]
    kinds = [
        common_type(field.name, [rows.flow.schema.field(each[i]).type for rows, each in stored])
        for i, field in enumerate(first.fields)
    ]
    for rows, columns in stored:
        terms = {
            n: as_type(rows, c, kind) for n, c, kind in zip(names, columns, kinds, strict=True)
        }
        terms |= {new: Column(rows.domain[name]) for name, new in domain.items()}
        rows.flow, rows.domain = selected(rows.flow, terms, "union"), domain
    fields = [Field(f.name, Column(name)) for f, name in zip(first.fields, names, strict=True)]
    return [rows for rows, _ in stored], fields


def as_type(rows: Rows, column: str, kind: pa.DataType) -> Term:
    """A column of `rows`, cast if it has another type."""
    same = rows.flow.schema.field(column).type == kind
    return Column(column) if same else Expr(Column(column)).cast(kind)._node


def common_type(name: str, kinds: Sequence[pa.DataType]) -> pa.DataType:
    """The type of a column that has values of all these."""

    def both(a: pa.DataType, b: pa.DataType) -> pa.DataType:
        kind = lossless_type(a, b) or arithmetic_type(plain(a), plain(b))
        if kind is None and not any(is_text(plain(each)) for each in (a, b)):
            raise MpcflowError(f"column {name!r} is both {a} and {b}. Cast one of them.")
        return kind or pa.string()

    return reduce(both, dict.fromkeys(kinds))


def _matched(results: Sequence[Result], how: str, distinct: bool) -> Result:
    """With ALL, the n-th copy of a row matches only the n-th copy on the other side."""
    (left, right), fields = _aligned(results)
    keys = list(left.flow.schema.names)
    if distinct:
        left.flow, sides = left.flow.distinct(), [keys, keys]
    else:
        terms = [field.term for field in fields]
        sides = [[*keys, *r.columns([numbers(r, Ordering(), terms)._node])] for r in (left, right)]
    same = list(zip(sides[0], right.keep(sides[1], sides[1]), strict=True))
    left.flow = join_flows(left.catalog, left.flow, right.flow, how, (), same)
    return Result(left, fields)


def name_positions(node: exp.Expr, fields: Sequence[Field]) -> None:
    """The ORDER BY of a set operation may name a column as any of its SELECTs does."""
    known = {field.name.casefold() for field in fields}
    for key in node.args["order"].expressions if node.args.get("order") else ():
        if isinstance(key.this, exp.Literal) or spelled(key.this).casefold() in known:
            continue
        for select in _selects(node):
            for place, item in enumerate(select.expressions, 1):
                if key.this in (item.unalias(), exp.column(item.alias_or_name)):
                    key.set("this", exp.Literal.number(place))


def _selects(root: exp.Expr) -> Iterator[exp.Select]:
    """The operands whose items are, by position, the columns of `root`."""
    stack = [root]
    while stack:
        node = stack.pop().unnest()
        if isinstance(node, exp.SetOperation) and not node.args.get("by_name"):
            stack += [node.expression, node.this]
        elif isinstance(node, exp.Select) and not node.is_star and not node.find(exp.Columns):
            yield node
