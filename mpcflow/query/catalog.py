"""What one query may read, and the columns that binding it makes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping

import pyarrow as pa
from sqlglot import exp

from mpcflow.expr.binding import Typed, bind
from mpcflow.expr.nodes import Term
from mpcflow.expr.terms import columns_of
from mpcflow.logical.verbs.relation import Relation


class Catalog:
    """Every column of a query gets a name of its own, so that no join or subquery renames one.

    A table is opened when it is first read.
    """

    def __init__(
        self,
        query: exp.Expr,
        dialect: str,
        tables: Mapping[str, Callable[[], Relation]],
        params: Mapping[str, object],
    ) -> None:
        self.dialect, self.tables, self.params = dialect, tables, params
        self.types: dict[str, pa.DataType] = {}
        # Aggregates that stand in a subquery of the SELECT whose rows they read: that, by their id.
        self.lifted: dict[int, exp.Expr] = {}
        self._words = {each.name.casefold() for each in query.find_all(exp.Identifier)}
        self._reads_all: dict[int, bool] = {}
        self._uses: Counter[str] = Counter()

    def is_named(self, name: str) -> bool:
        """Whether the query has this name anywhere."""
        return name.casefold() in self._words

    def reads_all(self, table: exp.Table) -> bool:
        """Whether the query may read columns that it does not name. Others would slow planning."""
        select = table.parent_select
        if select is None:
            return True
        if id(select) not in self._reads_all:
            self._reads_all[id(select)] = any(_implies_columns(n, select) for n in select.walk())
        return self._reads_all[id(select)]

    def fresh(self, name: str) -> str:
        """A name that no column has had, as like `name` as can be."""
        base = name.partition("#")[0]
        self._uses[base] += 1
        return base if self._uses[base] == 1 else f"{base}#{self._uses[base]}"

    def typed(self, term: Term) -> Typed:
        """The term with its types, or an error if they do not fit."""
        schema = pa.schema((name, self.types[name]) for name in columns_of(term))
        return bind(term, schema, "select")


def _implies_columns(node: exp.Expr, select: exp.Select) -> bool:
    if isinstance(node, exp.Star):
        return node.parent is select or isinstance(node.parent, exp.Column)
    if isinstance(node, exp.Subquery):  # joins in brackets, under one name
        return bool(node.alias) and not isinstance(node.unnest(), exp.Select | exp.SetOperation)
    return isinstance(node, exp.Columns | exp.Pivot) or node.args.get("method") == "NATURAL"
