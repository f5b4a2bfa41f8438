"""The speed benchmark's jobs, in each engine as its users would write them.

A job takes paths of Parquet folders and gives rows of plain values; a sort writes to `out`.
"""

import abc
import datetime
import logging
from collections.abc import Sequence
from typing import Any

from benchmarks.speed_data import TPCH_TABLES

Rows = list[Sequence[Any]]
Q3_DATE, Q5_DATES = (
    datetime.date(1995, 3, 15),
    (datetime.date(1994, 1, 1), datetime.date(1995, 1, 1)),
)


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

    def q3(self, customer: str, orders: str, lineitem: str) -> Rows:
        read, col = self.mf.read_parquet, self.mf.col
        buyers = read(customer).filter(col("c_mktsegment") == "BUILDING")
        placed = read(orders).filter(col("o_orderdate") < Q3_DATE)
        return self._rows(
            read(lineitem)
            .filter(col("l_shipdate") > Q3_DATE)
            .join(
                placed.join(buyers, left_on="o_custkey", right_on="c_custkey"),
                left_on="l_orderkey",
                right_on="o_orderkey",
            )
            .with_columns(revenue=col("l_extendedprice") * (1 - col("l_discount")))
            .group_by("l_orderkey", "o_orderdate", "o_shippriority")
            .agg(revenue=("revenue", "sum"))
            .top_k(10, "revenue")
            .select("l_orderkey", "revenue")
        )

    def q5(self, *tables: str) -> Rows:
        customer, lineitem, nation, orders, region, supplier = map(self.mf.read_parquet, tables)
        col, day = self.mf.col, self.mf.col("o_orderdate")
        asia = region.filter(col("r_name") == "ASIA")
        nations = nation.join(asia, left_on="n_regionkey", right_on="r_regionkey")
        buyers = customer.join(nations, left_on="c_nationkey", right_on="n_nationkey")
        placed = orders.filter((day >= Q5_DATES[0]) & (day < Q5_DATES[1]))
        placed = placed.join(buyers, left_on="o_custkey", right_on="c_custkey")
        return self._rows(
            lineitem.join(placed, left_on="l_orderkey", right_on="o_orderkey")
            .join(
                supplier,
                left_on=["l_suppkey", "c_nationkey"],
                right_on=["s_suppkey", "s_nationkey"],
            )
            .with_columns(revenue=col("l_extendedprice") * (1 - col("l_discount")))
            .group_by("n_name")
            .agg(revenue=("revenue", "sum"))
            .sort("revenue", descending=True)
        )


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

    def _tpch(self, path: str) -> Any:
        """With Arrow's types: by default, dates and decimals would be slow Python objects."""
        return self.dd.read_parquet(path, dtype_backend="pyarrow")

    def _with_revenue(self, rows: Any) -> Any:
        price, discount = (rows[name].astype(float) for name in ("l_extendedprice", "l_discount"))
        return rows.assign(revenue=price * (1 - discount))

    def q3(self, *tables: str) -> Rows:
        customer, orders, lineitem = map(self._tpch, tables)
        buyers = customer[customer.c_mktsegment == "BUILDING"]
        placed = orders[orders.o_orderdate < Q3_DATE]
        placed = placed.merge(buyers, left_on="o_custkey", right_on="c_custkey")
        items = lineitem[lineitem.l_shipdate > Q3_DATE]
        joined = self._with_revenue(
            items.merge(placed, left_on="l_orderkey", right_on="o_orderkey")
        )
        groups = joined.groupby(["l_orderkey", "o_orderdate", "o_shippriority"]).revenue.sum()
        top = groups.reset_index().nlargest(10, "revenue").compute()
        return top[["l_orderkey", "revenue"]].to_numpy().tolist()

    def q5(self, *tables: str) -> Rows:
        customer, lineitem, nation, orders, region, supplier = map(self._tpch, tables)
        asia = region[region.r_name == "ASIA"]
        nations = nation.merge(asia, left_on="n_regionkey", right_on="r_regionkey")
        buyers = customer.merge(nations, left_on="c_nationkey", right_on="n_nationkey")
        placed = orders[(orders.o_orderdate >= Q5_DATES[0]) & (orders.o_orderdate < Q5_DATES[1])]
        placed = placed.merge(buyers, left_on="o_custkey", right_on="c_custkey")
        joined = lineitem.merge(placed, left_on="l_orderkey", right_on="o_orderkey").merge(
            supplier, left_on=["l_suppkey", "c_nationkey"], right_on=["s_suppkey", "s_nationkey"]
        )
        revenue = self._with_revenue(joined).groupby("n_name").revenue.sum().compute()
        return list(revenue.sort_values(ascending=False).items())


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

    def q3(self, customer: str, orders: str, lineitem: str) -> Rows:
        return self.query(
            f"""select l_orderkey, sum(l_extendedprice * (1 - l_discount)) as revenue
                from lineitem join orders on l_orderkey = o_orderkey
                join customer on o_custkey = c_custkey
                where c_mktsegment = 'BUILDING'
                and o_orderdate < date '{Q3_DATE}' and l_shipdate > date '{Q3_DATE}'
                group by l_orderkey, o_orderdate, o_shippriority order by revenue desc limit 10""",
            customer=customer,
            orders=orders,
            lineitem=lineitem,
        )

    def q5(self, *tables: str) -> Rows:
        return self.query(
            f"""select n_name, sum(l_extendedprice * (1 - l_discount)) as revenue
                from nation join region on n_regionkey = r_regionkey
                join customer on c_nationkey = n_nationkey join orders on o_custkey = c_custkey
                join lineitem on l_orderkey = o_orderkey
                join supplier on l_suppkey = s_suppkey and c_nationkey = s_nationkey
                where r_name = 'ASIA'
                and o_orderdate >= date '{Q5_DATES[0]}' and o_orderdate < date '{Q5_DATES[1]}'
                group by n_name order by revenue desc""",
            **dict(zip(TPCH_TABLES, tables, strict=True)),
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


ENGINES = {"mpcflow": Mpcflow, "Dask": Dask, "Spark": Spark, "DuckDB": DuckDB}
