"""Terms whose value comes from many rows. The verbs turn them into operators before binding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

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


def reductions_in(term: Term) -> Iterator[Reduction | Over]:
    """The parts of `term` that read other rows, the inner ones first."""
    return (node for node in bottom_up(term) if isinstance(node, Reduction | Over))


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
