"""Window functions: OVER, and the WINDOW clause."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from mpcflow.expr.nodes import Column, Term
from mpcflow.expr.reductions import POSITIONAL, Over
from mpcflow.expr.terms import substituted
from mpcflow.expr.trees import bottom_up
from mpcflow.query.aggregates.calls import written
from mpcflow.query.aggregates.frames import WHOLE, Window
from mpcflow.query.aggregates.reductions import ORDERED, reductions_in, term_of
from mpcflow.query.names import unknown
from mpcflow.query.ordering import Ordering
from mpcflow.query.scope import Scope, own_nodes
from mpcflow.query.text import at, require_only, unsupported

_CLAUSES = ("partition_by", "order", "spec")


def compute_windows(select: exp.Expr, parts: Sequence[exp.Expr], scope: Scope) -> None:
    """Add a column for each window in `parts`, all at once, so that they can share a sort."""
    found = [node for part in parts for node in own_nodes(part) if isinstance(node, exp.Window)]
    if not found:
        return
    named: dict[str, dict[str, Any]] = {}
    for definition in select.args.get("windows") or []:
        named[definition.name.casefold()] = _clauses(definition, named)
    terms = {}
    for node in found:
        with at(node):
            terms[id(node)] = _windowed(node, _clauses(node, named), scope)
    inside = (part for term in terms.values() for part in bottom_up(term))
    windows = list(dict.fromkeys(part for part in inside if isinstance(part, Over)))
    links = list(map(Column, scope.rows.prepare(windows)))
    linked = [replace(w, args=(*w.parts[0], *links, *w.parts[1], *w.parts[2])) for w in windows]
    with at(found[0]):
        columns = scope.rows.columns(linked, [each.reduction.function for each in windows])
    made: dict[Term, Term] = dict(zip(windows, map(Column, columns), strict=True))
    scope.computed.update({node: substituted(term, made) for node, term in terms.items()})


def _clauses(node: exp.Expr, named: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """The window's own clauses, and those of the window that it builds on."""
    own = {key: node.args[key] for key in _CLAUSES if node.args.get(key)}
    if not node.alias:
        return own
    if node.alias.casefold() not in named:
        with at(node):
            raise unknown("window", node.alias, named)
    return named[node.alias.casefold()] | own


def _windowed(node: exp.Window, clauses: Mapping[str, Any], scope: Scope) -> Term:
    require_only(node, "this", "alias", "over", *_CLAUSES)
    if node.text("over").upper() != "OVER":
        raise unsupported(node, node.text("over").upper(), "Use arg_min or arg_max.")
    call = written(node.this)
    term = term_of(call, scope)
    partition = [scope.checked(each) for each in clauses.get("partition_by", ())]
    keys = clauses["order"].expressions if "order" in clauses else []
    window = Window.of(partition, Ordering.written(keys, scope.checked), clauses.get("spec"), scope)
    reductions = reductions_in(term)
    if call.order and any(each.function in (*ORDERED, *POSITIONAL) for each in reductions):
        if not window.is_whole:
            what = "ORDER BY in a function whose frame is not its whole partition"
            raise unsupported(node, what, "Put it in OVER (...).")
        window = Window(partition, Ordering.written(call.order, scope.checked), WHOLE)
    return substituted(term, {each: window.over(each, scope.rows) for each in reductions})
