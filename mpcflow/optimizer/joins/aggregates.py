"""Aggregating one side before a join, which then gets a row for each group."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from mpcflow.expr.nodes import Call, Column, Literal, Term
from mpcflow.expr.terms import columns_of
from mpcflow.logical import nodes
from mpcflow.logical.schemas import schema_of
from mpcflow.optimizer.conditions import equals_are_same
from mpcflow.optimizer.estimates.estimator import Estimator
from mpcflow.optimizer.joins.graph import copied
from mpcflow.optimizer.joins.sides import SIDES, is_free, own_columns
from mpcflow.physical.nodes import Node, derived_step, upstream

# What each function's partial results are combined by.
_COMBINED = {"count": "sum", "sum": "sum", "min": "min", "max": "max"}
# Aggregating is work too, so the rows sent must fall to this share, and by this many.
_LESS, _LEAST_SAVED = 0.7, 50_000
_WIDE = pa.decimal128(38, 0)


def aggregate_before_joins(root: Node, estimator: Estimator) -> Node:
    """Sum(Join(l, r, k), l.g, r.v)  ->  Sum(Join(l, Sum(r, k, v), k), l.g, v)"""
    order = upstream([root])
    readers = Counter(parent for node in order for parent in node.inputs)
    new: dict[Node, Node] = {}
    for node in order:
        new[node] = node.on(new[parent] for parent in node.inputs)
        if not isinstance(node, nodes.Aggregate) or not all(map(_splits, node.outputs)):
            continue
        below, names = node.inputs[0], {name: name for name in schema_of(node.inputs[0]).names}
        while isinstance(below, nodes.Projection) and readers[below] == 1:
            old = copied(below)
            below, names = below.inputs[0], {n: old[o] for n, o in names.items() if o in old}
        if isinstance(join := new[below], nodes.Join) and is_free(join) and readers[below] == 1:
            early = filter(None, (_early(node, names, join, side) for side in SIDES))
            new[node] = _cheapest(new[node], list(early), join, estimator)
    return new[root]


def _splits(measure: nodes.Measure) -> bool:
    return measure.function in _COMBINED and measure.where is None and not measure.distinct


def _cheapest(written: Node, others: list[Node], join: Node, estimator: Estimator) -> Node:
    if not others or estimator(written) is None:
        return written
    before = sum(map(estimator.sent, join.inputs))
    own, best = estimator.sent(written) - before, min(others, key=estimator.sent)
    return best if estimator.sent(best) - before < min(_LESS * own, own - _LEAST_SAVED) else written


def _early(
    node: nodes.Aggregate, names: Mapping[str, str], join: nodes.Join, side: int
) -> Node | None:
    """`names` gives what the join calls the aggregate's input columns."""
    own, source = own_columns(join, side), join.inputs[side]
    read = [name for each in node.outputs for name in each.columns]
    if join.request.how not in ("inner", "left") or not names.keys() >= {*node.keys, *read}:
        return None
    if not all(names[name] in own for name in read):
        return None
    tested = [] if join.condition is None else sorted(columns_of(join.condition))
    kept = [own[name] for name in (*map(names.__getitem__, node.keys), *tested) if name in own]
    keys = tuple(dict.fromkeys([*join.request.on[side], *kept]))
    kinds = [schema_of(source).field(key).type for key in keys]
    if not keys or not all(map(equals_are_same, kinds)):
        return None

    def made(kind: type[Node], below: Node, salt: str, **fields: object) -> Node:
        step = derived_step(node.step, salt)
        return kind(inputs=(below,), step=step, line=node.line, **fields)

    parts = [f"{each.name} ({node.step:x})" for each in node.outputs]
    inputs = {
        part: _safe_to_sum(own[names[each.columns[0]]], each.function, schema_of(source))
        for part, each in zip(parts, node.outputs, strict=True)
        if each.columns
    }
    if None in inputs.values():
        return None
    partial = tuple(
        nodes.Measure(part, each.function, (part,) * len(each.columns))
        for part, each in zip(parts, node.outputs, strict=True)
    )
    source = made(nodes.WithColumns, source, "values", terms=tuple(inputs.items()))
    groups = made(nodes.GroupedAggregate, source, "early", keys=keys, outputs=partial)
    joined = join.on(groups if i == side else each for i, each in enumerate(join.inputs))
    if not set(schema_of(joined).names) >= {*(names[key] for key in node.keys), *tested}:
        return None  # a column had its suffix because of one that is now gone

    # A row that matched nothing is one row, but has no values.
    terms: dict[str, Term] = {key: Column(names[key]) for key in node.keys}
    for part, each in zip(parts, node.outputs, strict=True):
        terms[part] = Column(part) if each.columns else _or(part, 1)
    ready = made(nodes.WithColumns, joined, "parts", terms=tuple(terms.items()))
    final = tuple(
        nodes.Measure(m.name, _COMBINED[m.function], (p,))
        for p, m in zip(parts, node.outputs, strict=True)
    )
    result = replace(node, inputs=(ready,), outputs=final)
    mended = tuple((each.name, _as_written(each, schema_of(node))) for each in node.outputs)
    return made(nodes.WithColumns, result, "result", terms=mended)


def _safe_to_sum(name: str, function: str, schema: pa.Schema) -> Term | None:
    """A partial sum must not overflow, since its rows may never reach the result."""
    kind = schema.field(name).type
    if function != "sum" or pa.types.is_floating(kind):
        return Column(name)
    if pa.types.is_integer(kind):
        return Column(name) if kind.bit_width <= 16 else Call("cast", (Column(name),), (_WIDE,))
    return Column(name) if pa.types.is_decimal(kind) and kind.precision <= 24 else None


def _as_written(measure: nodes.Measure, schema: pa.Schema) -> Term:
    if measure.function == "count":
        return _or(measure.name, 0)
    return Call("cast", (Column(measure.name),), (schema.field(measure.name).type,))


def _or(name: str, value: int) -> Term:
    return Call("fill_null", (Column(name), Literal(pa.scalar(value))))
