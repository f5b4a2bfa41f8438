"""The rows of a query that may be correlated: it reads columns of the queries around it.

Such a query is computed once, for all the outer rows. For as long as it can, a condition on outer
columns is left *pending*, to become a join's. Otherwise the rows are paired with their *domain*,
the distinct values of those columns, and every later step is done for each value apart (Neumann
and Kemper, "Unnesting Arbitrary Queries").
"""

from __future__ import annotations

import copy
import zlib
from collections.abc import Iterable, Mapping, Sequence

from toolz import groupby

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.nodes import Call, Column, Keyword, Term
from mpcflow.expr.terms import columns_of, conjunction, renamed
from mpcflow.logical import nodes
from mpcflow.logical.verbs.building import apply
from mpcflow.logical.verbs.computed import aggregated, selected, with_terms
from mpcflow.logical.verbs.relation import Relation
from mpcflow.query.catalog import Catalog
from mpcflow.query.keys import equality, join_flows


class Rows:
    """A flow under construction. `outer` are the rows whose columns it may read, nearest first."""

    def __init__(self, catalog: Catalog, flow: Relation, outer: Sequence[Rows]) -> None:
        self.catalog, self.outer, self.flow = catalog, tuple(outer), flow
        self.pending: tuple[Term, ...] = ()
        self.domain: Mapping[str, str] = {}  # outer columns, and their copies here
        # An aggregate without keys has a row for every outer row. Those of nulls are left out.
        self.sparse = False

    @property
    def flow(self) -> Relation:
        return self._flow

    @flow.setter
    def flow(self, flow: Relation) -> None:
        self._flow, self.names = flow, frozenset(flow.schema.names)
        self.catalog.types.update(zip(flow.schema.names, flow.schema.types, strict=True))

    @property
    def is_correlated(self) -> bool:
        return bool(self.pending or self.domain)

    @property
    def outer_columns(self) -> list[str]:
        """The outer columns that the rows depend on."""
        return sorted({*self.domain, *self.foreign(self.pending)})

    def copy(self) -> Rows:
        return copy.copy(self)

    def become(self, other: Rows) -> None:
        """Take over the other's state. Scopes and subqueries hold on to this object."""
        vars(self).update(vars(other), outer=self.outer)

    def foreign(self, terms: Iterable[Term]) -> list[str]:
        """The outer columns that the terms read."""
        names = sorted({name for term in terms for name in columns_of(term)} - self.names)
        for name in names:
            self._owner(name)
        return names

    def _owner(self, name: str) -> Rows:
        for rows in self.outer:
            if name in rows.names:
                return rows
        raise MpcflowError(
            f"column {name.partition('#')[0]} must be in GROUP BY, or inside an aggregate such "
            "as any_value()."
        )

    def local(self, terms: Iterable[Term]) -> list[Term]:
        """The terms in this flow's own columns, to which any that are missing are added."""
        terms = list(terms)
        self.complete()
        if wanted := set(self.foreign(terms)) - self.domain.keys():
            self.settle(wanted)
        return [renamed(term, self.domain) for term in terms]

    def columns(self, terms: Iterable[Term], names: Sequence[str] = ()) -> list[str]:
        """Columns that hold the terms. New ones are called after `names`, or after their terms."""
        terms = self.local(terms)
        hints = dict(zip(terms, names or map(str, terms), strict=True))
        new = {t: self.catalog.fresh(hints[t]) for t in hints if not isinstance(t, Column)}
        if new:
            self.flow = with_terms(self.flow, {name: term for term, name in new.items()}, "select")
        return [term.name if isinstance(term, Column) else new[term] for term in terms]

    def filter(self, terms: Sequence[Term]) -> None:
        """Keep the rows for which all the terms are true."""
        if terms:
            self.complete()
        later = [term for term in terms if not set(self.foreign([term])) <= self.domain.keys()]
        self.pending += tuple(later)
        if now := self.local(term for term in terms if term not in later) if terms else ():
            self.flow = apply(nodes.Filter, self.flow, condition=conjunction(now))

    def settle(self, also: Iterable[str] = (), how: str = "inner") -> None:
        """Apply what is pending, on a domain that has `also` these outer columns."""
        wanted = sorted({*self.outer_columns, *also})
        if how == "inner" and not self.pending and self.domain.keys() >= set(wanted):
            return
        copies = {name: self.catalog.fresh(name) for name in wanted}
        self.catalog.types.update({new: self.catalog.types[old] for old, new in copies.items()})
        first, *others = (
            selected(
                owner.flow, {copies[name]: Column(name) for name in names}, "select"
            ).distinct()
            for owner, names in groupby(self._owner, wanted).items()
        )
        for other in others:
            first = first.join(other, how="cross")
        conditions = [renamed(term, copies) for term in self.pending]
        same = [(copies[name], own) for name, own in self.domain.items()]
        self.flow = join_flows(self.catalog, first, self.flow, how, conditions, same)
        self.pending, self.domain = (), copies

    def complete(self) -> None:
        """Put in the rows that a sparse aggregate leaves out."""
        if self.sparse:
            self.sparse = False
            self.settle(how="left")

    def links(self) -> list[str]:
        """Columns whose values tell apart the results for different outer rows."""
        self.complete()
        tests = [term for term in self.pending if columns_of(term) & self.names]
        pairs = [equality(self.catalog, term, self.names) for term in tests]
        if None in pairs:
            self.settle()
            return list(self.domain.values())
        sides = list(filter(None, pairs))
        own = self.columns(inner for inner, _ in sides)
        linked = (Call("==", (Column(name), b)) for name, (_, b) in zip(own, sides, strict=True))
        self.pending = (*(term for term in self.pending if term not in tests), *linked)
        return list(dict.fromkeys([*self.domain.values(), *own]))

    def prepare(self, terms: Iterable[Term]) -> list[str]:
        """Do now the joins that computing `terms` for each outer row needs, and give the links.

        A later sort then keeps its order.
        """
        self.local(terms)
        return self.links()

    def aggregate(self, keys: Sequence[str], measures: Mapping[str, Term]) -> None:
        """One row for each value of `keys`, for each outer row."""
        by = {name: Column(name) for name in (*self.prepare(measures.values()), *keys)}
        local = dict(zip(measures, self.local(measures.values()), strict=True))
        self.flow = aggregated(self.flow, by, local)
        self.sparse = self.is_correlated and not keys

    def numbered(self) -> Column:
        """Add a column that tells the rows apart."""
        self.complete()
        name = self.catalog.fresh("row")
        self.flow = self.flow.with_row_index(name)
        return Column(name)

    def random(self, seed: int = 0) -> Term:
        """A number from 0 up to 1 for each row: another in each call, the same in each run."""
        numbers = self.numbered()
        salt = zlib.crc32(f"{numbers.name} {seed}".encode())
        return Call("uniform", (numbers,), (Keyword("seed", salt),))

    def keep(self, columns: Sequence[str], names: Sequence[str]) -> list[str]:
        """Keep only these columns and what links them to outer rows, all under new names."""
        linking = {name for term in self.pending for name in columns_of(term)} & self.names
        new = {name: self.catalog.fresh(name) for name in (*sorted(linking), *self.domain.values())}
        kept = list(map(self.catalog.fresh, names))
        pairs = [*zip(columns, kept, strict=True), *new.items()]
        self.flow = selected(self.flow, {name: Column(old) for old, name in pairs}, "select")
        self.pending = tuple(renamed(term, new) for term in self.pending)
        self.domain = {name: new[own] for name, own in self.domain.items()}
        return kept

    def join(self, right: Rows, how: str, terms: Sequence[Term] = ()) -> None:
        """Join with `right`, which may be correlated with these rows. `how` is not "cross"."""
        self.complete()
        if how in ("right", "outer"):
            self._join_whole(right, how, terms)
            return
        terms = [*terms, *right.pending]
        both = self.names | right.names
        later = [term for term in terms if how == "inner" and not columns_of(term) <= both]
        terms = [term for term in terms if term not in later]
        outside = {name for term in terms for name in columns_of(term)} - both
        self.local(map(Column, sorted({*outside, *right.domain})))
        same = [(self.domain.get(name, name), own) for name, own in right.domain.items()]
        terms = [renamed(term, self.domain) for term in terms]
        self.flow = join_flows(self.catalog, self.flow, right.flow, how, terms, same)
        self.filter(later)

    def _join_whole(self, right: Rows, how: str, terms: Sequence[Term]) -> None:
        """A join that keeps unmatched right rows, which so have to have every outer value."""
        if self.names & set(right.outer_columns):
            raise MpcflowError("the right side of a RIGHT or FULL JOIN cannot read the left side.")
        outside = {name for term in terms for name in columns_of(term)} - self.names - right.names
        same = on_one_domain([self, right], outside)
        terms = [renamed(term, self.domain) for term in terms]
        pairs = [(self.domain[name], right.domain[name]) for name in same]
        self.flow = join_flows(self.catalog, self.flow, right.flow, how, terms, pairs)
        self.domain = {}
        either = self.columns(Call("fill_null", (Column(a), Column(b))) for a, b in pairs)
        self.domain = dict(zip(same, either, strict=True))


def on_one_domain(all_rows: Sequence[Rows], also: Iterable[str] = ()) -> list[str]:
    """Settle all the rows on the same outer columns, and give those."""
    wanted = sorted({*also, *(name for rows in all_rows for name in rows.outer_columns)})
    for rows in all_rows:
        rows.complete()
        rows.settle(wanted)
    return wanted
