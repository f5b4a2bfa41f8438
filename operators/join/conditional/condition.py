"""Taking a join's condition apart: keys, tests of one side, inequalities, and the residual."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from mpcflow.base.coercion import common_type
from mpcflow.compute.categories import is_ordered
from mpcflow.expr.binding import bind
from mpcflow.expr.builder import Expr, when
from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.expr.terms import columns_of, conjunction, conjuncts, renamed
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.logical.verbs.relation import Relation

WHERE = "join: condition"
_COMPARISONS = ("==", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Inequality:
    """The column `lesser` of one side is below, or at, the column `greater` of the other.

    Both have one type.
    """

    lesser: str
    greater: str
    strict: bool

    @property
    def term(self) -> Term:
        return Call("<" if self.strict else "<=", (Column(self.lesser), Column(self.greater)))

    def other(self, name: str) -> str:
        """The column that `name` is compared with."""
        return self.greater if name == self.lesser else self.lesser


@dataclass(frozen=True)
class Condition:
    """What two rows with equal keys must pass: each its `guards`, and together the rest.

    All name the columns of a pair, which has `schema`. `columns` gives, for each side, the input's
    column behind such a name.
    """

    schema: pa.Schema
    columns: tuple[Mapping[str, str], Mapping[str, str]]
    guards: tuple[tuple[Term, ...], tuple[Term, ...]]
    inequalities: tuple[Inequality, ...]
    residual: tuple[Term, ...]

    @property
    def is_empty(self) -> bool:
        """Whether every pair passes."""
        return not (any(self.guards) or self.inequalities or self.residual)

    def reads(self, side: int) -> set[str]:
        """The columns that it needs of an input."""
        return set(self.columns[side].values())

    def view(self, side: int, table: pa.Table) -> pa.Table:
        """Those columns of the side's `table`, under their names in a pair."""
        columns = self.columns[side]
        return table.select(list(columns.values())).rename_columns(list(columns))

    def bounds(self, side: int) -> dict[str, list[Inequality]]:
        """The inequalities on each of the side's columns. One bounded both ways comes first."""
        found: dict[str, list[Inequality]] = {}
        for each in self.inequalities:
            name = each.lesser if each.lesser in self.columns[side] else each.greater
            found.setdefault(name, []).append(each)
        ways = {name: len({each.lesser == name for each in found[name]}) for name in found}
        return {name: found[name] for name in sorted(found, key=lambda name: -ways[name])}

    def flipped(self) -> Condition:
        """The same, for a join whose sides have changed places."""
        return replace(self, columns=self.columns[::-1], guards=self.guards[::-1])


def take_apart(
    term: Term, terms: Terms, pairs: Terms, left: Relation, right: Relation
) -> tuple[Relation, Relation, Terms, Condition]:
    """Both sides, filtered and with the operands computed; all the keys; and what is left to test.

    `term` reads the result of the inner join `pairs`.
    """
    parts = _Parts(pairs, [*left.schema.names, *right.schema.names])
    shared = [each for each in conjuncts(term) if not parts.add_guard(each)]
    on = list(terms.on)  # a column is a key only once
    inequalities: list[Inequality] = []
    residual: list[Term] = []
    # With validation, rows that agree in the named keys must meet, so those stay the only ones.
    validates, nulls_equal = any(terms.unique), terms.nulls_equal and bool(terms.on[LEFT])
    for each in shared:
        key = None if validates else parts.key(each)
        if key and not any(parts.columns[side][key[side]] in on[side] for side in (LEFT, RIGHT)):
            on = [(*on[side], parts.columns[side][key[side]]) for side in (LEFT, RIGHT)]
            exact = not nulls_equal
        elif inequality := parts.inequality(each):
            inequalities.append(inequality[0])
            exact = inequality[1]
        else:
            exact = False
        if not exact:
            residual.append(each)

    flows, guards = [left, right], [tuple(each) for each in parts.guards]
    for side in (LEFT, RIGHT):
        if guards[side] and not (terms.keeps_unmatched(side) or terms.unique[side]):
            flows[side] = flows[side].filter(parts.on_input(side, conjunction(guards[side])))
            guards[side] = ()
        flows[side] = parts.with_operands(side, flows[side], guards[side])
    terms = replace(terms, on=(on[LEFT], on[RIGHT]), nulls_equal=nulls_equal)
    tests = [*guards[LEFT], *guards[RIGHT], *(each.term for each in inequalities), *residual]
    read = columns_of(conjunction(tests))
    used = [{name: old for name, old in each.items() if name in read} for each in parts.columns]
    condition = Condition(
        pa.schema(field for field in parts.schema if field.name in read),
        (used[LEFT], used[RIGHT]),
        (guards[LEFT], guards[RIGHT]),
        tuple(inequalities),
        tuple(residual),
    )
    return flows[LEFT], flows[RIGHT], terms, condition


