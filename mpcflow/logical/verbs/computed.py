"""Expressions in verbs. Operators take columns, so each expression is first made into one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Generic

from toolz import groupby

from mpcflow.base.errors import MpcflowError, flattened, require_distinct
from mpcflow.compute.ordering.order import Order
from mpcflow.expr.builder import Expr, lit
from mpcflow.expr.nodes import Column, Term
from mpcflow.expr.reductions import POSITIONAL, Over, Reduction, outermost, reductions_in
from mpcflow.expr.terms import substituted
from mpcflow.expr.trees import bottom_up
from mpcflow.logical import nodes
from mpcflow.logical.verbs.building import H, apply


def named_terms(verb: str, given: Iterable[object], named: Mapping[str, object]) -> dict[str, Term]:
    """A verb's arguments by the names of their results. Text by position names a column."""
    pairs = [_named(each, verb) for each in flattened(*given)]
    pairs += [(name, lit(value)._node) for name, value in named.items()]
    require_distinct((name for name, _ in pairs), verb)
    return dict(pairs)


def key_terms(verb: str, given: Iterable[object]) -> list[Term]:
    """Arguments that need no names."""
    return [_named(each, verb)[1] for each in flattened(*given)]


def _named(value: object, verb: str) -> tuple[str, Term]:
    """An expression without an alias is called after its first column."""
    if isinstance(value, str):
        return value, Column(value)
    if not isinstance(value, Expr):
        raise MpcflowError(
            f"{verb}: expected a column name or a list of names, or an expression, not {value!r}."
        )
    if value._name is not None:
        return value._name, value._node
    for node in bottom_up(value._node, skip=lambda node: _own_name(node) is not None):
        if isinstance(node, Column):
            return node.name, value._node
    return _own_name(value._node) or "literal", value._node


def _own_name(term: Term) -> str | None:
    reduction = term.reduction if isinstance(term, Over) else term
    return reduction.function if isinstance(reduction, Reduction) and not reduction.values else None


class Computed(Generic[H]):
    """A flow that gains a column for each expression that an operator is to read.

    A bare aggregate is taken over the rows that share `groups`.
    """

    def __init__(self, flow: H, groups: Sequence[Term] = ()) -> None:
        self.flow = flow
        self._groups = tuple(groups)
        self._added: dict[Term, str] = {}

    def columns(self, terms: Iterable[Term]) -> tuple[str, ...]:
        """The names of columns that hold these terms."""
        plain = self.row_wise(terms)
        new = [t for t in dict.fromkeys(plain) if not (isinstance(t, Column) or t in self._added)]
        if new:
            added = tuple((self._add(term), term) for term in new)
            self.flow = apply(nodes.WithColumns, self.flow, terms=added)
        return tuple(t.name if isinstance(t, Column) else self._added[t] for t in plain)

    def row_wise(self, terms: Iterable[Term]) -> list[Term]:
        """The terms, with a column in place of each part that reads other rows."""
        terms = list(terms)
        while found := dict.fromkeys(filter(_is_innermost, _reductions(terms))):
            windows = {node: self._window(node) for node in found}
            self._compute([each for each in windows.values() if each not in self._added])
            columns: dict[Term, Term] = {n: Column(self._added[w]) for n, w in windows.items()}
            terms = [substituted(term, columns) for term in terms]
        return terms

    def measure(self, name: str, reduction: Reduction, args: Sequence[Term]) -> nodes.Measure:
        """The reduction, of columns that hold `args`."""
        columns = self.columns(args)
        where = columns[-1] if reduction.filtered else None
        values = columns[: len(reduction.values)]
        return nodes.Measure(
            name, reduction.function, values, reduction.options, where, reduction.distinct
        )

    def tidied(self, result: H) -> H:
        """`result` without the columns that were added here."""
        added = tuple(self._added.values())
        return apply(nodes.Drop, result, columns=added) if added else result

    def _add(self, term: Term) -> str:
        """The column is called as the term was written, which then shows in plans and errors."""
        name = str(term)
        if name in self._added.values() or "(" not in name:
            name = f"{name} ({term.fingerprint[:6]})"
        self._added[term] = name
        return name

    def _window(self, node: Reduction | Over) -> Over:
        if isinstance(node, Over):
            return node
        if node.function in POSITIONAL:
            raise MpcflowError(f'{node} needs a window. Add .over(..., order_by="column").')
        return Over(node, (*node.args, *self._groups))

    def _compute(self, windows: Sequence[Over]) -> None:
        """Windows with one partition and order are one operator."""
        alike = groupby(
            lambda w: (w.parts[1:], w.descending, w.nulls_first), dict.fromkeys(windows)
        )
        for ((partition, by), descending, nulls_first), group in alike.items():
            keys = tuple(dict.fromkeys(self.columns(partition)))
            order = _order(self.columns(by), descending, nulls_first)
            outputs = tuple(
                replace(self.measure(self._add(w), w.reduction, w.parts[0]), frame=w.frame)
                for w in group
            )
            self.flow = apply(nodes.Window, self.flow, keys=keys, order=order, outputs=outputs)


