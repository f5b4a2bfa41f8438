"""Picking one of the alternatives that a user's `defer` returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from mpcflow.compiler.rounds import rounds_after
from mpcflow.physical.nodes import Node, Shuffle
from mpcflow.predict.sketching.sketcher import Sketcher


def least_load(
    sketcher: Sketcher, alternatives: Mapping[str, Node], inputs: Sequence[Node]
) -> tuple[str, str] | None:
    """The alternative whose fullest round is the lightest, and why. None if none is predicted."""
    loads = {name: _load(sketcher, root, inputs) for name, root in alternatives.items()}
    known = {name: load for name, load in loads.items() if load is not None}
    if not known:
        return None
    figures = (f"{n}: L ≈ {known[n]:,} rows" if n in known else f"{n}: unknown" for n in loads)
    return min(known, key=known.__getitem__), f"it has the least load ({'; '.join(figures)})"


def _load(sketcher: Sketcher, root: Node, inputs: Sequence[Node]) -> int | None:
    rounds = rounds_after(inputs, root)
    stages = [node for node in rounds if isinstance(node, Shuffle)]
    sketcher.sketch(dict.fromkeys(stages, ()))
    if any(stage not in sketcher.made for stage in stages):
        return None
    loads: dict[int, np.ndarray | float] = defaultdict(float)
    for stage in stages:
        loads[rounds[stage]] = loads[rounds[stage]] + sketcher.made[stage].spread.rows
    return round(max((float(np.max(rows)) for rows in loads.values()), default=0))
