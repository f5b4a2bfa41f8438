"""A scope: the names that one SELECT can see, and its expressions as terms."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import pyarrow as pa
from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import is_number, plain
from mpcflow.expr.builder import Expr, lit
from mpcflow.expr.nodes import Literal, Term
from mpcflow.expr.terms import columns_of, substituted
from mpcflow.query.aggregates import calls
from mpcflow.query.catalog import Catalog
from mpcflow.query.names import Field, find, of_table, unknown
from mpcflow.query.rows import Rows
from mpcflow.query.scalars import table as scalars
from mpcflow.query.scalars.values import Value
from mpcflow.query.text import at, mistake, spelled, unsupported

QUERIES = exp.Query, exp.Values


class Lifted(Exception):
    """A subquery has an aggregate of the rows of `select`, which so has to be bound anew."""

    def __init__(self, select: exp.Expr) -> None:
        self.select = select


@dataclass
class Result:
    """A bound query. Its fields' terms are not yet computed, and may read outer columns."""

    rows: Rows
    fields: Sequence[Field]
    single: bool = False  # it has exactly one row for each outer row

    def stored(self) -> tuple[Rows, list[str]]:
        """A copy of the rows in which the fields are columns, and those columns."""
        rows, names = self.rows.copy(), [field.name for field in self.fields]
        return rows, rows.columns((field.term for field in self.fields), names)