def _order(columns: Sequence[str], descending: Sequence[bool], nulls_first: bool) -> Order:
    """A column that comes a second time decides nothing."""
    first = {name: descending[columns.index(name)] for name in columns}
    return Order(tuple(first), tuple(first.values()), nulls_first)


def _reductions(terms: Iterable[Term]) -> list[Reduction | Over]:
    return [node for term in terms for node in reductions_in(term)]


def _is_innermost(node: Term) -> bool:
    return not _reductions(node.args)


def with_terms(flow: H, terms: Mapping[str, Term]) -> H:
    """The flow with these columns added or replaced."""
    computed = Computed(flow)
    plain = tuple(zip(terms, computed.row_wise(terms.values()), strict=True))
    return computed.tidied(apply(nodes.WithColumns, computed.flow, terms=plain))


def selected(flow: H, terms: Mapping[str, Term]) -> H:
    """The flow with these columns alone."""
    new = {name: term for name, term in terms.items() if term != Column(name)}
    return apply(nodes.Select, with_terms(flow, new) if new else flow, columns=tuple(terms))


def reduces_to_one_row(terms: Iterable[Term]) -> bool:
    """Whether the terms have aggregates, and read no column outside them."""
    terms = list(terms)
    outside = [node for term in terms for node in bottom_up(term, skip=_is_reduction)]
    has_aggregate = any(outermost(term) for term in terms)
    return has_aggregate and not any(isinstance(node, Column | Over) for node in outside)


def _is_reduction(term: Term) -> bool:
    return isinstance(term, Reduction)


def aggregated(flow: H, keys: Mapping[str, Term], terms: Mapping[str, Term]) -> H:
    """A row for each value of `keys`, with `terms` of its aggregates and keys."""
    require_distinct([*keys, *terms], "agg")
    computed = Computed(flow, list(keys.values()))
    key_columns = dict(zip(keys, computed.columns(keys.values()), strict=True))
    found = dict.fromkeys(each for term in terms.values() for each in outermost(term))
    taken = set(key_columns.values())
    own = {term: name for name, term in terms.items() if term in found and name not in taken}
    names = {each: own.get(each) or f"{each} ({each.fingerprint[:6]})" for each in found}
    for each in found:
        if each.function in POSITIONAL:
            raise MpcflowError(f'agg: {each} needs a window. Add .over(..., order_by="column").')
    computed.columns(arg for each in found for arg in each.args)
    outputs = tuple(computed.measure(name, each, each.args) for each, name in names.items())
    kind = nodes.GroupedAggregate if keys else nodes.Aggregate
    by = tuple(dict.fromkeys(key_columns.values()))
    groups = apply(kind, computed.flow, keys=by, outputs=outputs)

    known: dict[Term, Term] = {each: Column(name) for each, name in names.items()}
    for name, column in key_columns.items():
        known[keys[name]] = known[Column(name)] = Column(column)
    results: dict[str, Term] = {name: Column(column) for name, column in key_columns.items()}
    results |= {name: _of_groups(name, term, known) for name, term in terms.items()}
    as_they_are = [(name, Column(name)) for name in (*by, *names.values())]
    return groups if list(results.items()) == as_they_are else selected(groups, results)


def _of_groups(name: str, term: Term, known: Mapping[Term, Term]) -> Term:
    for node in bottom_up(term, skip=known.__contains__):
        if isinstance(node, Column):
            raise MpcflowError(
                f"agg: {name} is {term}, but {node} has a value for each row. Aggregate it, as in "
                f"{node}.sum() or {node}.first(), or group by it."
            )
    return substituted(term, known)
