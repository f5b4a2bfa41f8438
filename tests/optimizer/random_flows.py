"""Random flows. Each step is a line of Python, and a table that DuckDB computes from SQL.

In every such table, the column `pos` numbers the rows in the order that the flow gives them, if
that order is defined.
"""

import datetime
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import mpcflow as mf
from tests.optimizer.random_expressions import Expressions, family, random_table

# Where mpcflow's types are not DuckDB's: what counts as what. All others must be the same.
DIFFERENCES = {
    "HUGEINT": "BIGINT",  # a sum of integers
    pa.large_string(): pa.string(),  # DuckDB has one encoding of text
    pa.dictionary(pa.int32(), pa.string()): pa.string(),
}
_NAMES = "abcdefgh"
_MOST_ROWS = 600


@dataclass(frozen=True)
class Step:
    name: str  # of the variable, and of DuckDB's table
    python: str
    sql: str
    inputs: tuple
    ordered: bool
    columns: dict  # DuckDB's type for each
    rows: int

    def lineage(self):
        """The steps that lead here, and this one, each after its inputs."""
        earlier = {step.name: step for each in self.inputs for step in each.lineage()}
        return [*earlier.values(), self]

    def spelled_out(self):
        """Python that builds the same flow anew, from its sources."""
        return self.python.format(*(step.spelled_out() for step in self.inputs))

    def has_fixed_widths(self):
        """Text has none, and nor has a column of nulls that a union is yet to give a type."""
        untyped = ".union(" in self.python and "=None" in self.python
        return not untyped and "VARCHAR" not in self.columns.values()

    def line(self):
        return f"{self.name} = {self.python.format(*(step.name for step in self.inputs))}"


def valid_rows(column):
    """A user's function, which no rewrite can see into."""
    return lambda part: part.filter(pc.is_valid(part[column]))


