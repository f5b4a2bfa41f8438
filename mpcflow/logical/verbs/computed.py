"""Expressions in verbs. Operators take columns, so each expression is first made into one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from toolz import groupby

from mpcflow.base.errors import MpcflowError, require_columns, require_distinct
from mpcflow.compute.ordering.order import Order
from mpcflow.expr.nodes import Call, Column, Literal, Term
from mpcflow.expr.reductions import POSITIONAL, Over, Reduction, outermost, windowed
from mpcflow.expr.trees import bottom_up
from mpcflow.logical import nodes
from mpcflow.logical.lowering import node_of
from mpcflow.logical.nodes.windows import reads_ties
from mpcflow.logical.verbs.building import H, apply

T = TypeVar("T", bound=Term)
_POSITION = Reduction("position", ())


@dataclass(frozen=True, eq=False, repr=False)
class _Held(Column):
    """A column that holds a term. It equals a plain `Column`, and is shown as the term."""

    spelling: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "fingerprint", Column(self.name).fingerprint)

    def _written(self) -> str:
        return self.spelling


class Computed(Generic[H]):
    """A flow that gains a helper column for each expression that `verb` is to read.

    No helper is named as a column of the flow is, or as one of the `reserved` names.
    """

    def __init__(self, flow: H, verb: str, reserved: Iterable[str] = ()) -> None:
        self.flow = flow
        self._verb = verb
        self._schema = node_of(flow).memo.get("schema")  # finding it might call a user's function
        self._taken = set(reserved)
        self._added: dict[Term, str] = {}

    def columns(self, terms: Iterable[Term]) -> tuple[str, ...]:
        """The names of columns that hold these terms."""
        terms = list(terms)
        if self._schema is not None:  # now, or the error would list the helpers too
            named = [term.name for term in terms if isinstance(term, Column)]
            require_columns(self._schema, named, self._verb)
        return self._columns(self.row_wise(terms))

    def row_wise(self, terms: Iterable[Term], groups: Sequence[Term] = ()) -> list[Term]:
        """The terms, with a column in place of each part that reads other rows.

        An aggregate with no window is taken over the rows that share `groups`.
        """
        terms = [windowed(term, groups) for term in terms]
        new: dict[Term, Term] = {}
        levels = _by_depth_of_windows(terms)
        self._remember_order([each for level in levels for each in level if isinstance(each, Over)])
        for level in levels:
            windows = {each: _on(each, new) for each in level if isinstance(each, Over)}
            self._compute(windows.values())
            new |= {old: _Held(self._added[each], str(old)) for old, each in windows.items()}
            for node in level:
                new[node] = new.get(node) or _on(node, new)
        return [new.get(term, term) for term in terms]

    def measures(
        self, reductions: Mapping[str, Reduction], groups: Sequence[Term] = ()
    ) -> list[nodes.Measure]:
        """The reductions, by the names of their results, of columns that hold their arguments."""
        args = iter(self.row_wise([a for each in reductions.values() for a in each.args], groups))
        plain = {
            name: _guarded(each, [next(args) for _ in each.args])
            for name, each in reductions.items()
        }
        columns = iter(self._columns([arg for each in plain.values() for arg in each]))
        return [
            nodes.Measure(
                name,
                each.function,
                tuple(next(columns) for _ in each.values),
                each.options,
                next(columns) if each.filtered else None,
                each.distinct,
            )
            for name, each in reductions.items()
        ]

    def tidied(self, result: H) -> H:
        """`result` without the helper columns."""
        added = tuple(self._added.values())
        return apply(nodes.Drop, result, columns=added) if added else result

    def lacks(self, name: str) -> bool:
        """Whether the flow as it was given is known to have no such column."""
        return self._schema is not None and self._schema.get_field_index(name) < 0

    def fresh_name(self, term: Term) -> str:
        """A helper is called as its term was written, which then shows in plans and errors."""
        name = str(term)
        if self._schema is None or name in self._taken:
            name = f"{name} ({term.fingerprint[:8]})"
        while name in self._taken or not (self._schema is None or self.lacks(name)):
            name = "_" + name
        self._taken.add(name)
        return name

    def _columns(self, terms: Sequence[Term]) -> tuple[str, ...]:
        new = [t for t in dict.fromkeys(terms) if not (isinstance(t, Column) or t in self._added)]
        if new:
            self._added |= {term: self.fresh_name(term) for term in new}
            added = tuple((self._added[term], term) for term in new)
            self.flow = apply(nodes.WithColumns, self.flow, terms=added, verb=self._verb)
        return tuple(t.name if isinstance(t, Column) else self._added[t] for t in terms)

    def _remember_order(self, windows: Sequence[Over]) -> None:
        """Number the rows, if one window reads their order and another may change it."""
        several = len({(w.parts[1:], w.descending, w.nulls_first) for w in windows}) > 1
        if several and any(map(_reads_input_order, windows)) and _POSITION not in self._added:
            self._added[_POSITION] = self.fresh_name(_POSITION)
            self.flow = apply(nodes.RowIndex, self.flow, output=self._added[_POSITION])

    def _compute(self, windows: Iterable[Over]) -> None:
        """Windows with one partition and order are one operator."""
        new = [each for each in dict.fromkeys(windows) if each not in self._added]
        self._added |= {each: self.fresh_name(each) for each in new}
        alike = groupby(lambda w: (w.parts[1:], w.descending, w.nulls_first), new)
        for ((partition, by), descending, nulls_first), group in alike.items():
            columns = self._columns([*partition, *by])
            keys = tuple(dict.fromkeys(columns[: len(partition)]))
            order = _order(columns[len(partition) :], descending, nulls_first)
            measures = self.measures(
                {self._added[w]: replace(w.reduction, args=w.parts[0]) for w in group}
            )
            outputs = tuple(replace(m, frame=w.frame) for m, w in zip(measures, group, strict=True))
            numbered = _POSITION in self._added and any(map(_reads_input_order, group))
            finer = Order.by(self._added[_POSITION]) if numbered else None
            self.flow = apply(
                nodes.Window, self.flow, keys=keys, order=order, outputs=outputs, finer=finer
            )


def _reads_input_order(window: Over) -> bool:
    return not window.descending and reads_ties(window.reduction.function, window.frame)


def _by_depth_of_windows(terms: Iterable[Term]) -> list[list[Term]]:
    """The nodes with windows nested one deep in them, then two deep, and so on. Inner first."""
    depths: dict[Term, int] = {}
    for term in terms:
        for node in bottom_up(term, skip=depths.__contains__):
            depths[node] = max(map(depths.__getitem__, node.args), default=0) + isinstance(
                node, Over
            )
    levels = groupby(depths.__getitem__, depths)
    return [levels[depth] for depth in sorted(levels) if depth]


def _on(node: T, new: Mapping[Term, Term]) -> T:
    args = tuple(new.get(arg, arg) for arg in node.args)
    return node if args == node.args else replace(node, args=args)  # type: ignore[type-var]


def _guarded(reduction: Reduction, args: Sequence[Term]) -> Sequence[Term]:
    """The arguments, of which none is computed for a row that the reduction's filter refuses."""
    if not reduction.filtered:
        return args
    *values, test = args
    safe = [v if isinstance(v, Column | Literal) else Call("when", (test, v)) for v in values]
    return [*safe, test]


