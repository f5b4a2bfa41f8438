"""Terms whose value comes from many rows. The verbs turn them into operators before binding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.nodes import Call, Term
from mpcflow.expr.trees import bottom_up

# These need a window. Any other reduction is an aggregate.
POSITIONAL = (
    *("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"),
    *("lag", "lead", "nth_value"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Reduction(Call):
    """An aggregate or a window function. If `filtered`, its last argument picks its rows."""

    filtered: bool = False
    distinct: bool = False

    @property
    def values(self) -> tuple[Term, ...]:
        return self.args[:-1] if self.filtered else self.args

    def _content(self) -> tuple[object, ...]:
        return self.function, self.options, self.filtered, self.distinct

    def _written(self) -> str:
        where = f".filter({self.args[-1]})" if self.filtered else ""
        shown = ", ".join(map(repr, (*self.values[1:], *self.options)))
        call = f"{self.function}{'_distinct' * self.distinct}({shown})"
        return f"{self.values[0]._text}{where}.{call}" if self.values else call + where


@dataclass(frozen=True)
class Frame:
    """The rows from `start` to `end`, counted in "rows" or as a "range" of the order's value.

    Negative is before the current row, and None is unbounded.
    """

    unit: str
    start: object
    end: object

    def __str__(self) -> str:
        return f"{self.unit}=({self.start!r}, {self.end!r})"


@dataclass(frozen=True, eq=False, repr=False)
class Over(Term):
    """A reduction in each row's window. `args`: its own, then the partition's, then the order's."""

    reduction: Reduction  # its arguments as they were written
    args: tuple[Term, ...]
    descending: tuple[bool, ...] = ()
    nulls_first: bool = False
    frame: Frame | None = None

    @property
    def parts(self) -> tuple[tuple[Term, ...], ...]:
        """The reduction's arguments, the partition and the order."""
        own, ordered = len(self.reduction.args), len(self.args) - len(self.descending)
        return self.args[:own], self.args[own:ordered], self.args[ordered:]

    def _content(self) -> tuple[object, ...]:
        return self.reduction._content(), self.descending, self.nulls_first, self.frame

    def _written(self) -> str:
        _, partition, order = self.parts
        shown = [*map(repr, partition), *([f"order_by={list(order)}"] if order else [])]
        shown += [str(self.frame)] if self.frame else []
        return f"{self.reduction}.over({', '.join(shown)})"


def windowed(term: Term, groups: Sequence[Term]) -> Term:
    """`term` with a window for each aggregate that has none.

    Inside another window it gets that one's partition, and elsewhere the rows that share `groups`.
    """
    done: dict[Term, Term] = {}
    for node in bottom_up(term, skip=done.__contains__):
        if isinstance(node, Over):
            own, partition, order = node.parts
            keys = [_within(each, groups, done) for each in partition]
            own, order = (tuple(_within(a, keys, done) for a in args) for args in (own, order))
            done[node] = replace(node, args=(*own, *keys, *order))
    return _within(term, groups, done)


def _within(term: Term, partition: Sequence[Term], windows: Mapping[Term, Term]) -> Term:
    new: dict[Term, Term] = {}
    for node in bottom_up(term, skip=lambda node: node in windows or node in new):
        args = tuple(new.get(arg) or windows[arg] for arg in node.args)
        new[node] = node if args == node.args else replace(node, args=args)  # type: ignore[type-var]
        if isinstance(node, Reduction):
            if node.function in POSITIONAL:
                raise MpcflowError(f'{node} needs a window. Add .over(..., order_by="column").')
            new[node] = Over(node, (*args, *partition))
    return new.get(term) or windows[term]


def outermost(term: Term) -> list[Reduction]:
    """The reductions of `term` that are neither in a window nor inside another."""
    outside = bottom_up(term, skip=lambda node: isinstance(node, Reduction))
    found = [term, *(arg for node in outside for arg in node.args)]
    return [node for node in found if isinstance(node, Reduction)]


def require_row_wise(term: Term, where: str) -> None:
    """Refuse a node that has no value for one row alone."""
    if isinstance(term, Reduction | Over):
        raise MpcflowError(f"{where}: {term} reads other rows. Make it a column first.")
    if isinstance(term, Call) and term.function == "filter":
        raise MpcflowError(
            f"{where}: {term} must be followed by an aggregate, such as .sum(). To leave out "
            "rows, use the flow's filter."
        )
