"""The sets of keys that GROUPING SETS, ROLLUP and CUBE stand for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations, product

from sqlglot import exp

from mpcflow.base.limits import MAX_GROUPING_SETS
from mpcflow.query.text import mistake

_Sets = list[list[exp.Expr]]


def grouping_sets(clause: exp.Expr) -> _Sets:
    """The keys of each set. A plain GROUP BY has one set."""
    parts = list(clause.expressions)
    for key in ("rollup", "cube", "grouping_sets"):
        for each in clause.args.get(key) or []:
            # `GROUP BY a, b WITH ROLLUP` leaves the keys outside it.
            parts = [*parts, each] if each.expressions else [type(each)(expressions=parts)]
    choices = list(map(_sets_of, parts))
    _require_few(clause, math.prod(map(len, choices)))
    return [[node for part in each for node in part] for each in product(*choices)]


def _sets_of(node: exp.Expr) -> _Sets:
    if isinstance(node, exp.GroupingSets):
        return [each for part in node.expressions for each in _sets_of(part)]
    if isinstance(node, exp.Paren):
        return _sets_of(node.this)
    if not isinstance(node, exp.Rollup | exp.Cube):
        return [node.expressions if isinstance(node, exp.Tuple) else [node]]
    units, sizes = [_sets_of(each)[0] for each in node.expressions], len(node.expressions)
    if isinstance(node, exp.Rollup):
        chosen: list[Sequence[list[exp.Expr]]] = [units[:n] for n in range(sizes, -1, -1)]
    else:
        _require_few(node, 2**sizes)
        chosen = [each for n in range(sizes, -1, -1) for each in combinations(units, n)]
    return [[key for unit in each for key in unit] for each in chosen]


def _require_few(node: exp.Expr, sets: int) -> None:
    if sets > MAX_GROUPING_SETS:
        raise mistake(
            node,
            f"this makes {sets:,} grouping sets, and the limit is {MAX_GROUPING_SETS}. "
            "List those that you need in GROUPING SETS.",
        )
