"""Aggregates that are formulas of others.

Each gets `of(function, *values)`, which aggregates the rows that have no null argument, and then
its arguments as doubles.
"""

from __future__ import annotations

from collections.abc import Callable

from mpcflow.expr.builder import Expr, when

Of = Callable[..., Expr]


def _slope(of: Of, y: Expr, x: Expr) -> Expr:
    return of("covar_pop", y, x) / of("var_pop", x)


def _intercept(of: Of, y: Expr, x: Expr) -> Expr:
    return when(of("var_pop", x) != 0, of("mean", y) - _slope(of, y, x) * of("mean", x))


def _r2(of: Of, y: Expr, x: Expr) -> Expr:
    fit = when(of("var_pop", y) == 0, 1.0).otherwise(of("corr", y, x) ** 2)
    return when(of("var_pop", x) != 0, fit)


def _skewness(of: Of, x: Expr) -> Expr:
    n, mean, variance = of("count"), of("mean", x), of("var_pop", x)
    third = of("mean", x**3) - 3 * mean * variance - mean**3
    return when((n > 2) & (variance > 0), (n * (n - 1.0)) ** 0.5 / (n - 2) * third / variance**1.5)


def _kurtosis_pop(of: Of, x: Expr) -> Expr:
    mean, variance = of("mean", x), of("var_pop", x)
    fourth = of("mean", x**4) - 4 * mean * of("mean", x**3) + 6 * mean**2 * variance + 3 * mean**4
    return when(variance > 0, fourth / variance**2 - 3)


def _kurtosis(of: Of, x: Expr) -> Expr:
    n = of("count").cast("float64")
    return when(n > 3, (n - 1) * ((n + 1) * _kurtosis_pop(of, x) + 6) / ((n - 2) * (n - 3)))


def _geometric_mean(of: Of, x: Expr) -> Expr:
    return of("mean", x.log()).exp()


def _weighted_mean(of: Of, x: Expr, weight: Expr) -> Expr:
    return of("sum", x * weight) / of("sum", weight)


FORMULAS: dict[str, Callable[..., Expr]] = {
    "regr_count": lambda of, y, x: of("count"),
    "regr_avgx": lambda of, y, x: of("mean", x),
    "regr_avgy": lambda of, y, x: of("mean", y),
    "regr_sxx": lambda of, y, x: of("count") * of("var_pop", x),
    "regr_syy": lambda of, y, x: of("count") * of("var_pop", y),
    "regr_sxy": lambda of, y, x: of("count") * of("covar_pop", y, x),
    "regr_slope": _slope,
    "regr_intercept": _intercept,
    "regr_r2": _r2,
    "sem": lambda of, x: of("std_pop", x) / of("count") ** 0.5,
    "skewness": _skewness,
    "kurtosis": _kurtosis,
    "kurtosis_pop": _kurtosis_pop,
    **dict.fromkeys(("geomean", "geometric_mean"), _geometric_mean),
    **dict.fromkeys(("weighted_avg", "wavg"), _weighted_mean),
}
