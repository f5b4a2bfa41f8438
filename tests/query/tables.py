"""Three small tables with nulls and ties, and comparing a query on them with DuckDB."""

import numpy as np
import pyarrow as pa

import mpcflow as mf
from benchmarks.sql.answers import rows_of
from benchmarks.sql.comparing import difference
from tests.helpers import duck


def _table(rows, seed):
    rng = np.random.default_rng(seed)

    def column(values):
        return pa.array(rng.choice(values, rows), mask=rng.random(rows) < 0.15)

    words = ["", "ab", "b", "cba", "É"]
    return pa.table({"id": np.arange(rows), "a": column(4), "b": column(4), "s": column(words)})


TABLES = {"t": _table(24, 1), "u": _table(14, 2), "v": _table(9, 3)}


def check(query, *, ordered=False, tables=TABLES, **options):
    got, expected = mf.sql(query, tables).collect(**options), duck(query, **tables)
    assert difference(rows_of(got), rows_of(expected), ordered=ordered) is None, query
