"""Reasoning about conditions: what they share, what they imply, and what nulls do to them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Set
from functools import reduce

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.evaluate import Evaluator
from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.expr.terms import columns_of, conjunction, conjuncts
from mpcflow.expr.trees import bottom_up

# These give null if any argument is null.
_STRICT = ("==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "//", "%", "negate", "cast", "~")


def factored(term: Term) -> list[Term]:
    """(a & b) | (a & c)  ->  [a, b | c]. The terms are all true where `term` is."""
    found = []
    for part in conjuncts(term):
        branches = [conjuncts(each) for each in conjuncts(part, "|")]
        common = [each for each in branches[0] if all(each in other for other in branches[1:])]
        rests = [[each for each in branch if each not in common] for branch in branches]
        if not common:
            found.append(part)
        else:
            found += [*common, *([_any(map(conjunction, rests))] if all(rests) else [])]
    return found


def implied(term: Term, names: Set[str]) -> Term | None:
    """A condition on `names` alone that is true wherever `term` is, if there is one."""
    if columns_of(term) <= names:
        return term
    branches = [conjuncts(each) for each in conjuncts(term, "|")]
    kept = [[each for each in branch if set() < columns_of(each) <= names] for branch in branches]
    return _any(dict.fromkeys(map(conjunction, kept))) if all(kept) else None


def rejects_nulls(term: Term, names: Collection[str], schema: pa.Schema) -> bool:
    """Whether `term` cannot be true in a row in which all of `names` are null."""
    null: set[Term] = set()
    for node in bottom_up(term):
        is_strict = isinstance(node, Call) and node.function in _STRICT
        if (isinstance(node, Column) and node.name in names) or (
            is_strict and not null.isdisjoint(node.args)
        ):
            null.add(node)

    def refuses(part: Term) -> bool:
        read = columns_of(part)
        return part in null or (set() < read <= set(names) and not _passes(part, read, schema))

    return any(
        all(any(map(refuses, conjuncts(branch))) for branch in conjuncts(part, "|"))
        for part in conjuncts(term)
    )


def _passes(term: Term, names: Iterable[str], schema: pa.Schema) -> bool:
    """Whether a row of nulls passes, or fails with an error."""
    nulls = pa.table({name: pa.nulls(1, schema.field(name).type) for name in names})
    try:
        return Evaluator(term, nulls.schema, "filter")(nulls)[0].as_py() is True
    except MpcflowError:
        return True


def _any(terms: Iterable[Term]) -> Term:
    return reduce(lambda left, right: Call("|", (left, right)), terms)
