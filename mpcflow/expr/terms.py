"""Reading and rewriting terms, in time linear in the number of their nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

import pyarrow as pa

from mpcflow.expr.nodes import Call, Column, Literal, Term
from mpcflow.expr.trees import bottom_up


def columns_of(term: Term) -> frozenset[str]:
    """The names of the columns that `term` reads."""
    return frozenset(node.name for node in bottom_up(term) if isinstance(node, Column))


def renamed(term: Term, mapping: Mapping[str, str]) -> Term:
    """`term` with new names for the columns in `mapping`, all at once: two may swap."""
    return substituted(term, {Column(old): Column(new) for old, new in mapping.items()})


def substituted(term: Term, swaps: Mapping[Term, Term]) -> Term:
    """`term` with its outermost parts that are in `swaps` replaced, all at once."""
    new = dict(swaps)
    for node in bottom_up(term, skip=swaps.__contains__):
        if any(arg in new for arg in node.args):
            args = tuple(new.get(arg, arg) for arg in node.args)
            new[node] = replace(node, args=args)  # type: ignore[type-var]
    return new.get(term, term)


def conjuncts(term: Term, connective: str = "&") -> list[Term]:
    """The conditions that `connective` joins, each once, from left to right.

    The order matters: a later one may fail on rows that an earlier one refuses.
    """
    found, pending, seen = [], [term], set()
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, Call) and node.function == connective:
            pending.extend(reversed(node.args))
        else:
            found.append(node)
    return found


def conjunction(terms: Iterable[Term]) -> Term:
    """The `terms` joined by `&`, in their order. True if there is none."""
    first, *rest = list(terms) or [Literal(pa.scalar(True))]
    return reduce(lambda left, right: Call("&", (left, right)), rest, first)
