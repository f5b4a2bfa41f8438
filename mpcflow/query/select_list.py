"""The list of a SELECT: its stars spelled out, and a name for each item."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.builder import Expr
from mpcflow.expr.nodes import Term
from mpcflow.query.names import Field, find, of_table, unknown
from mpcflow.query.scope import Scope, own_nodes
from mpcflow.query.text import at, require_only, spelled, unsupported

# A name, and an expression or a column that a star gave.
Items = Sequence[tuple[str, "exp.Expr | Term"]]


def select_list(select: exp.Select, scope: Scope) -> Items:
    items: list[tuple[str, exp.Expr | Term]] = []
    for node in select.expressions:
        with at(node):
            items += _items(node, scope)
    if not items:
        raise MpcflowError("SELECT needs at least one column.")
    return items


def _items(node: exp.Expr, scope: Scope) -> Items:
    if several := next((n for n in own_nodes(node) if isinstance(n, exp.Columns)), None):
        return [
            (node.alias or field.name, _for_column(node.unalias(), several, field))
            for field in _columns(several, scope)
        ]
    if isinstance(node, exp.Alias):
        return [(node.alias, node.this)]
    if isinstance(node, exp.Star | exp.Column) and node.is_star:
        return _star(node, scope)
    return [(_title(node, scope), node)]


def _star(node: exp.Expr, scope: Scope) -> Items:
    star = node.this if isinstance(node, exp.Column) else node
    require_only(star, "except_", "replace", "rename")
    fields = _kept(node, scope)
    replaced, renamed = (star.args.get(key) or [] for key in ("replace", "rename"))
    values = {field: each.this for each in replaced for field in _meant(fields, each.alias)}
    names = {f: each.alias for each in renamed for f in _meant(fields, each.this.name, each.this)}
    return [(names.get(f, f.name), values.get(f, f.term)) for f in fields]


def _kept(node: exp.Expr, scope: Scope) -> list[Field]:
    """The fields of `*`, `table.*` or `struct.*`, but for those that EXCLUDE names."""
    star, table = node.this if isinstance(node, exp.Column) else node, node.text("table")
    fields = of_table(scope.fields, table)
    if table and not fields:
        struct = find(scope.fields, table, node.text("db"))
        if struct is None or not pa.types.is_struct(kind := scope.type_of(struct.term)):
            raise unknown("table", table, (field.table for field in scope.fields if field.table))
        fields = [Field(name, Expr(struct.term).struct.field(name)._node) for name in kind.names]
    gone = {f for each in star.args.get("except_") or [] for f in _meant(fields, each.name, each)}
    return [field for field in fields if field not in gone]


def _meant(fields: Sequence[Field], name: str, node: exp.Expr | None = None) -> list[Field]:
    if node and (table := node.text("table")):  # a column that USING merged has none
        fields = [*of_table(fields, table), *(each for each in fields if each.table is None)]
    if not (found := [each for each in fields if each.name.casefold() == name.casefold()]):
        raise unknown("column", name, (field.name for field in fields))
    return found


def _columns(node: exp.Columns, scope: Scope) -> list[Field]:
    """The fields that COLUMNS(*) or COLUMNS('pattern') picks."""
    require_only(node, "this")
    if node.this.is_star:
        require_only(node.this.find(exp.Star), "except_")
        return _kept(node.this, scope)
    if not node.this.is_string:
        raise unsupported(node, advice="Give COLUMNS a star or a pattern.")
    try:
        found = [each for each in of_table(scope.fields, "") if re.search(node.name, each.name)]
    except re.error as error:
        raise MpcflowError(f"{node.name!r} is no pattern: {error}.") from None
    if not found:
        raise MpcflowError(f"no column's name matches {node.name!r}.")
    return found


def _for_column(item: exp.Expr, several: exp.Columns, field: Field) -> exp.Expr:
    column = exp.column(field.name, field.table, quoted=True)
    return item.transform(lambda node: column.copy() if node == several else node)


def _title(node: exp.Expr, scope: Scope) -> str:
    """What DuckDB calls a result that has no alias, or nearly so."""
    if isinstance(node.unnest(), exp.Column):
        name = node.unnest().name
        stored = [each.name for each in scope.fields if each.name.casefold() == name.casefold()]
        return name if name in stored or not stored else stored[0]
    text = spelled(node).replace("count(*)", "count_star()")
    return f"({text})" if isinstance(node, exp.Binary) else text
