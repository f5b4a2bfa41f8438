"""UNNEST, in FROM or in the list of a SELECT: a row for each item of a list."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp
from toolz import groupby

from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import is_nested_list
from mpcflow.expr.builder import Expr, col
from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.query.names import Field, column_names
from mpcflow.query.rows import Rows
from mpcflow.query.scope import Scope, own_nodes
from mpcflow.query.text import at, require_only

UNALIASED = "unnest", "range", "generate_series"


@dataclass(frozen=True)
class Unnest:
    """Lists in FROM, however the dialect spells them. `named` is the node that has the alias."""

    lists: Sequence[exp.Expr]
    named: exp.Expr
    default: str  # what the table and its columns are called without an alias
    places: str = ""  # the name of the column that numbers the items, if there is one
    first_place: int = 1
    places_lead: bool = False

    @classmethod
    def of(cls, table: exp.Expr) -> Unnest | None:
        """None if `table` is something else."""
        node = table.this if isinstance(table, exp.Lateral | exp.Table) else table
        named = table if table.args.get("alias") else node
        places = "ordinality" if table.args.get("ordinality") else ""
        if isinstance(node, exp.GenerateSeries):
            default = "range" if node.args.get("is_end_exclusive") else "generate_series"
            return cls([node], named, default, places)
        if isinstance(node, exp.Explode):
            require_only(node, "this")
            places = "pos" if isinstance(node, exp.Posexplode) else ""
            return cls([node.this], named, "unnest", places, 0, places_lead=True)
        if not isinstance(node, exp.Unnest):
            return None
        require_only(node, "expressions", "alias", "offset", "offset_base", "explode_array")
        if offset := node.args.get("offset"):
            places = offset.name if isinstance(offset, exp.Expr) else "ordinality"
        first = 0 if node.args.get("offset_base") == 0 else 1
        return cls(node.expressions, named, "unnest", places, first)

    @property
    def table(self) -> str:
        return self.named.alias or self.default

    @property
    def reads_columns(self) -> bool:
        return any(each.find(exp.Column) for each in self.lists)

    def names(self) -> list[str]:
        """The table's alias also names its column, except in Spark's LATERAL VIEW."""
        own = "col" if self.named.args.get("view") else self.table
        items, places = [own] * len(self.lists), [self.places] * bool(self.places)
        return column_names(
            [*places, *items] if self.places_lead else [*items, *places], self.named
        )

    def explode(self, scope: Scope, *, keeps_empty: bool = False) -> list[Field]:
        """Give the scope's rows a row for each item, and so these new fields."""
        lists = [_list(each, scope) for each in self.lists]
        items, place = _exploded(scope.rows, lists, bool(self.places), keeps_empty)
        places = [(Expr(place) + self.first_place)._node] if place else []
        names = self.names()
        terms = [*places, *items] if self.places_lead else [*items, *places]
        columns = scope.rows.columns(terms, names)
        return [Field(n, Column(c), self.table) for n, c in zip(names, columns, strict=True)]


def unnest_items(items: Sequence[exp.Expr], scope: Scope) -> bool:
    """Explode by the UNNESTs of a select list, those of one depth side by side. False if none."""
    found = [node for item in items for node in own_nodes(item) if isinstance(node, exp.Explode)]
    for _, level in sorted(groupby(_depth, found).items()):
        for node in level:
            require_only(node, "this")
            if isinstance(node, exp.Posexplode):
                with at(node):
                    raise MpcflowError("posexplode gives two columns. Put it in a LATERAL VIEW.")
        lists = {id(node): _list(node.this, scope) for node in level}
        unique = list(dict.fromkeys(lists.values()))
        keeps_empty = any(isinstance(node, exp.ExplodeOuter) for node in level)
        made = dict(zip(unique, _exploded(scope.rows, unique, False, keeps_empty)[0], strict=True))
        scope.computed.update({node: made[term] for node, term in lists.items()})
    return bool(found)


def _depth(node: exp.Expr) -> int:
    inner = (each for each in own_nodes(node.this) if isinstance(each, exp.Explode))
    return 1 + max(map(_depth, inner), default=0)


def _list(node: exp.Expr, scope: Scope) -> Term:
    term = scope.checked(node)
    if not (is_nested_list(kind := scope.type_of(term)) or kind == pa.null()):
        with at(node):
            raise MpcflowError(
                f"UNNEST needs a list, not {kind}. For a struct's fields, write s.*."
            )
    return term


def _exploded(
    rows: Rows, lists: Sequence[Term], numbered: bool, keeps_empty: bool
) -> tuple[list[Term], Term | None]:
    """The terms for each list's item, and, if `numbered`, for their place from 0."""
    zipped = len(lists) > 1 or numbered or keeps_empty
    (source,) = rows.columns(
        [Call("zip_lists", tuple(lists), (keeps_empty,)) if zipped else lists[0]]
    )
    name = rows.catalog.fresh("unnest")
    rows.flow = rows.flow.with_columns(**{name: col(source)}).explode(name)
    if not zipped:
        return [Column(name)], None
    place, *items = (col(name).struct.field(str(i))._node for i in range(len(lists) + 1))
    return items, place if numbered else None
