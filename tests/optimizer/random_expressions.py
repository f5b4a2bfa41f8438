"""Random tables, and random expressions on them, each written in Python and in SQL."""

import datetime as dt
import math
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa

_WHOLE = [-3, 0, 1, 2, 2, 5, 9]
# Sums of these are exact in any order.
_FLOATS = [-1.5, -0.0, 0.0, 0.5, 2.0, 5.0, math.nan, math.inf]
_WORDS = ["", "a", "ab", "B", "é", "7"]
VALUES = {
    pa.int8(): _WHOLE,
    pa.int32(): _WHOLE,
    pa.int64(): [*_WHOLE, 300],
    pa.float32(): _FLOATS,
    pa.float64(): _FLOATS,
    pa.decimal128(6, 2): [Decimal(text) for text in ("-1.25", "0.00", "0.10", "2.00")],
    pa.string(): _WORDS,
    pa.dictionary(pa.int32(), pa.string()): _WORDS,
    pa.bool_(): [False, True],
    pa.date32(): [dt.date(1969, 12, 31), dt.date(2024, 2, 29), dt.date(2024, 3, 1)],
    pa.timestamp("us"): [dt.datetime(2024, 2, 29), dt.datetime(2024, 2, 29, 0, 0, 0, 1)],
}
_TYPES = {
    "TINYINT": pa.int8(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DECIMAL": pa.decimal128(6, 2),
    "VARCHAR": pa.string(),
    "BOOLEAN": pa.bool_(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
}
_FAMILIES = {"TINYINT": "INTEGER", "BIGINT": "INTEGER", "FLOAT": "DOUBLE"}


class Text(NamedTuple):
    python: str
    sql: str


def family(kind):
    """One of DuckDB's types, whatever its width."""
    return _FAMILIES.get(kind, kind.partition("(")[0])


def random_table(rng, names):
    """Few values, so that there are ties and partners. Sorted ones let a reader skip row groups."""
    rows, columns = rng.choice([0, 1, 6, 20, 20, 50, 50, 50]), {}
    for place, name in enumerate(names):
        kind = rng.choice(list(VALUES)[: None if place else 3])
        pool = [*VALUES[kind], *[None] * rng.choice([0, 1, 1, 4])]
        values = rng.choices(pool, k=rows)
        columns[name] = pa.array(rng.choice([values, sorted(values, key=pool.index)]), kind)
    return pa.table(columns)


class Expressions:
    """On `columns`, a dict of DuckDB's types. `holds(sql)` is whether no row contradicts that."""

    def __init__(self, rng, columns, holds):
        self._rng, self._columns, self._holds = rng, columns, holds

    def condition(self, depth=2):
        rng = self._rng
        if depth and rng.random() < 0.4:
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            both = _joined(a, "&", b, "and")
            negated = Text(f"(~{a.python})", f"(not {a.sql})")
            return rng.choice([both, both, _joined(a, "|", b, "or"), negated])
        name = rng.choice(list(self._columns))
        x, kind = _column(name), self._columns[name]
        symbol = rng.choice(["==", "!=", "!=", "<", "<=", ">", ">="])
        a, b = self._literal(kind), self._literal(kind)
        options = [
            *[_joined(x, symbol, a)] * 3,
            _joined(x, symbol, self._alike(kind)),
            Text(f"{x.python}.is_null()", f"({x.sql} is null)"),
            Text(f"(~{x.python}.is_null())", f"({x.sql} is not null)"),
            Text(f"{x.python}.is_in([{a.python}, {b.python}])", f"({x.sql} in ({a.sql}, {b.sql}))"),
        ]
        options += [_joined(each, symbol, Text("9", "9")) for each in self._risky(name)] * 4
        return rng.choice(options)

    def value(self):
        rng = self._rng
        name = rng.choice(list(self._columns))
        x, kind = _column(name), self._columns[name]
        y, test, fill = self._alike(kind), self.condition(1), self._literal(kind)
        options = [
            x,
            test,
            Text("3", "3::bigint"),
            Text(f"{x.python}.fill_null({y.python})", f"coalesce({x.sql}, {y.sql})"),
            Text(f"{x.python}.fill_null({fill.python})", f"coalesce({x.sql}, {fill.sql})"),
            Text(f"when({test.python}, {x.python})", f"(case when {test.sql} then {x.sql} end)"),
            *self._risky(name),
        ]
        if family(kind) in ("INTEGER", "DOUBLE"):
            options += [_joined(x, symbol, y) for symbol in "+-*"]
            options.append(Text(f"{x.python}.cast('float64')", f"{x.sql}::double"))
        if family(kind) == "DECIMAL":
            options.append(_joined(x, "+", y))
        if kind == "VARCHAR":
            options.append(_joined(x, "+", y, "||"))
            options.append(Text(f"{x.python}.call('utf8_upper')", f"upper({x.sql})"))
        return rng.choice(options)

    def _risky(self, name):
        """What is safe on these rows, but fails on rows that an earlier step may have removed."""
        x, kind = _column(name), self._columns[name]
        if family(kind) == "INTEGER" and self._holds(f"{x.sql} != 0"):
            return [_joined(Text("60", "60"), "//", x)]
        if kind == "VARCHAR" and self._holds(f"{x.sql} = '7'"):
            return [Text(f"{x.python}.cast('int32')", f"{x.sql}::integer")]
        return []

    def _alike(self, kind):
        names = [name for name, other in self._columns.items() if family(other) == family(kind)]
        return _column(self._rng.choice(names))

    def _literal(self, kind):
        value = self._rng.choice(VALUES[_TYPES[kind.partition("(")[0]]])
        python = f"float('{value}')" if isinstance(value, float) else repr(value)
        return Text(python, f"'{value}'::{kind}")


def _column(name):
    return Text(f"col({name!r})", name)


def _joined(a, symbol, b, sql=None):
    return Text(f"({a.python} {symbol} {b.python})", f"({a.sql} {sql or symbol} {b.sql})")
