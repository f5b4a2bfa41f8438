"""Speedup and scaleup: how the load changes with the number of servers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mpcflow.api.flow import Flow
from mpcflow.api.plan import FORMAT
from mpcflow.base.errors import MpcflowError, whole_number
from mpcflow.logical.lowering import node_of
from mpcflow.planning.figures import Json
from mpcflow.predict.totals import weakest
from mpcflow.report.views import Scaling


def speedup(flow: Flow, ps: Iterable[int], measure: bool = False, **options: Any) -> Scaling:
    """f(p) = L(IN, 1) / L(IN, p) for each of `ps`, and the δ that fits L = O(IN / p^δ).

    The loads are predicted, or with `measure` taken from runs. `options` are those of `plan`.
    """
    wanted = _whole_numbers(ps, "ps")
    points = {p: _point(flow, p, 1, measure, options) for p in dict.fromkeys([1, *wanted])}
    return _scaling("speedup", points[1], [points[p] for p in wanted])


def scaleup(
    make_flow: Callable[[int], Flow],
    p: int,
    ts: Iterable[int],
    measure: bool = False,
    **options: Any,
) -> Scaling:
    """g(t) = L(IN, p) / L(t·IN, t·p) for each of `ts`. `make_flow(t)` has `t` times the input.

    The loads are predicted, or with `measure` taken from runs. `options` are those of `plan`.
    """
    if not callable(make_flow):
        raise MpcflowError("scaleup: make_flow must be a function of t that returns a flow.")
    p, wanted = whole_number(p, "p", least=1), _whole_numbers(ts, "ts")
    points = {
        t: _point(make_flow(t), t * p, t, measure, options) for t in dict.fromkeys([1, *wanted])
    }
    return _scaling("scaleup", points[1], [points[t] for t in wanted])


def _whole_numbers(values: Iterable[int], option: str) -> list[int]:
    listed = list(values) if isinstance(values, Iterable) else []
    if not listed:
        raise MpcflowError(f"{option} is {values!r}. Give a list, such as [1, 2, 4, 8].")
    return [whole_number(value, f"each of {option}", least=1) for value in listed]


def _point(flow: Flow, p: int, t: int, measure: bool, options: dict[str, Any]) -> Json:
    node_of(flow, "speedup and scaleup")
    plan = flow.plan(p, **options)
    figures = (plan.run().report if measure else plan).to_dict()
    totals = figures["measured" if measure else "predicted"]
    loads = {"IN": figures["input"]["rows"], "L": totals["L"], "L_data": totals["L_data"]}
    cut = {"at_least": True} if totals.get("at_least") else {}
    return {"p": p, "t": t, **loads, "basis": totals.get("basis", "measured"), **cut}


def _scaling(kind: str, base: Json, points: Sequence[Json]) -> Scaling:
    bases = {point["basis"] for point in (base, *points)}
    fitted = points if len({point["p"] for point in points}) > 1 else [base, *points]
    # Loads of some turns say nothing of how those of all turns compare.
    at_least = any("at_least" in point for point in (base, *points))
    figures = {
        "format": FORMAT,
        "kind": kind,
        "basis": "measured" if bases == {"measured"} else weakest(bases),
        "delta": None if at_least else _delta(fitted),
        **({"at_least": True} if at_least else {}),
        "points": [
            point | {"ratio": _ratio(base, point, "L"), "ratio_data": _ratio(base, point, "L_data")}
            for point in points
        ],
    }
    return Scaling(lambda: copy.deepcopy(figures))


def _ratio(base: Json, point: Json, load: str) -> float | None:
    known = base[load] and point[load] and "at_least" not in base | point
    return base[load] / point[load] if known else None


def _delta(points: Sequence[Json]) -> float | None:
    """The least-squares slope of log(IN / L_data) on log p. Without IN, t stands in for it."""
    sized = all(point["IN"] for point in points)
    known = [point for point in points if point["L_data"]]
    if len({point["p"] for point in known}) < 2:
        return None
    gains = [point["IN" if sized else "t"] / point["L_data"] for point in known]
    return float(np.polyfit(np.log([point["p"] for point in known]), np.log(gains), 1)[0])
