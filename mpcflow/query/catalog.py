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
        tables: Mapping[str, Callable[[], Relation]],
        params: Mapping[str, object],
    ) -> None:
        self._words = {each.name.casefold() for each in query.find_all(exp.Identifier)}
        self.tables, self.params = tables, params
        self.types: dict[str, pa.DataType] = {}
        self._reads_all: dict[int, bool] = {}
        self._uses: Counter[str] = Counter()

    def is_read(self, column: str, table: exp.Table) -> bool:
        """Whether the query may read this column. To carry the rest would slow planning."""
        select = table.parent_select
        if column.casefold() in self._words or select is None:
            return True
        if id(select) not in self._reads_all:
            starred = any(each.is_star for each in select.expressions)
            natural = any(join.method == "NATURAL" for join in select.find_all(exp.Join))
            self._reads_all[id(select)] = starred or natural
        return self._reads_all[id(select)]

    def fresh(self, name: str) -> str:
        """A name that no column has had, as like `name` as can be."""
        base = name.partition("#")[0]
        self._uses[base] += 1
        return base if self._uses[base] == 1 else f"{base}#{self._uses[base]}"

    def typed(self, term: Term) -> Typed:
        """The term with its types, or an error if they do not fit."""
        schema = pa.schema((name, self.types[name]) for name in columns_of(term))
        return bind(term, schema, "")
