"""Window functions: OVER, its frames, and the WINDOW clause."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.expr.nodes import Column
from mpcflow.expr.reductions import Frame, Over
from mpcflow.query.functions import written
from mpcflow.query.names import unknown
from mpcflow.query.ordering import Ordering, numbers
from mpcflow.query.reductions import ORDERED, reduction_of
from mpcflow.query.scope import Scope, own_nodes
from mpcflow.query.text import at, unsupported

_CLAUSES = ("partition_by", "order", "spec")


def compute_windows(select: exp.Expr, parts: Sequence[exp.Expr], scope: Scope) -> None:
    """Add a column for each window in `parts`, all at once, so that they can share a sort."""
    found = [node for part in parts for node in own_nodes(part) if isinstance(node, exp.Window)]
    if not found:
        return
    named: dict[str, dict[str, Any]] = {}
    for definition in select.args.get("windows") or []:
        named[definition.name.casefold()] = _clauses(definition, named)
    windows = []
    for node in found:
        with at(node):
            windows.append(_window(node, _clauses(node, named), scope))
    rows = scope.rows
    rows.local(windows)
    links = list(map(Column, rows.links()))
    for i, each in enumerate(windows):
        order = Ordering(each.parts[2], each.descending, each.nulls_first)
        windows[i] = order.over(each.reduction, [*links, *each.parts[1]], each.frame)
    with at(found[0]):
        columns = rows.columns(windows, [each.reduction.function for each in windows])
    scope.computed.update(zip(map(id, found), map(Column, columns), strict=True))


def _clauses(node: exp.Expr, named: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """The window's own clauses, and those of the window that it builds on."""
    own = {key: node.args[key] for key in _CLAUSES if node.args.get(key)}
    if not node.alias:
        return own
    if node.alias.casefold() not in named:
        with at(node):
            raise unknown("window", node.alias, named)
    return named[node.alias.casefold()] | own


def _window(node: exp.Window, clauses: Mapping[str, Any], scope: Scope) -> Over:
    call = written(node.this)
    reduction = reduction_of(call, scope)
    if call.order and not (call.within_group and reduction.function not in ORDERED):
        raise unsupported(node, "ORDER BY inside a window's function", "Put it in OVER (...).")
    partition = [scope.checked(each) for each in clauses.get("partition_by", ())]
    keys = clauses["order"].expressions if "order" in clauses else []
    order, frame = Ordering.written(keys, scope.checked), _frame(clauses.get("spec"), scope)
    if frame and frame.unit == "groups":
        groups = numbers(scope.rows, order, partition, "dense_rank")
        order, frame = Ordering((groups._node,), (False,)), Frame("range", frame.start, frame.end)
    return order.over(reduction, partition, frame)


def _frame(spec: exp.Expr | None, scope: Scope) -> Frame | None:
    if spec is None:
        return None
    if spec.text("exclude").upper() not in ("", "NO OTHERS"):
        raise unsupported(spec, "EXCLUDE in a window's frame")
    unit = spec.text("kind").lower()
    return Frame(unit, *(_frame_end(spec, end, unit, scope) for end in ("start", "end")))


def _frame_end(spec: exp.Expr, end: str, unit: str, scope: Scope) -> object:
    value, before = spec.args.get(end), spec.text(f"{end}_side").upper() == "PRECEDING"
    if not isinstance(value, exp.Expr):
        if str(value).upper() != "UNBOUNDED":
            return 0
        if before != (end == "start"):
            raise MpcflowError("a frame cannot start after the last row or end before the first.")
        return None
    distance = scope.constant(value) if unit == "range" else scope.whole_number(value)
    return -distance if before else distance