def _order(columns: Sequence[str], descending: Sequence[bool], nulls_first: bool) -> Order:
    """A column that comes a second time decides nothing."""
    first = {name: descending[columns.index(name)] for name in columns}
    return Order(tuple(first), tuple(first.values()), nulls_first)


def with_terms(flow: H, terms: Mapping[str, Term], verb: str) -> H:
    """The flow with these columns added or replaced."""
    computed = Computed(flow, verb, terms)
    plain = tuple(zip(terms, computed.row_wise(terms.values()), strict=True))
    return computed.tidied(apply(nodes.WithColumns, computed.flow, terms=plain, verb=verb))


def selected(flow: H, terms: Mapping[str, Term], verb: str) -> H:
    """The flow with these columns alone."""
    computed = Computed(flow, verb, terms)
    plain = zip(terms, computed.row_wise(terms.values()), strict=True)
    new = tuple((name, term) for name, term in plain if term != Column(name))
    flow = apply(nodes.WithColumns, computed.flow, terms=new, verb=verb) if new else flow
    return apply(nodes.Select, flow, columns=tuple(terms))


def reduces_to_one_row(terms: Iterable[Term]) -> bool:
    """Whether the terms have aggregates, and read no column outside them."""
    terms = list(terms)
    outside = (node for term in terms for node in bottom_up(term, skip=_is_reduction))
    if any(isinstance(node, Column | Over) for node in outside):
        return False
    return any(outermost(term) for term in terms)


