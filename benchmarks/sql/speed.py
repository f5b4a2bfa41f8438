"""TPC-H from the SQL text to the answer, against DuckDB, Spark SQL and Sail.

    python -m benchmarks.sql.speed QUERIES [--scale 3] [--engines mpcflow DuckDB]

Each engine runs in a process of its own, on two cores and the same Parquet files. The engines take
turns, run by run. A query's first run is not counted. It exits with an error if answers differ.
"""

import argparse
import contextlib
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.contender import Contender, Turn, serve
from benchmarks.speed.engines import Spark, start_cluster
from benchmarks.sql import suites
from benchmarks.sql.comparing import Rows, difference

Engine = Iterator[Callable[[str], Rows]]


def _mpcflow(tables: dict[str, str], options: argparse.Namespace) -> Engine:
    import mpcflow as mf

    flows = {name: mf.read_parquet(path) for name, path in tables.items()}

    def answer(text: str) -> Rows:
        return [list(row.values()) for row in mf.sql(text, flows).collect().to_pylist()]

    with start_cluster(memory_limit=options.worker_memory):
        yield answer


def _duckdb(tables: dict[str, str], options: argparse.Namespace) -> Engine:
    import duckdb

    with duckdb.connect(config={"threads": 2}) as connection:
        for name, path in tables.items():
            connection.read_parquet(path).create_view(name)
        yield lambda text: connection.sql(text).fetchall()


def _in_session(spark: Any, tables: dict[str, str]) -> Callable[[str], Rows]:
    for name, path in tables.items():
        spark.read.parquet(path).createOrReplaceTempView(name)
    return lambda text: [list(row) for row in spark.sql(text.strip().rstrip(";")).collect()]


def _spark(tables: dict[str, str], options: argparse.Namespace) -> Engine:
    with contextlib.closing(Spark()) as engine:
        yield _in_session(engine.spark, tables)


def _sail(tables: dict[str, str], options: argparse.Namespace) -> Engine:
    from pysail.spark import SparkConnectServer
    from pyspark.sql import SparkSession

    server = SparkConnectServer("127.0.0.1")
    server.start()
    spark = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").create()
    yield _in_session(spark, tables)
    spark.stop()
    server.stop()


ENGINES = {"mpcflow": _mpcflow, "DuckDB": _duckdb, "Spark": _spark, "Sail": _sail}


def _print_table(turns: dict[str, dict[str, list[Turn]]], engines: list[str]) -> None:
    def seconds(name: str, engine: str) -> float:
        first, *warm = turns[name][engine]
        return statistics.median(turn.seconds for turn in warm or [first])

    def row(title: str, cells: list[str]) -> None:
        print(f"| {title} | {' | '.join(cells)} |")

    def timed(values: list[float]) -> list[str]:
        return [f"{values[0]:.2f}", *(f"{v:.2f} ({v / values[0]:.2f}×)" for v in values[1:])]

    row("seconds", engines)
    print(f"|---|{'---:|' * len(engines)}")
    for name in turns:
        row(name, timed([seconds(name, engine) for engine in engines]))
    means = [statistics.geometric_mean(seconds(name, e) for name in turns) for e in engines]
    row("geometric mean", timed(means))
    peaks = [max(turn.peak for each in turns.values() for turn in each[e]) for e in engines]
    row("peak memory, GB", [f"{peak / 1e9:.1f}" for peak in peaks])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    suites.add_options(parser, scale=3)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--runs", type=int, default=3, help="warm runs (default 3)")
    parser.add_argument("--worker-memory", default="auto", help="of mpcflow's, such as 2GB")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    queries, tables = suites.queries(options), suites.tables(options, "tpch")
    if options.child:
        with contextlib.contextmanager(ENGINES[options.child])(tables, options) as answer:
            serve(lambda name: answer(queries[name]))
        return

    turns: dict[str, dict[str, list[Turn]]] = {}
    with contextlib.ExitStack() as stack:
        command = ["benchmarks.sql.speed", *sys.argv[1:], "--child"]
        contenders = {e: Contender(e, *command, e) for e in options.engines}
        for contender in contenders.values():
            stack.callback(contender.close)
        for name in queries:
            own = turns[name] = {engine: [] for engine in contenders}
            for _ in range(1 + options.runs):
                for engine, contender in contenders.items():
                    own[engine].append(contender.take_turn(name))
            for engine, taken in own.items():
                print(name, engine, *(f"{turn.seconds:.2f}" for turn in taken), file=sys.stderr)
                answers = taken[0].answer, own[options.engines[0]][0].answer
                # Spark rounds a quotient of decimals to six places.
                if fault := difference(*answers, ordered=False, tolerance=1e-5):
                    sys.exit(f"{name}: {engine} and {options.engines[0]} disagree: {fault}")
    _print_table(turns, options.engines)


if __name__ == "__main__":
    main()
