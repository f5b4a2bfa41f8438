"""Reading a join's columns by side, and making new joins."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from mpcflow.base.coercion import common_type
from mpcflow.base.plain_types import is_text
from mpcflow.expr.nodes import Call, Column, Term
from mpcflow.expr.terms import conjunction, conjuncts
from mpcflow.logical.join_terms import LEFT, RIGHT, Origins, Request
from mpcflow.logical.nodes import Filter, Join
from mpcflow.logical.schemas import schema_of
from mpcflow.optimizer.conditions import equals_are_same
from mpcflow.physical.nodes import Node

SIDES = LEFT, RIGHT


def is_free(node: Node) -> bool:
    """Whether `node` is a join whose inputs may change: it has no strategy and checks no keys."""
    return isinstance(node, Join) and node.strategy == "auto" and not any(node.request.unique)


def pair_origins(join: Join) -> Origins:
    """The columns that the join's condition may read."""
    if "pairs" not in join.memo:
        join.memo["pairs"] = join.request.pairs(*map(schema_of, join.inputs)).origins
    return join.memo["pairs"]


def origins(join: Join) -> Origins:
    """The columns of the join's result."""
    if join.request.how in ("semi", "anti"):
        return {name: (name, None) for name in schema_of(join).names}
    return pair_origins(join)


def own_columns(join: Join, side: int, *, of_pairs: bool = False) -> dict[str, str]:
    """The columns that hold the side's values, each with its name in that side."""
    main = RIGHT if join.request.how == "right" and not of_pairs else LEFT
    merges = join.request.how == "outer" and not of_pairs
    found = {}
    for name, origin in (pair_origins(join) if of_pairs else origins(join)).items():
        is_own = origin[1 - side] is None or (side == main and not merges)
        if is_own and (old := origin[side]) is not None:
            found[name] = old
    return found


def equal_keys(join: Join, side: int) -> dict[str, str]:
    """The side's keys, with the other side's that hold the same values in a match."""
    own, other = schema_of(join.inputs[side]), schema_of(join.inputs[1 - side])
    pairs = zip(join.request.on[side], join.request.on[1 - side], strict=True)
    return {a: b for a, b in pairs if are_alike(own.field(a).type, other.field(b).type)}


def are_alike(a: pa.DataType, b: pa.DataType) -> bool:
    """Whether equal values of these types pass the same tests."""
    if pa.types.is_integer(a) and pa.types.is_integer(b):
        return True
    if is_text(a) and is_text(b):
        return True
    return a == b and equals_are_same(a)


def conditions_of(join: Join) -> list[Term]:
    return [] if join.condition is None else conjuncts(join.condition)


def filtered(node: Node, terms: Iterable[Term], step: int, line: str | None) -> Node:
    """`node`, behind a filter if there are any `terms`."""
    terms = list(terms)
    return (
        Filter(inputs=(node,), condition=conjunction(terms), step=step, line=line)
        if terms
        else node
    )


def with_conditions(join: Join, terms: Sequence[Term]) -> Join:
    """The join with these conditions in place of its own. Equal columns become keys."""
    request, rest = join.request, []
    names = [own_columns(join, side, of_pairs=True) for side in SIDES] if terms else []
    for term in terms:
        keys = None if request.shared or request.nulls_equal else _keys(term, names, join)
        if keys is None or any(key in on for key, on in zip(keys, request.on, strict=True)):
            rest.append(term)
        else:
            request = replace(request, on=((*request.on[0], keys[0]), (*request.on[1], keys[1])))
    if request.how in ("inner", "cross"):
        request = replace(request, how="inner" if rest or request.on[LEFT] else "cross")
    needs_one = request.how != "cross" and not request.on[LEFT]
    return replace(
        join, request=request, condition=conjunction(rest) if rest or needs_one else None
    )


def _keys(term: Term, names: Sequence[Mapping[str, str]], join: Join) -> tuple[str, str] | None:
    match term:
        case Call("==", (Column(a), Column(b))):
            a, b = (a, b) if a in names[LEFT] else (b, a)
            if a in names[LEFT] and b in names[RIGHT]:
                keys = names[LEFT][a], names[RIGHT][b]
                kinds = (schema_of(n).field(k).type for n, k in zip(join.inputs, keys, strict=True))
                return keys if common_type(*kinds) not in (None, pa.null()) else None
    return None


def new_join(
    left: Node, right: Node, how: str, terms: Sequence[Term], like: Node, step: int
) -> Join:
    """A join of inputs that share no column's name."""
    request = Request(((), ()), False, how, "_right", (False, False), False)
    join = Join(inputs=(left, right), request=request, strategy="auto", step=step, line=like.line)
    return with_conditions(join, terms)
