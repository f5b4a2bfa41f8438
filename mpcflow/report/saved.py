"""Reading a plan, a report or a scaling curve back from its JSON."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NoReturn

from mpcflow.base.errors import MpcflowError
from mpcflow.report.reading import Figures
from mpcflow.report.wording import clip, safe

FORMAT = 1


class _Number:
    """In a shape: a finite number."""


class _Count(_Number):
    """In a shape: a number that is not negative."""


class _PerServer:
    """In a shape: a count for each server, or for any number of a Dask job's partitions."""


# A shape is a type, a dict of shapes, a list of one shape, or a tuple of choices. A key that
# ends in "?" may be null or missing.
_COUNT = (_Count, None)
_LOADS = {"rows": (_PerServer, None), "bytes": (_PerServer, None), "L?": _Count}
_OUTPUT = {
    "inputs?": [str],
    "predicted": {**_LOADS, "basis": str, "low?": _Count, "high?": _Count, "why?": str},
    "measured": (_LOADS, None),
    "error?": _Number,
    "join?": {"pairs": _Count, "key": list, "key_pairs": _Count, "server?": int},
    "key_columns?": [str],
    "heavy_keys": [{"key": list, "rows": _Count, "server?": int}],
}
_ROUND_LOAD = {"basis?": str, "L?": _Count, "L_bytes?": _Count}
_TOTALS = {
    **dict.fromkeys(("r", "L", "C", "L_bytes", "C_bytes", "r_data", "L_data"), _COUNT),
    "bytes_basis?": str,
    "OUT?": _Count,
    "rpL?": _Count,
    "at_least?": bool,
}
_BOUND_LOAD = {"load": _Count, "ratio": _COUNT}
_BOUND = {"formula": str, "worst_case": bool, "predicted?": _BOUND_LOAD, "measured?": _BOUND_LOAD}
_WORKER = {"name": object, **dict.fromkeys(("servers", "rows", "bytes", "crossed_bytes"), _Count)}
_POINT = dict.fromkeys(("IN", "L", "L_data", "ratio", "ratio_data"), _COUNT)
_SCALING = {
    "kind": str,
    "basis": str,
    "delta": (_Number, None),
    "at_least?": bool,
    "points": [{**_POINT, "p": int, "t": _Count, "at_least?": bool}],
}
_MEMORY = {
    "per_worker": _Count,
    "limit": _COUNT,
    **dict.fromkeys(("why?", "stage?", "warning?"), str),
    **dict.fromkeys(("round?", "turn?"), int),
    **dict.fromkeys(("unspillable?", "if_written?"), _Count),
    "would_do?": [{"workers": _COUNT, "limit": _Count, "threads": int}],
}
_PLAN = {
    "p": int,
    "model": str,
    "predict": str,
    "budget?": {"unit": str, "limit": _Count},
    "input": {"rows": _COUNT, "bytes": _COUNT},
    "sources?": [{"name": str, "rows": _COUNT, "skipped_rows?": _Count, "left_out?": dict}],
    "rounds": [
        {
            "index": int,
            "turn?": int,
            "predicted?": _ROUND_LOAD,
            "measured?": _ROUND_LOAD,
            "stages": [{**_OUTPUT, "name": str, "router": str, "control": bool, "code?": str}],
        }
    ],
    "output": _OUTPUT,
    "predicted": {**_TOTALS, "basis": str},
    "measured": (_TOTALS, None),
    "operators?": [
        {
            "name": str,
            "strategy": str,
            "reason": str,
            "details": dict,
            "stages?": [str],
            "bound": (_BOUND, None),
        }
    ],
    "dask?": {"version": str, "shuffle_methods": [str]},
    "memory?": _MEMORY,
    "notes?": [str],
    "advice?": [str],
    "planning?": {"rows_read": _Count, "seconds": _Count},
    "stateful?": {"r": _COUNT, "L": _COUNT, "limit": _COUNT},
    "run?": {"seconds": _Count, "crossed_bytes": _Count, "workers": [_WORKER]},
    "scaling?": [_SCALING],
}


def load_report(path: str | os.PathLike[str]) -> Figures:
    """The figures in a file that holds a `to_dict()` as JSON, checked so that they can be drawn."""
    name = safe(path)
    try:
        figures = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise MpcflowError(f"cannot read {name}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        _refuse(name, f"it is not JSON ({error})")
    if not isinstance(figures, dict) or not isinstance(figures.get("format"), int):
        _refuse(name, 'it has no "format" number')
    if figures["format"] > FORMAT:
        raise MpcflowError(
            f"{name} has format {figures['format']}, and this mpcflow reads format {FORMAT}. "
            "Upgrade mpcflow."
        )
    shape = _SCALING if is_scaling(figures) else _PLAN
    if flaw := _flaw(figures, shape, "", None if figures.get("dask") else figures.get("p")):
        _refuse(name, flaw.lstrip("."))
    return figures


def is_scaling(figures: Figures) -> bool:
    """Whether these are the figures of a speedup or a scaleup, not of a plan or a report."""
    return "points" in figures


def _refuse(name: str, why: str) -> NoReturn:
    raise MpcflowError(
        f"{name} is not a saved plan or report: {why}. "
        "Save one with: mpcflow run FILE.py --json > report.json"
    ) from None


def _flaw(value: Any, shape: Any, where: str, p: object) -> str | None:
    """The first place in which `value` is not of `shape`."""
    if isinstance(shape, tuple):
        return None if value is None else _flaw(value, shape[0], where, p)
    if isinstance(shape, dict) and isinstance(value, dict):
        flaws = (_key_flaw(value, key, inner, where, p) for key, inner in shape.items())
        return next(filter(None, flaws), None)
    if shape is _PerServer and isinstance(value, list):
        if p is not None and len(value) != p:
            return f"{where} has {len(value)} entries for {p} servers"
        shape = [_Count]
    if isinstance(shape, list) and isinstance(value, list):
        flaws = (_flaw(item, shape[0], f"{where}[{i}]", p) for i, item in enumerate(value))
        return next(filter(None, flaws), None)
    if isinstance(shape, type) and _is_a(value, shape):
        return None
    return f"{where} cannot be {clip(json.dumps(value), 40)}"


def _key_flaw(value: Figures, key: str, shape: Any, where: str, p: object) -> str | None:
    name = key.removesuffix("?")
    if key.endswith("?") and value.get(name) is None:
        return None
    if name not in value:
        return f"{where}.{name} is missing"
    return _flaw(value[name], shape, f"{where}.{name}", p)


def _is_a(value: Any, kind: type) -> bool:
    if issubclass(kind, _Number):
        least = 0 if kind is _Count else -1e300
        return isinstance(value, int | float) and least <= value <= 1e300
    return isinstance(value, int) and 0 <= value < 2**63 if kind is int else isinstance(value, kind)
