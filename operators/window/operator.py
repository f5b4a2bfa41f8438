"""Window functions, with a load that does not depend on the sizes of the partitions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from mpcflow.compute.ordering.order import Order
from mpcflow.compute.tables import fresh_name
from mpcflow.expr.builder import col
from mpcflow.expr.reductions import Frame
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Alternatives, Bound, Context, node_of
from mpcflow.logical.nodes import Measure
from mpcflow.logical.verbs.building import apply
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.borders import borders
from mpcflow.operators.combining import HashGroups
from mpcflow.operators.sort import LocalSort, sample_sort
from mpcflow.operators.window.evaluate import Evaluate
from mpcflow.operators.window.frames import END, PARTITION, START, span_of
from mpcflow.operators.window.functions import RANKINGS, bind, is_holistic
from mpcflow.operators.window.holistic import Distinct, DistinctCount, Holistic
from mpcflow.operators.window.pieces import TO, Layout, Pieces, state_names
from mpcflow.operators.window.runs import lies_in_runs
from mpcflow.physical.routers import Gather, To

_EVEN = Bound("IN/p", lambda p, inputs, output: inputs[0] / p)
_WITH_FRAMES = replace(_EVEN, formula="IN/p + the rows that a frame reaches")
_BY_PARTITION = replace(_EVEN, formula="IN/p + the largest partition")
_BORDERS = Bound("p", lambda p, inputs, output: p)
_FRAMES = replace(_BORDERS, formula="p + the rows that a frame reaches")
_GROUPS = replace(_EVEN, worst_case=True)
_JOIN = "aggregate and join"


@lowers(nodes.Window)
def _window(node: nodes.Window, context: Context, flow: Relation) -> Algorithm | Alternatives:
    """Sort, then exchange pieces across the borders. L = (1 + ε)·IN/p + a frame's reach.

    Aggregates of whole partitions may instead be joined back, which moves no row if they are few.
    """
    whole = [each for each in node.outputs if _is_of_partition(each, node, flow)]
    joined = [each for each in whole if is_holistic(each)]
    framed = [each for each in node.outputs if each not in joined]
    if not joined:
        by_sort = _in_order(node, context, flow, framed)
        if by_sort.strategy != "sort" or whole != framed or node.reads_ties or node.finer:
            return by_sort
        by_join = Algorithm(_JOIN, _joined_back(flow, node.keys, whole), _GROUPS)
        return Alternatives([by_sort, by_join], "sort", "a sort is even whatever the keys are")
    if not framed and not (node.reads_ties and node.sort_order.columns):
        return Algorithm(_JOIN, _joined_back(flow, node.keys, joined), _GROUPS)
    first = _in_order(node, context, flow, framed)
    result = _joined_back(Relation(node_of(first.flow)), node.keys, joined)
    result = result.select(*flow.schema.names, *(each.name for each in node.outputs))
    bound = first.bound if first.bound in (_WITH_FRAMES, _BY_PARTITION) else _GROUPS
    return Algorithm(f"{first.strategy}, {_JOIN}", result, bound)


def _is_of_partition(measure: Measure, node: nodes.Window, flow: Relation) -> bool:
    is_aggregate = measure.function not in (*RANKINGS, "lag", "lead")
    return is_aggregate and span_of(measure.frame, node.order, flow.schema) == PARTITION


def _joined_back(flow: Relation, keys: tuple[str, ...], measures: Sequence[Measure]) -> Relation:
    """`flow` with the aggregates of each row's partition."""
    kind = nodes.GroupedAggregate if keys else nodes.Aggregate
    groups = apply(kind, flow, keys=keys, outputs=tuple(replace(m, frame=None) for m in measures))
    if not keys:
        return flow.join(groups, how="cross")
    return flow.join(groups, on=keys, how="left", nulls_equal=True)


def _in_order(
    node: nodes.Window, context: Context, flow: Relation, measures: Sequence[Measure]
) -> Algorithm:
    """The `measures`, computed on sorted rows."""
    keys, known, p = node.keys, context.properties(flow), context.p
    rows, order, measures = _without_repeats(node, flow, measures)
    layout = Layout(keys, node.order, tuple(bind(m, node.order, rows.schema) for m in measures))
    names = state_names(layout, rows.schema)
    in_place, near = rows is flow, layout.stays_near(p)
    whole = any(isinstance(s, Holistic) and {START, END} & set(span) for s, span in layout.parts)

    pieces = []
    if in_place and (known.gathered or known.holds_together(keys)):
        strategy, bound = "local", None
        if not lies_in_runs(replace(known, gathered=True), keys, node.sort_order):
            rows = rows.map_partitions(LocalSort(order))
    elif whole:
        strategy, bound = "hash" if keys else "gather", _BY_PARTITION
        rows = rows.shuffle(HashGroups(*keys) if keys else Gather(), name="window")
        rows = rows.map_partitions(LocalSort(order))
    else:
        if in_place and lies_in_runs(known, keys, node.sort_order):
            strategy, bound = "in place", _BORDERS if near else _FRAMES
        else:
            strategy, bound = "sort", _EVEN if near else _WITH_FRAMES
            rows = sample_sort(rows, order, "window", p, context.size(flow))
        if measures:
            ends = borders(rows, keys, layout.sorted_by, "window.borders")
            cut = rows.map_partitions(Pieces(layout, names), ends)
            pieces.append(cut.shuffle(To(TO), name="window.pieces", control=near))
    result = rows.map_partitions(Evaluate(layout, names), *pieces)
    if not in_place:
        result = result.select(*flow.schema.names, *(each.name for each in measures))
    return Algorithm(strategy, result, bound)


def _without_repeats(
    node: nodes.Window, flow: Relation, measures: Sequence[Measure]
) -> tuple[Relation, Order, list[Measure]]:
    """The rows, their order and the measures, with a filter in place of a running `distinct`.

    In frames that share their start, only a value's first row counts. Another window finds it.
    """
    rows, order, plain = flow, node.sort_order, []
    for measure in measures:
        state, span = bind(measure, node.order, flow.schema).parts[0]
        if isinstance(state, Distinct | DistinctCount) and {START, END} & set(span):
            if rows is flow:
                order = order.then(fresh_name("position", flow.schema))
                rows = rows.with_row_index(order.columns[-1])
            others = Frame("rows", None, -1) if span.start == START else Frame("rows", 1, None)
            name = fresh_name("repeats", rows.schema)
            repeats = Measure(name, "count", (), where=measure.where, frame=others)
            keys = tuple(dict.fromkeys([*node.keys, *measure.columns]))
            rows = apply(nodes.Window, rows, keys=keys, order=order, outputs=(repeats,))
            counts = col(name) == 0
            rows = rows.with_columns(
                **{name: counts & col(measure.where) if measure.where else counts}
            )
            function = measure.function.removesuffix("_distinct")
            measure = replace(measure, function=function, where=name, distinct=False)
        plain.append(measure)
    return rows, order.within(node.keys), plain
