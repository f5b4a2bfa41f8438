"""ASOF JOIN: equalities, and one inequality that says which way to look."""

from __future__ import annotations

from collections.abc import Sequence

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.nodes import Call, Term
from mpcflow.logical.nodes.joins import AsOfJoin
from mpcflow.logical.verbs.building import apply
from mpcflow.query.keys import equality, with_keys
from mpcflow.query.rows import Rows, on_one_domain

_DIRECTIONS = {">=": "backward", ">": "backward", "<=": "forward", "<": "forward"}
_MIRRORED = str.maketrans("<>", "><")


def join_as_of(left: Rows, right: Rows, how: str, terms: Sequence[Term]) -> None:
    """Give each of the left rows its nearest right row."""
    if how not in ("inner", "left"):
        raise MpcflowError("an ASOF JOIN is inner or LEFT.")
    outer = on_one_domain([left, right])
    by = [equality(left.catalog, term, left.names) for term in terms]
    others = [term for term, pair in zip(terms, by, strict=True) if pair is None]
    if outer or len(others) != 1 or not (nearest := _inequality(others[0], left)):
        raise MpcflowError(
            "an ASOF JOIN needs one inequality between its two sides, and any number of "
            "equalities. Put other conditions in WHERE, or in a subquery."
        )
    operator, times = nearest
    pairs = [times, *filter(None, by)]
    left.flow, own = with_keys(left.catalog, left.flow, [a for a, _ in pairs])
    other, theirs = with_keys(left.catalog, right.flow, [b for _, b in pairs])
    left.flow = apply(
        AsOfJoin,
        left.flow,
        other,
        times=(own[0], theirs[0]),
        by=(tuple(own[1:]), tuple(theirs[1:])),
        direction=_DIRECTIONS[operator],
        strict="=" not in operator,
        how=how,
    )


def _inequality(term: Term, left: Rows) -> tuple[str, tuple[Term, Term]] | None:
    """The comparison and its sides, the left one first."""
    if not isinstance(term, Call) or term.function not in _DIRECTIONS:
        return None
    sides = equality(left.catalog, Call("==", term.args), left.names)
    operator = term.function if sides == term.args else term.function.translate(_MIRRORED)
    return sides and (operator, sides)
