"""The functions that start an expression over many rows, without a column."""

from __future__ import annotations

from mpcflow.base.errors import whole_number
from mpcflow.expr.builder import Expr
from mpcflow.expr.reductions import Reduction


def count() -> Expr:
    """The number of rows."""
    return Expr(Reduction("count", ()))


def row_number() -> Expr:
    """A row's place in its window, from 1."""
    return Expr(Reduction("row_number", ()))


def rank() -> Expr:
    """One more than the number of rows before this one and its ties."""
    return Expr(Reduction("rank", ()))


def dense_rank() -> Expr:
    """The rank with no gaps after ties."""
    return Expr(Reduction("dense_rank", ()))


def percent_rank() -> Expr:
    """(rank - 1) / (rows - 1), or 0 for a single row."""
    return Expr(Reduction("percent_rank", ()))


def cume_dist() -> Expr:
    """The share of rows that come before this one or tie with it."""
    return Expr(Reduction("cume_dist", ()))


def ntile(n: int) -> Expr:
    """Which of `n` nearly equal runs of its window a row is in, from 1."""
    return Expr(Reduction("ntile", (), (whole_number(n, "ntile: n", least=1),)))
