"""The speed benchmark's jobs, in each engine as its users would write them.

A job takes paths of Parquet folders and gives rows of plain values; a sort writes to `out`.
"""

import abc
import logging
from collections.abc import Sequence
from typing import Any

Rows = list[Sequence[Any]]


def start_cluster(**options: Any) -> Any:
    from distributed import Client

    return Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
        **options,
    )


def _values(wide: bool, *sides: str) -> list[str]:
    """The columns that are summed. With a wide payload, the notes' maxima are taken too."""
    return [
        side + suffix for side in sides for suffix in (("", "_id", "_price") if wide else ("",))
    ]


class Mpcflow:
    def __init__(self) -> None:
        import mpcflow

        self.mf, self.client = mpcflow, start_cluster()

    def close(self) -> None:
        self.client.close()

    def _rows(self, flow: Any, **options: Any) -> Rows:
        return [list(row.values()) for row in flow.collect(**options).to_pylist()]

    def join(self, facts: str, keys: str, wide: bool, **options: Any) -> Rows:
        joined = self.mf.read_parquet(facts).join(self.mf.read_parquet(keys), "k")
        sums = {name: (name, "sum") for name in _values(wide, "a", "b")}
        notes = {name: (name, "max") for name in ("a_note", "b_note") if wide}
        return self._rows(joined.agg(n=("*", "count"), **sums, **notes), **options)

    def sort(self, facts: str, out: str) -> None:
        self.mf.read_parquet(facts).sort("k").write_parquet(out)

    def group(self, facts: str, wide: bool) -> Rows:
        names = _values(wide, "a")
        groups = self.mf.read_parquet(facts).group_by("k").agg(**{n: (n, "sum") for n in names})
        return self._rows(groups.agg(n=("*", "count"), **{n: (n, "max") for n in names}))

    def triangles(self, edges: str) -> Rows:
        rows = self.mf.read_parquet(edges)
        sides = [rows.rename({"src": a, "dst": b}) for a, b in ("xy", "yz", "xz")]
        return self._rows(self.mf.multiway_join(sides).agg(n=("*", "count")))

    def window(self, events: str) -> Rows:
        col, by = self.mf.col, {"order_by": "t"}
        rows = self.mf.read_parquet(events).with_columns(
            place=self.mf.row_number().over("k", **by),
            total=col("a").sum().over("k", **by),
            before=col("a").lag().over("k", **by),
        )
        return self._rows(rows.agg(col("place").sum(), col("total").max(), col("before").sum()))

    def as_of(self, events: str, prices: str) -> Rows:
        read, col = self.mf.read_parquet, self.mf.col
        joined = read(events).join_asof(read(prices), "t", by="k")
        return self._rows(joined.agg(col("a").sum(), col("b").sum()))

    def median(self, events: str) -> Rows:
        groups = self.mf.read_parquet(events).group_by("k").agg(self.mf.col("a").median())
        return self._rows(groups.agg(self.mf.count(), self.mf.col("a").sum()))


class Dask:
    def __init__(self) -> None:
        import dask.dataframe

        self.dd, self.client = dask.dataframe, start_cluster()

    def close(self) -> None:
        self.client.close()

    def join(self, facts: str, keys: str, wide: bool) -> Rows:
        joined = self.dd.read_parquet(facts).merge(self.dd.read_parquet(keys), on="k")
        # One aggregation, so that the join is computed once.
        how = {"k": "count"} | dict.fromkeys(_values(wide, "a", "b"), "sum")
        how |= dict.fromkeys(("a_note", "b_note") if wide else (), "max")
        return self._reduce(joined, how)

    def _reduce(self, frame: Any, how: dict[str, str]) -> Rows:
        import pandas

        def partial(part: Any) -> Any:
            return pandas.DataFrame({name: [part[name].agg(how[name])] for name in how})

        partials = frame[list(how)].map_partitions(partial).compute()
        return [[partials[name].agg("max" if how[name] == "max" else "sum") for name in how]]

    def sort(self, facts: str, out: str) -> None:
        self.dd.read_parquet(facts).sort_values("k").to_parquet(out, write_index=False)

    def group(self, facts: str, wide: bool) -> Rows:
        names, rows = _values(wide, "a"), self.dd.read_parquet(facts)
        groups = rows.groupby("k")[names].sum(split_out=rows.npartitions).reset_index()
        return self._reduce(groups, {"k": "count"} | dict.fromkeys(names, "max"))

    def triangles(self, edges: str) -> Rows:
        rows = self.dd.read_parquet(edges)
        xy, yz, xz = (rows.rename(columns={"src": a, "dst": b}) for a, b in ("xy", "yz", "xz"))
        return [[len(xy.merge(yz, on="y").merge(xz, on=["x", "z"]))]]

    def window(self, events: str) -> Rows:
        """By partition, since `groupby.apply` would take far longer."""

        def windows(part: Any) -> Any:
            values = part.sort_values("t").groupby("k")["a"]
            place, total, before = values.cumcount() + 1, values.cumsum(), values.shift()
            return place.to_frame("place").assign(total=total, before=before)

        rows = self.dd.read_parquet(events).shuffle("k").map_partitions(windows)
        return self._reduce(rows, {"place": "sum", "total": "max", "before": "sum"})

    def as_of(self, events: str, prices: str) -> Rows:
        left, right = (self.dd.read_parquet(path).set_index("t") for path in (events, prices))
        joined = self.dd.merge_asof(left, right, left_index=True, right_index=True, by="k")
        whole = joined.map_partitions(lambda part: part)  # or Dask prunes `by` away, and fails
        return self._reduce(whole, {"a": "sum", "b": "sum"})

    def median(self, events: str) -> Rows:
        groups = self.dd.read_parquet(events).groupby("k")["a"].median().reset_index()
        return self._reduce(groups, {"k": "count", "a": "sum"})


