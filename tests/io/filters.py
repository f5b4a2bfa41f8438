"""Random filters on columns of every type, with values that lie close together or at the edges."""

import datetime as dt
import math
import operator
from decimal import Decimal

import pyarrow as pa

import mpcflow as mf
from mpcflow.expr.conditions import conditions_of
from mpcflow.expr.evaluate import Evaluator
from tests.io.scans import whole

_FLOATS = [0.0, -0.0, 0.1, 0.5, -1.5, 2.0**53, math.inf, -math.inf, math.nan]
_DECIMALS = [Decimal(text) for text in ("0.1", "0.3", "-0.1", "0", "5", "-999.9")]
_TEXTS = ["", "a", "A", "ab", "a b", "é", "z" * 80, "z" * 80 + "a", "10", "9", "\U0001f600"]
# The hour that New York has twice, and instants a microsecond apart.
_INSTANTS = [
    *(dt.datetime(2023, 11, 5, h, m, tzinfo=dt.UTC) for h in (4, 5, 6) for m in (0, 30)),
    dt.datetime(1969, 12, 31, 23, 59, 59, tzinfo=dt.UTC),
]
_FINE = [*_INSTANTS, *(_INSTANTS[2] + dt.timedelta(microseconds=n) for n in (1, 999, 1001))]
_NAIVE = [each.replace(tzinfo=None) for each in _FINE]
_DAYS = [dt.date(1, 1, 1), dt.date(1969, 12, 31), dt.date(2023, 11, 5), dt.date(9999, 12, 31)]

VALUES = {
    pa.bool_(): [True, False],
    pa.int8(): [-128, -1, 0, 5, 127],
    pa.int32(): [-(2**31), -1, 0, 5, 300],
    pa.int64(): [-(2**63), 0, 5, 2**53, 2**53 + 1, 2**63 - 1],
    pa.uint8(): [0, 5, 200],
    pa.uint32(): [0, 5, 2**31, 2**32 - 1],
    pa.uint64(): [0, 5, 2**63, 2**64 - 1],
    pa.float16(): [0.0, -0.0, 0.5, -1.5, math.inf, math.nan],
    pa.float32(): _FLOATS,
    pa.float64(): _FLOATS,
    pa.decimal32(4, 1): _DECIMALS,
    pa.decimal128(4, 1): _DECIMALS,
    pa.decimal128(38, 18): [*_DECIMALS, Decimal("0.100000000000000001"), Decimal(10**19 + 1)],
    pa.decimal256(50, 2): _DECIMALS,
    pa.string(): _TEXTS,
    pa.large_string(): _TEXTS,
    pa.string_view(): _TEXTS,
    pa.dictionary(pa.int8(), pa.string()): _TEXTS,
    pa.binary(): [b"", b"a", b"\x80", b"\xff\x00"],
    pa.binary(1): [b"\x00", b"a", b"\x80"],
    pa.date32(): _DAYS,
    pa.date64(): _DAYS,
    pa.time32("s"): [dt.time(0), dt.time(12), dt.time(23, 59, 59)],
    pa.time64("ns"): [dt.time(0), dt.time(0, 0, 0, 1), dt.time(12)],
    pa.duration("ms"): [dt.timedelta(seconds=n) for n in (-1, 0, 1, 86400)],
    pa.timestamp("s"): _NAIVE[: len(_INSTANTS)],
    pa.timestamp("us"): _NAIVE,
    pa.timestamp("ns"): _NAIVE,
    pa.timestamp("s", "America/New_York"): _INSTANTS,
    pa.timestamp("us", "America/New_York"): _FINE,
    pa.timestamp("us", "UTC"): _FINE,
}


def random_rows(rng, kind, rows):
    """Column `x` in runs of equal and near values, so that statistics are narrow, and an `id`."""
    values = []
    while len(values) < rows:
        values += rng.choices(rng.sample([*VALUES[kind], None], 2), k=rng.randint(1, 4))
    return pa.table({"x": pa.array(values[:rows], kind), "id": range(rows)})


def random_filter(rng, *kinds):
    """A comparison of `x` with values that a column of one of `kinds` may have."""
    x, values = mf.col("x"), [value for kind in kinds for value in VALUES[kind]]
    compare = rng.choice([operator.eq, operator.lt, operator.le, operator.gt, operator.ge])
    return rng.choice(
        [
            compare(x, rng.choice(values)),
            compare(mf.lit(rng.choice(values)), x),
            x.is_in(rng.sample(VALUES[rng.choice(kinds)], 2)),
            x.between(rng.choice(values), rng.choice(values)),
        ]
    )


def passing_ids(flow, condition):
    """The `id`s that pass, and how many rows the reader gave, without the cost of a plan."""
    test = Evaluator(condition._node, flow.schema, "filter")
    read = whole(flow, 2, conditions=conditions_of(condition._node, flow.schema))
    return sorted(read["id"].filter(test(read)).to_pylist()), read.num_rows


def check_skipping(rng, flow, *kinds, tries=25):
    """Skipping changes no answer. Gives the number of filters that skipped some rows."""
    rows, skipping = mf.from_data(whole(flow)), 0
    for _ in range(tries):
        condition = random_filter(rng, *kinds)
        expected, everything = passing_ids(rows, condition)
        got, read = passing_ids(flow, condition)
        assert got == expected, condition
        skipping += read < everything
    return skipping