class RandomFlows:
    """Builds flows with `rng`. Their files go into `folder`, and their tables into `connection`."""

    def __init__(self, rng, folder, connection):
        self._rng, self._folder, self._db = rng, folder, connection
        self._steps = []
        self._variables = {"mf": mf, "col": mf.col, "when": mf.when, "valid_rows": valid_rows}
        self._variables |= {"datetime": datetime, "Decimal": Decimal}

    def grow(self, length):
        """The last step of a new flow, made by up to `length` moves from a source."""
        moves = [
            *[self._filter] * 2,
            *[self._join] * 3,
            *[self._with_columns, self._union, self._rename] * 2,
            *(self._select, self._drop, self._aggregate, self._distinct),
            *(self._sort, self._sort_and_limit, self._limit, self._top_k),
            *(self._function, self._shuffle, self._guarded_division),
            *(self._explode, self._sample, self._sets, self._aggregate_expressions),
        ]
        step = self._source()
        for _ in range(length):
            with suppress(duckdb.OutOfRangeException):  # an overflow: both would refuse it
                after = self._rng.choice(moves)(step)
                if self._rng.random() < 0.4:  # something for the optimizer to move
                    after = self._filter(after)
                # An empty result hides most faults, so few are kept.
                if after.rows <= _MOST_ROWS and (after.rows or self._rng.random() < 0.25):
                    step = after
        return step

    def flow(self, step):
        for each in step.lineage():
            if each.name not in self._variables:
                exec(each.line(), self._variables)
        return self._variables[step.name]

    def expected(self, step):
        """DuckDB's rows."""
        return self._db.sql(f"select * exclude pos from {step.name} order by pos").to_arrow_table()

    def script(self, step):
        """What a person needs to repeat `step`."""
        lines = [f"{each.line()}\n    # {each.sql}" for each in step.lineage()]
        tables = [(name, x) for name, x in self._variables.items() if isinstance(x, pa.Table)]
        data = [f"{name} = {x.to_pydict()}  # {x.schema.types}" for name, x in tables]
        return "\n".join([*data, *lines])

    def _add(self, python, sql, *inputs, ordered=False):
        """`{0}` and `{1}` stand for the inputs. The query need only give `pos` if `ordered`."""
        name = f"t{len(self._steps)}"
        sql = sql.format(*(step.name for step in inputs))
        rows = self._db.sql(sql if ordered else f"select *, 0 as pos from ({sql})")
        kinds = dict(zip(rows.columns, map(str, rows.types), strict=True))
        # Cast at once, or a difference would spread to later steps.
        kept = [f"{c}::{DIFFERENCES.get(kind, kind)} as {c}" for c, kind in kinds.items()]
        table = rows.select(", ".join(kept))
        table.create(name)
        columns = {c: str(t) for c, t in zip(table.columns, table.types, strict=True) if c != "pos"}
        count = self._db.table(name).shape[0]
        self._steps.append(Step(name, python, sql, inputs, ordered, columns, count))
        return self._steps[-1]

    def _some(self, names, most=3):
        names = list(names)
        return self._rng.sample(names, self._rng.randint(1, min(most, len(names))))

    def _expressions(self, step):
        def holds(sql):
            return not self._db.sql(f"select 1 from {step.name} where not {sql}").fetchall()

        return Expressions(self._rng, step.columns, holds)

    def _source(self):
        rng, name = self._rng, f"data{len(self._steps)}"
        table = random_table(rng, rng.sample(_NAMES[:5], rng.randint(2, 4)))
        self._variables[name] = table
        self._db.register(name, table.append_column("pos", pa.array(range(len(table)), pa.int64())))
        path, form = self._folder / name, rng.choice(["memory", "memory", "file", "folders"])
        if form == "memory":
            return self._add(f"mf.from_data({name})", f"from {name}", ordered=True)
        if form == "file" or not len(table):
            pq.write_table(table, path, row_group_size=rng.choice([3, 8]))
            return self._add(f"mf.read_parquet({str(path)!r})", f"from {name}", ordered=True)
        key, *rest = table.column_names
        pq.write_to_dataset(table, path, [key], row_group_size=3, use_threads=False)
        python = f"mf.read_parquet({str(path)!r}, types=dict({key}='{table[key].type}'))"
        return self._add(python, f"select {', '.join(rest)}, {key} from {name}")

    def _other(self, step):
        """A second input: a new flow, or a part of this one, shared or written a second time."""
        if self._rng.random() < 0.5:
            return self.grow(self._rng.randint(0, 2))
        other = self._rng.choice(step.lineage())
        if self._rng.random() < 0.5:
            sql = f"select * {'' if other.ordered else 'exclude pos'} from {other.name}"
            other = self._add(other.spelled_out(), sql, ordered=other.ordered)
        return self._rng.choice([other, self._filter(other)])

    def _row_wise(self, step, python, columns, where="true"):
        listed = ", ".join([*columns, "pos"] if step.ordered else columns)
        sql = f"select {listed} from {{0}} where {where}"
        return self._add(f"{{0}}.{python}", sql, step, ordered=step.ordered)

    def _select(self, step):
        names = self._some(step.columns, 5)
        return self._row_wise(step, f"select({names})", names)

    def _drop(self, step):
        name = self._rng.choice(list(step.columns))
        kept = [each for each in step.columns if each != name]
        return self._row_wise(step, f"drop({name!r})", kept) if kept else step

    def _rename(self, step):
        """Some columns each take the name of the next."""
        old = self._some(step.columns, 5)
        free = [name for name in _NAMES if name not in step.columns]
        mapping = dict(zip(old, [*old[1:], self._rng.choice([old[0], *free[:1]])], strict=True))
        columns = [f"{name} as {mapping.get(name, name)}" for name in step.columns]
        return self._row_wise(step, f"rename(dict({list(mapping.items())}))", columns)

    def _with_columns(self, step):
        values = {name: self._expressions(step).value() for name in self._some(_NAMES, 2)}
        python = ", ".join(f"{name}={value.python}" for name, value in values.items())
        sql = {name: name for name in step.columns} | {k: v.sql for k, v in values.items()}
        columns = [f"{value} as {name}" for name, value in sql.items()]
        return self._row_wise(step, f"with_columns({python})", columns)

    def _filter(self, step):
        condition = self._expressions(step).condition()
        return self._row_wise(step, f"filter({condition.python})", step.columns, condition.sql)

    def _guarded_division(self, step):
        """The second filter fails if it ever meets a row that the first refuses."""
        names = [name for name, kind in step.columns.items() if family(kind) == "INTEGER"]
        if not names:
            return step
        name = self._rng.choice(names)
        for test in ("{} != 0", "60 // {} < 40"):
            call = f"filter({test.format(f'col({name!r})')})"
            step = self._row_wise(step, call, step.columns, test.format(name))
        return step

    def _function(self, step):
        name = self._rng.choice(list(step.columns))
        python = (
            f"map_partitions(valid_rows({name!r}), schema={self._rng.choice(['same', None])!r})"
        )
        return self._row_wise(step, python, step.columns, f"{name} is not null")

    def _shuffle(self, step):
        by = self._rng.choice([str(self._some(step.columns, 2))] * 2 + ["mf.RoundRobin()"])
        return self._add(f"{{0}}.shuffle({by})", "select * exclude pos from {0}", step)

    def _union(self, step):
        other, values = self._other(step), {}
        for name, kind in step.columns.items():
            fitting = [each for each, its in other.columns.items() if _meet(kind, its)]
            values[name] = name if name in fitting else self._rng.choice(fitting or [None])
        given = [f"{k}={v and f'col({v!r})'}" for k, v in values.items() if k != v]
        python = f"{{1}}.with_columns({', '.join(given)})" if given else "{1}"
        python += f".select({self._rng.sample(list(values), len(values))})"
        listed = ", ".join(value or "null" for value in values.values())
        sql = f"select * exclude pos from {{0}} union all select {listed} from {{1}}"
        return self._add(f"{{0}}.union({python})", sql, step, other)

    def _join(self, left):
        rng, right = self._rng, self._other(left)
        pairs = [(a, b) for a in left.columns for b in right.columns]
        pairs = [(a, b) for a, b in pairs if _meet(left.columns[a], right.columns[b])]
        how = rng.choice(["inner", "inner", "left", "right", "outer", "semi", "anti", "cross"])
        how = how if pairs else "cross"
        keys = {} if how == "cross" else dict(self._some(pairs, rng.choice([1, 1, 2])))
        keys = {a: b for b, a in {b: a for a, b in keys.items()}.items()}
        shared = list(keys) if all(a == b for a, b in keys.items()) else []
        options = {"how": how, "suffix": f"_{len(self._steps)}"}
        if keys:
            options |= (
                {"on": shared} if shared else {"left_on": [*keys], "right_on": [*keys.values()]}
            )
            options["strategy"] = rng.choice(["auto"] * 3 + ["hash", "broadcast", "skew"])
            options["nulls_equal"] = rng.random() < 0.2
        equals = "is not distinct from" if options.get("nulls_equal") else "="
        on = " and ".join(f"l.{a} {equals} r.{b}" for a, b in keys.items()) or "true"
        key = {"right": "r.{0}", "outer": "coalesce(l.{0}, r.{0})"}.get(how, "l.{0}")
        columns = [f"{(key if c in shared else 'l.{0}').format(c)} as {c}" for c in left.columns]
        if how not in ("semi", "anti"):
            added = [c for c in right.columns if c not in shared]
            columns += [f"r.{c} as {c}{options['suffix'] * (c in left.columns)}" for c in added]
        kind = {"outer": "full", "cross": "inner"}.get(how, how)
        sql = f"select {', '.join(columns)} from {{0}} l {kind} join {{1}} r on {on}"
        return self._add(f"{{0}}.join({{1}}, {_keywords(options)})", sql, left, right)

    def _aggregate(self, step):
        keys = self._some(step.columns, 2) if self._rng.random() < 0.8 else []
        python, sql = {}, list(keys)
        for name in self._some(name for name in _NAMES if name not in keys):
            column = self._rng.choice(list(step.columns))
            functions = {name: f"{name}({column})" for name in ("count", "min", "max")}
            functions["count_distinct"] = f"count(distinct {column})"
            if family(step.columns[column]) in ("INTEGER", "DOUBLE", "DECIMAL"):
                functions["sum"] = f"sum({column})"
            if step.ordered:
                functions |= {end: f"{end}({column} order by pos)" for end in ("first", "last")}
            options = [((column, function), text) for function, text in functions.items()]
            python[name], text = self._rng.choice([*options, (("*", "count"), "count(*)")])
            sql.append(f"{text} as {name}")
        grouped = f"{{0}}.group_by({keys})" if keys else "{0}"
        query = f"select {', '.join(sql)} from {{0}} group by ({', '.join(keys)})"
        return self._add(f"{grouped}.agg({_keywords(python)})", query, step)

    def _aggregate_expressions(self, step):
        key, value = (self._expressions(step).value() for _ in range(2))
        test = self._expressions(step).condition()
        function = self._rng.choice(["count", "min", "max", "count_distinct"])
        call = "count(distinct " if function == "count_distinct" else f"{function}("
        python = f"group_by(a=mf.lit({key.python})).agg(c=mf.count() + 1, "
        python += f"b=mf.lit({value.python}).filter({test.python}).{function}())"
        listed = f"{key.sql} as a, count(*) + 1 as c, {call}{value.sql}) filter ({test.sql}) as b"
        return self._add(f"{{0}}.{python}", f"select {listed} from {{0}} group by 1", step)

    def _explode(self, step):
        """DuckDB sees the lists only as they are exploded, so no other move meets one."""
        name, separator = self._rng.choice(list(step.columns)), self._rng.choice("ab")
        if step.columns[name] != "VARCHAR":
            return step
        python = f"{{0}}.explode(col({name!r}).str.split({separator!r}))"
        sql = f"select * exclude pos replace (unnest(split({name}, '{separator}')) as {name})"
        return self._add(python, sql + " from {0}", step)

    def _sample(self, step):
        """The places that a seed picks are taken from a sample of a range."""
        if not step.ordered:
            return step
        call = f"sample(0.6, seed={self._rng.randrange(9)})"
        places = eval(f"mf.range({step.rows}).{call}").collect(p=1)["id"].to_pylist()
        sql = f"from {{0}} qualify list_contains({places}, row_number() over (order by pos) - 1)"
        return self._add(f"{{0}}.{call}", sql, step, ordered=True)

    def _sets(self, step):
        verb, word = self._rng.choice([("intersect", "intersect"), ("difference", "except")])
        step = self._select(step)
        sql = f"select * exclude pos from {{0}} {word} select * exclude pos from {{1}}"
        return self._add(f"{{0}}.{verb}({{1}})", sql, step, self._filter(step))

    def _distinct(self, step):
        if not step.ordered:
            return self._add("{0}.distinct()", "select distinct * exclude pos from {0}", step)
        keys, keep = self._some(step.columns, 2), self._rng.choice(["first", "last"])
        window = f"partition by {', '.join(keys)} order by pos {'desc' * (keep == 'last')}"
        sql = f"select * exclude pos from {{0}} qualify row_number() over ({window}) = 1"
        return self._add(f"{{0}}.distinct({keys}, keep={keep!r})", sql, step)

    def _sort_keys(self, step):
        """Ties keep their order. Where there is none, only equal rows may tie."""
        names = list(step.columns)
        return self._some(names, 2) if step.ordered else self._rng.sample(names, len(names))

    def _ranked(self, step, python, order, most=None):
        rank = f"row_number() over (order by {', '.join([*order, 'pos'])})"
        sql = f"select * replace ({rank} as pos) from {{0}}"
        sql += "" if most is None else f" qualify {rank} <= {most}"
        return self._add(f"{{0}}.{python}", sql, step, ordered=True)

    def _sort(self, step):
        keys, nulls = self._sort_keys(step), self._rng.choice(["first", "last"])
        down = [self._rng.random() < 0.5 for _ in keys]
        order = [f"{key} {'desc' * d} nulls {nulls}" for key, d in zip(keys, down, strict=True)]
        return self._ranked(step, f"sort({keys}, descending={down}, nulls={nulls!r})", order)

    def _count(self):
        return self._rng.choice([0, 1, 4, 4, 15, 15, 100_000])

    def _limit(self, step):
        count = self._count()
        return self._ranked(step, f"limit({count})", [], count) if step.ordered else step

    def _sort_and_limit(self, step):
        step = self._sort(step)
        between = self._rng.choice([None, None, self._select, self._with_columns, self._filter])
        return self._limit(between(step) if between else step)

    def _top_k(self, step):
        keys, count = self._sort_keys(step), self._count()
        order = [f"{key} desc nulls last" for key in keys]
        return self._ranked(step, f"top_k({count}, {keys})", order, count)


def _meet(a, b):
    """Whether two of DuckDB's types have one that holds every value of both."""
    return family(a) == family(b) or {a, b} in ({"TINYINT", "DOUBLE"}, {"INTEGER", "DOUBLE"})


def _keywords(options):
    return ", ".join(f"{name}={value!r}" for name, value in options.items())
