"""Random queries on the tables of tables.py: joins, subqueries, groups, windows and sets."""

import random
from itertools import count

COMPARISONS = ("=", "=", "=", "<>", "<", "<=", ">", ">=")
_KEYS = ("=", "=", "=", "is not distinct from")


class Queries:
    """Every query and table has the integer columns `a` and `b`, so that any fits anywhere."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"x{number}" for number in count())

    def pick(self, *makers):
        maker = self.random.choice(makers)
        return maker() if callable(maker) else maker

    def value(self, seen, depth):
        def column():
            return f"{self.random.choice(seen)}.{self.pick('a', 'b')}"

        simple = (column,) * 8 + (
            lambda: str(self.random.randrange(3)),
            lambda: f"({column()} {self.pick('+', '-')} {column()})",
            lambda: f"coalesce({column()}, {column()})",
            lambda: f"case when {self.condition(seen, 0)} then {column()} end",
        )
        return self.pick(*simple, *[lambda: self.scalar(seen, depth - 1)] * 2 * (depth > 0))

    def aggregate(self, table):
        function = self.pick("count", "sum", "min", "max")
        distinct = self.pick("", "", "distinct ")
        return self.pick("count(*)", *[f"{function}({distinct}{table}.{self.pick('a', 'b')})"] * 3)

    def scalar(self, outer, depth):
        source, own = self.source(outer, depth)
        where = self.where([*own, *outer], depth)
        return self.pick(
            *[lambda: f"(select {self.aggregate(own[0])} from {source} {where})"] * 3,
            lambda: f"(select {own[0]}.a from {source} {where} order by 1 limit 1)",
        )

    def condition(self, seen, depth):
        def comparison():
            return f"{self.value(seen, depth)} {self.pick(*COMPARISONS)} {self.value(seen, 0)}"

        def nested():
            query, value = self.query(seen, depth - 1), self.value(seen, 0)
            quantified = f"{self.pick(*COMPARISONS)} {self.pick('any', 'all')}"
            negated = self.pick("", "not ")
            return self.pick(
                f"{negated}exists ({query})",
                f"{value} {negated}in (select b from ({query}))",
                f"{value} {quantified} (select a from ({query}))",
            )

        return self.pick(
            *[comparison] * 4,
            lambda: f"{self.value(seen, 0)} is {self.pick('', 'not ')}null",
            lambda: f"({self.condition(seen, depth)} {self.pick('or', 'and')} {comparison()})",
            *[nested] * 3 * (depth > 0),
        )

    def where(self, seen, depth):
        parts = [self.condition(seen, depth) for _ in range(self.pick(0, 1, 1, 1, 2))]
        return f"where {' and '.join(parts)}" if parts else ""

    def table(self, outer, depth):
        nested = [lambda: f"({self.query(outer, depth - 1)})"] * (depth > 0)
        name = next(self.names)
        return f"{self.pick('t', 'u', 'v', *nested)} {name}", name

    def source(self, outer, depth):
        text, name = self.table(outer, depth)
        own = [name]
        for _ in range(self.pick(0, 0, 1, 1, 2, 3) if depth else self.pick(0, 0, 1)):
            how = self.pick("", "", "", "left", "left", "right", "full", "semi", "anti")
            table, name = self.table([], depth)
            keys = f"{self.value(own, 0)} {self.pick(*_KEYS)} {name}.{self.pick('a', 'b')}"
            further = self.condition([*own, name], 0)
            text += (
                f" {how} join {table} on {self.pick(keys, keys, further, f'{keys} and {further}')}"
            )
            own += [] if how in ("semi", "anti") else [name]
        return text, own

    def window(self, own):
        keys = self.pick("", f"partition by {self.value(own, 0)}")
        order = f"order by {own[0]}.b {self.pick('', 'desc')} {self.pick('', 'nulls first')}"
        frame = self.pick("", "range between 1 preceding and 1 following")
        return self.pick(
            f"{self.pick('rank', 'dense_rank')}() over ({keys} {order})",
            f"{self.aggregate(own[-1])} over ({keys} {self.pick('', f'{order} {frame}')})",
        )

    def select(self, outer, depth):
        source, own = self.source(outer, depth)
        seen = [*own, *own, *outer]
        rest, key = f"from {source} {self.where(seen, depth)}", f"{own[-1]}.a"
        distinct = self.pick("", "", "distinct")
        grouping = self.pick(key, key, f"rollup ({key})", f"{key} having count(*) > 1")
        return self.pick(
            *[lambda: f"select {distinct} {key} a, {self.value(seen, depth)} b {rest}"] * 3,
            lambda: f"select {key} a, {self.aggregate(own[0])} b {rest} group by {grouping}",
            lambda: f"select {self.aggregate(own[-1])} a, {self.aggregate(own[0])} b {rest}",
            lambda: f"select {key} a, {self.window(own)} b {rest}",
            lambda: f"select {key} a, {own[0]}.b b {rest} order by 1, 2 desc limit 4 offset 1",
        )

    def report(self):
        """Aggregates of several joins, which the optimizer has most ways to change."""
        own, joins = [next(self.names)], []
        for _ in range(self.pick(1, 2, 2, 3, 4)):
            table, name = self.table([], self.pick(0, 0, 1))
            others = [self.random.choice(own) for _ in range(self.pick(1, 1, 2))]
            keys = [f"{n}.{self.pick('a', 'b')} = {name}.{self.pick('a', 'b')}" for n in others]
            how = self.pick("", "", "", "", "left", "semi", "anti")
            joins.append(f"{how} join {table} on {' and '.join(keys)}")
            own += [] if how in ("semi", "anti") else [name]
        measured, keys = self.random.choice(own), self.pick("", f"{own[0]}.a,", f"{own[-1]}.b,")
        measures = f"{self.aggregate(measured)}, {self.aggregate(measured)}"
        source = f"t {own[0]} {' '.join(joins)} {self.where(own, self.pick(0, 0, 1))}"
        return f"select {keys} {measures} from {source} group by all"

    def query(self, outer=(), depth=2):
        def combined():
            how = f"{self.pick('union', 'intersect', 'except')} {self.pick('', 'all')}"
            return f"({self.select(outer, depth)}) {how} ({self.select(outer, 0)})"

        return self.pick(*[lambda: self.select(outer, depth)] * 6, combined)
