"""Seeded rows with nulls, NaN and ties, for windows and quantiles."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa


def rows(seed, count=150):
    """Most rows have one key, and many of those one `t`, so partitions and peers span servers."""
    rng = np.random.default_rng(seed)

    def column(values, kind, weights=None):
        drawn = rng.choice(len(values), count, p=weights)
        return pa.array([values[i] for i in drawn], kind)

    day = datetime.date(2020, 1, 1)
    noon = datetime.datetime(2020, 1, 1, 12)
    return pa.table(
        {
            "id": np.arange(count),
            "k": column(["a", "b", "c", "d", None], pa.string(), [0.04, 0.7, 0.02, 0.14, 0.1]),
            "t": column([*range(20), *[7] * 12, None, None], pa.int32()),
            "f": column([0.0, -0.0, 0.5, 1, 2.5, 3, np.inf, -np.inf, np.nan, None], pa.float64()),
            "x": column([*range(-5, 9), None, None], pa.int64()),
            "y": column([*(np.arange(-40, 40) / 8), None], pa.float64()),
            "d": column([*(Decimal(i) / 4 for i in range(-9, 30)), None], pa.decimal128(9, 2)),
            "day": column([*(day + datetime.timedelta(i) for i in range(15)), None], pa.date32()),
            "ts": column(
                [noon + datetime.timedelta(hours=i) for i in range(60)], pa.timestamp("us")
            ),
            "s": column(["", "p", "q", "rr", None], pa.string()),
            "c": column([True, True, False, None], pa.bool_()),
        }
    )
