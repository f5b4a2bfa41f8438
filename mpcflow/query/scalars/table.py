"""The translation of one row-wise node of SQL. Each family registers its own, on import."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa
from sqlglot import exp

from mpcflow.expr.builder import Expr
from mpcflow.query.scalars import casts, conditions, maths, nested, text, times  # noqa: F401
from mpcflow.query.scalars.registry import TRANSLATIONS
from mpcflow.query.scalars.values import Value

NAMES = sorted(key for key in TRANSLATIONS if isinstance(key, str))


def translate(
    node: exp.Expr,
    sub: Callable[[exp.Expression], Expr],
    type_of: Callable[[Expr], pa.DataType],
) -> Expr | None:
    """The value of `node`, whose operands `sub` translates. None if it is no known function."""
    key = node.name.lower() if isinstance(node, exp.Anonymous) else type(node)
    if key not in TRANSLATIONS:
        return None
    return Expr(TRANSLATIONS[key](node, lambda arg: Value(sub(arg)._node, type_of)).term)