class _Parts:
    """Sorts conjuncts by the sides that they read, and gives each compared operand a column."""

    def __init__(self, pairs: Terms, taken: Sequence[str]) -> None:
        self.schema, self._taken = pairs.result, {*taken, *pairs.result.names}
        self.guards: tuple[list[Term], list[Term]] = ([], [])
        self.columns: tuple[dict[str, str], dict[str, str]] = ({}, {})
        self._operands: dict[Term, str] = {}
        for name, (left, right) in pairs.origins.items():
            if left is not None:
                self.columns[LEFT][name] = left
            elif right is not None:
                self.columns[RIGHT][name] = right

    def add_guard(self, term: Term) -> bool:
        """Take `term` as a guard, if it reads at most one side."""
        sides = self._sides(term)
        if len(sides) < 2:
            self.guards[min(sides, default=LEFT)].append(term)
        return len(sides) < 2

    def key(self, term: Term) -> tuple[str, str] | None:
        """The left and the right column that `term` says are equal."""
        if not isinstance(term, Call) or not self._compares_sides(term) or term.function != "==":
            return None
        left, right = term.args if self._sides(term.args[0]) == {LEFT} else term.args[::-1]
        if common_type(self._type(left), self._type(right)) is None:
            return None
        return self._column(left), self._column(right)

    def inequality(self, term: Term) -> tuple[Inequality, bool] | None:
        """An inequality that follows from `term`, and whether it says just the same."""
        if not isinstance(term, Call) or not self._compares_sides(term) or term.function == "==":
            return None
        kinds = [arg.type for arg in bind(term, self.schema, WHERE).args]
        exact = kinds[0] == kinds[1]
        if any(is_ordered(kind) or pa.types.is_null(kind) for kind in kinds):
            return None
        # An integer is compared with a float exactly. Rounding it keeps the order, but for ties.
        if not exact and not (pa.float64() in kinds and any(map(pa.types.is_integer, kinds))):
            return None
        kind = kinds[0] if exact else pa.float64()
        names = [
            self._column(arg if self._type(arg) == kind else Expr(arg).cast(kind)._node)
            for arg in term.args
        ]
        lesser, greater = names if "<" in term.function else names[::-1]
        return Inequality(lesser, greater, exact and "=" not in term.function), exact

    def on_input(self, side: int, term: Term) -> Expr:
        """`term` in the names of the side's own columns."""
        return Expr(renamed(term, self.columns[side]))

    def with_operands(self, side: int, flow: Relation, guards: Sequence[Term]) -> Relation:
        """`flow` with the side's computed operands. One that can fail heeds the `guards`."""
        computed = {}
        for term, name in self._operands.items():
            if name in self.columns[side]:
                computed[name] = self.on_input(side, term)
                if guards and bind(term, self.schema, WHERE).can_fail:
                    passes = self.on_input(side, conjunction(guards))
                    computed[name] = when(passes, computed[name])
        return flow.with_columns(**computed) if computed else flow

    def _sides(self, term: Term) -> set[int]:
        return {LEFT if name in self.columns[LEFT] else RIGHT for name in columns_of(term)}

    def _compares_sides(self, term: Call) -> bool:
        is_comparison = term.function in _COMPARISONS
        return is_comparison and all(len(self._sides(arg)) == 1 for arg in term.args)

    def _type(self, term: Term) -> pa.DataType:
        return bind(term, self.schema, WHERE).type

    def _column(self, term: Term) -> str:
        """A column with the values of `term`, named by its text."""
        if isinstance(term, Column):
            return term.name
        if term not in self._operands:
            name, (side,) = str(term), self._sides(term)
            while name in self._taken:
                name = "_" + name
            self._taken.add(name)
            self._operands[term] = self.columns[side][name] = name
            self.schema = self.schema.append(pa.field(name, self._type(term)))
        return self._operands[term]