class Sql(abc.ABC):
    """The jobs in SQL, for the engines whose users write that."""

    @abc.abstractmethod
    def query(self, sql: str, **tables: str) -> Rows: ...

    def join(self, facts: str, keys: str, wide: bool) -> Rows:
        columns = ["count(*)", *(f"sum({name})" for name in _values(wide, "a", "b"))]
        columns += ["max(a_note)", "max(b_note)"] if wide else []
        return self.query(f"select {', '.join(columns)} from l join r using (k)", l=facts, r=keys)

    def group(self, facts: str, wide: bool) -> Rows:
        sums = ", ".join(f"sum({name}) as {name}" for name in _values(wide, "a"))
        maxima = ", ".join(f"max({name})" for name in _values(wide, "a"))
        return self.query(
            f"select count(*), {maxima} from (select {sums} from t group by k)", t=facts
        )

    def triangles(self, edges: str) -> Rows:
        return self.query(
            """select count(*) from e xy join e yz on xy.dst = yz.src
               join e xz on xz.src = xy.src and xz.dst = yz.dst""",
            e=edges,
        )

    def window(self, events: str) -> Rows:
        return self.query(
            """select sum(place), max(total), sum(earlier) from (
                 select row_number() over w as place, sum(a) over w as total,
                        lag(a) over w as earlier
                 from e window w as (partition by k order by t))""",
            e=events,
        )

    def median(self, events: str) -> Rows:
        return self.query(
            "select count(*), sum(m) from (select median(a) as m from e group by k)", e=events
        )


class Spark(Sql):
    def __init__(self) -> None:
        from pyspark.sql import SparkSession

        options = {
            "spark.sql.shuffle.partitions": 16,
            "spark.driver.memory": "8g",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
        }
        self.spark = SparkSession.builder.master("local[2]").config(map=options).getOrCreate()

    def close(self) -> None:
        self.spark.stop()

    def query(self, sql: str, **tables: str) -> Rows:
        for name, path in tables.items():
            self.spark.read.parquet(path).createOrReplaceTempView(name)
        return [list(row) for row in self.spark.sql(sql).collect()]

    def sort(self, facts: str, out: str) -> None:
        self.spark.read.parquet(facts).sort("k").write.parquet(out)

    def as_of(self, events: str, prices: str) -> Rows:
        """As its users write it: the last price so far, in the union of both sides."""
        return self.query(
            """select sum(a), sum(price) from (
                 select a, last(b, true) over (partition by k order by t, a) as price
                 from (select k, t, a, null as b from e union all select k, t, null, b from p))
               where a is not null""",
            e=events,
            p=prices,
        )


class DuckDB(Sql):
    def __init__(self) -> None:
        import duckdb

        self.connection = duckdb.connect(config={"threads": 2})

    def close(self) -> None:
        self.connection.close()

    def query(self, sql: str, **tables: str) -> Rows:
        for name, path in tables.items():
            self.connection.execute(f"create or replace view {name} as from '{path}/*.parquet'")
        return self.connection.sql(sql).fetchall()

    def sort(self, facts: str, out: str) -> None:
        self.connection.execute(
            f"copy (from '{facts}/*.parquet' order by k) to '{out}' (format parquet)"
        )

    def as_of(self, events: str, prices: str) -> Rows:
        return self.query(
            "select sum(a), sum(b) from e asof left join p using (k, t)", e=events, p=prices
        )


ENGINES = {"mpcflow": Mpcflow, "Dask": Dask, "Spark": Spark, "DuckDB": DuckDB}