@dataclass
class Scope:
    """`rows` are those that an expression is computed on, and that its subqueries are joined to.

    The binder hands in `query` and `subquery`, since both bind whole queries in turn.
    """

    catalog: Catalog
    query: Callable[[exp.Expr, Scope], Result]
    subquery: Callable[[exp.Expr, Scope], Term | None]
    parent: Scope | None = None
    ctes: Mapping[str, Callable[[], Result]] = field(default_factory=dict)
    fields: Sequence[Field] = ()
    visible: Sequence[Rows] = ()  # the rows that the fields lie in
    select: exp.Expr | None = None  # whose clauses after FROM are being bound
    aliases: Mapping[str, exp.Expr] = field(default_factory=dict)
    # Aggregates, keys and windows that are computed already: by their node, and by their term.
    computed: dict[int, Term] = field(default_factory=dict)
    keys: Mapping[Term, Term] = field(default_factory=dict)

    @property
    def rows(self) -> Rows:
        (rows,) = self.visible
        return rows

    @property
    def all_rows(self) -> list[Rows]:
        """The rows that a query inside this scope may read."""
        return [rows for scope in self._outwards() for rows in scope.visible]

    def inner(self, fields: Sequence[Field] = (), *visible: Rows) -> Scope:
        """A scope inside this one."""
        return Scope(self.catalog, self.query, self.subquery, self, self.ctes, fields, visible)

    def naming(self, name: str, query: Callable[[], Result]) -> Scope:
        """This scope, with one more named query."""
        return replace(self, ctes={**self.ctes, name.casefold(): query})

    def value(self, term: Term) -> Value:
        """The term as the functions of `scalars` take it."""
        return Value(term, lambda each: self.type_of(each._node))

    def type_of(self, term: Term) -> pa.DataType:
        return self.catalog.typed(term).type

    def term(self, node: exp.Expr) -> Term:
        """The value of an expression."""
        if id(node) in self.computed:
            return self.computed[id(node)]
        with at(node):
            term = self._translated(node)
        return substituted(term, self.keys) if self.keys else term

    def checked(self, node: exp.Expr) -> Term:
        """`term`, with any mistake of types raised here, where its place is known."""
        term = self.term(node)
        with at(node):
            self.type_of(term)
            if len(self.visible) == 1:
                self.rows.foreign([term])
        return term

    def condition(self, node: exp.Expr) -> Term:
        """An expression that picks rows. A number is true unless it is 0."""
        term = self.checked(node)
        kind = plain(self.type_of(term))
        if not (is_number(kind) or kind in (pa.bool_(), pa.null())):
            raise mistake(node, f"expected a condition (true or false), but this is {kind}.")
        return (Expr(term) != 0)._node if is_number(kind) else term

    def constant(self, node: exp.Expr) -> Any:
        """The Python value of an expression that reads no row."""
        term = self.term(node)
        if not isinstance(term, Literal):
            raise unsupported(node, "An expression that is not a constant, in this place,")
        return term.scalar.as_py()

    def whole_number(self, node: exp.Expr) -> int:
        """A constant that counts rows. A parameter from the command line is text."""
        value = self.constant(node)
        if not str(value).removeprefix("-").isdecimal():
            raise mistake(node, f"expected a whole number, not {value!r}.")
        return int(value)

    def percentage(self, node: exp.Expr) -> float:
        """A constant from 0 to 100."""
        value = self.constant(node)
        if not isinstance(value, int | float | Decimal) or not 0 <= value <= 100:
            raise mistake(node, f"expected a percentage from 0 to 100, not {value}.")
        return float(value)

    def has_subquery(self, root: exp.Expr) -> bool:
        """Whether `root` has one, or an alias that may stand for one."""
        if has_subquery(root):
            return True
        aliased = any(
            not n.table and n.name.casefold() in self.aliases for n in root.find_all(exp.Column)
        )
        return aliased and any(map(has_subquery, self.aliases.values()))

    def lift_if_outer(self, call: exp.Expr) -> None:
        """An aggregate belongs to the innermost query that has one of its columns."""
        columns = [node for node in own_nodes(call) if isinstance(node, exp.Column)]
        names = [(name, table) for node in columns for table, name, _ in _readings(node)]
        owners = (s for s in self._outwards() if any(find(s.fields, *each) for each in names))
        owner = next(owners, self)
        if owner is not self and owner.select and id(call) not in self.catalog.lifted:
            self.catalog.lifted[id(call)] = owner.select
            raise Lifted(owner.select)

    def _translated(self, node: exp.Expr) -> Term:
        if isinstance(node, exp.Alias):
            return self.term(node.this)
        if isinstance(node, exp.Column) and not node.is_star:
            return self._column(node)
        if isinstance(node, exp.Placeholder | exp.Parameter):
            if node.name not in self.catalog.params:
                raise unknown("value for the parameter", node.name, self.catalog.params)
            return lit(self.catalog.params[node.name])._node
        if (term := self.subquery(node, self)) is not None:
            return term
        if isinstance(node, (exp.Window, exp.Explode, *calls.GROUPINGS)) or calls.is_aggregate(
            node
        ):
            return self._computed_outside(node)
        value = scalars.translate(
            node, lambda each: Expr(self.term(each)), lambda each: self.type_of(each._node)
        )
        if value is not None:
            return value._node
        if isinstance(node, exp.Anonymous):
            raise unknown("function", node.name, [*scalars.NAMES, *calls.NAMES])
        raise unsupported(node)

    def _computed_outside(self, node: exp.Expr) -> Term:
        for scope in self._outwards():
            if id(node) in scope.computed:
                return scope.computed[id(node)]
        if calls.is_aggregate(node):
            self.lift_if_outer(node)
        raise MpcflowError(
            f"{spelled(node)} is not allowed here. Compute it in a subquery, or test an "
            "aggregate in HAVING and a window in QUALIFY."
        )

    def _column(self, node: exp.Column) -> Term:
        if node.args.get("join_mark"):
            raise unsupported(node, "The mark (+)", "Write LEFT JOIN.")
        for scope in self._outwards():
            for table, name, path in _readings(node):
                if (term := scope._named(table, name)) is not None:
                    if path and not pa.types.is_struct(self.type_of(term)):
                        continue
                    for step in path:
                        term = self._member(term, step)
                    return scope.keys.get(term, term)
        fields = [field for scope in self._outwards() for field in scope.fields]
        table = node.table
        if table and not of_table(fields, table):
            raise unknown("table", table, (field.table for field in fields if field.table))
        names = [field.name for field in of_table(fields, table)]
        raise unknown("column", node.name, names if table else [*names, *self.aliases])

    def _named(self, table: str, name: str) -> Term | None:
        """A column, or else an alias, which also stands in for a column that is not grouped."""
        found = find(self.fields, name, table)
        if table or name.casefold() not in self.aliases or (found and self._is_at_hand(found)):
            return None if found is None else found.term
        others = {key: node for key, node in self.aliases.items() if key != name.casefold()}
        node = self.aliases[name.casefold()]
        if id(node) not in self.computed:
            term = replace(self, aliases=others).term(node)
            self.computed[id(node)] = term
        return self.computed[id(node)]

    def _is_at_hand(self, found: Field) -> bool:
        needed = columns_of(self.keys.get(found.term, found.term))
        return len(self.visible) != 1 or needed <= self.rows.names

    def _member(self, struct: Term, name: str) -> Term:
        names = self.type_of(struct).names
        member = find([Field(each, struct) for each in names], name)
        if member is None:
            raise unknown("field", name, names)
        return Expr(struct).struct.field(member.name)._node

    def _outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


def _readings(node: exp.Column) -> list[tuple[str, str, list[str]]]:
    """`table.column` or `column`, then any fields of a struct. A schema's name may lead."""
    parts = [part.name for part in node.parts]
    qualified = [(parts[i], parts[i + 1], parts[i + 2 :]) for i in range(len(parts) - 1)]
    return [*qualified, ("", parts[0], parts[1:])]


def own_nodes(root: exp.Expr) -> Iterator[exp.Expr]:
    """`root` and the nodes in it that are not in a subquery, outermost first."""
    return root.dfs(prune=lambda node: isinstance(node, QUERIES))


def conditions_in(node: exp.Expr | None) -> list[exp.Expr]:
    """The parts of a condition that AND joins."""
    found, stack = [], [node] if node else []
    while stack:
        part = stack.pop()
        if isinstance(part, exp.And):
            stack += [part.right, part.left]
        elif isinstance(part, exp.Paren | exp.Where | exp.Having | exp.Qualify):
            stack.append(part.this)
        else:
            found.append(part)
    return found


def has_subquery(node: exp.Expr) -> bool:
    """Whether its value takes more steps on the rows, as that of random() does too."""
    return node.find(*QUERIES, exp.Rand) is not None