def _is_reduction(term: Term) -> bool:
    return isinstance(term, Reduction)


def aggregated(flow: H, keys: Mapping[str, Term], terms: Mapping[str, Term]) -> H:
    """A row for each value of `keys`, with `terms` of its aggregates and keys."""
    require_distinct([*keys, *terms], "agg")
    flow, key_columns = _keyed(flow, keys, terms)
    computed = Computed(flow, "agg", [*keys, *key_columns.values(), *terms])
    by = tuple(dict.fromkeys(key_columns.values()))
    found = dict.fromkeys(each for term in terms.values() for each in outermost(term))
    for each in found:
        if each.function in POSITIONAL:
            raise MpcflowError(f'agg: {each} needs a window. Add .over(..., order_by="column").')
    own = {term: name for name, term in terms.items() if term in found and name not in by}
    # The one row of no keys needs a column.
    wanted = found or ([] if keys else [Reduction("count", ())])
    named = {own[each] if each in own else computed.fresh_name(each): each for each in wanted}
    outputs = tuple(computed.measures(named, [*map(Column, by)]))
    kind = nodes.GroupedAggregate if keys else nodes.Aggregate
    groups = apply(kind, computed.flow, keys=by, outputs=outputs)

    known: dict[Term, Term] = {Column(name): Column(key) for name, key in key_columns.items()}
    known |= {keys[name]: Column(key) for name, key in key_columns.items()}
    known |= {each: _Held(name, str(each)) for name, each in named.items()}
    results: dict[str, Term] = {name: Column(column) for name, column in key_columns.items()}
    results |= {name: _of_groups(name, term, known) for name, term in terms.items()}
    as_they_are = [(name, Column(name)) for name in (*by, *named)]
    return groups if list(results.items()) == as_they_are else selected(groups, results, "agg")


def _keyed(flow: H, keys: Mapping[str, Term], reserved: Iterable[str]) -> tuple[H, dict[str, str]]:
    """The flow with a column for each key, and its name: the key's own, if that is free."""
    computed = Computed(flow, "group_by", [*keys, *reserved])
    terms = dict(zip(keys, computed.row_wise(keys.values()), strict=True))
    new = tuple((n, t) for n, t in terms.items() if t != Column(n) and computed.lacks(n))
    flow = computed.flow
    flow = apply(nodes.WithColumns, flow, terms=new, verb="group_by") if new else flow
    computed = Computed(flow, "group_by", [*keys, *reserved])
    columns = computed.columns((terms | {name: Column(name) for name, _ in new}).values())
    return computed.flow, dict(zip(keys, columns, strict=True))


def _of_groups(name: str, term: Term, known: dict[Term, Term]) -> Term:
    """`term` of the groups' columns. What is `known` grows by its parts."""
    for node in bottom_up(term, skip=known.__contains__):
        if isinstance(node, Column):
            raise MpcflowError(
                f"agg: {name} is {term}, but {node} has a value for each row. Aggregate it, as in "
                f"{node}.sum() or {node}.first(), or group by it."
            )
        known[node] = _on(node, known)
    return known[term]
