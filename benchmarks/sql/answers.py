"""A suite's answers against DuckDB's, and its loads against their predictions.

    python -m benchmarks.sql.answers tpcds QUERIES [--scale 0.1] [-p 4 16] [--predict]

It exits with 1 if a query is refused or its answer differs.
"""

import argparse
import sys
import time
from typing import Any

import duckdb

import mpcflow as mf
from benchmarks.sql import suites
from benchmarks.sql.comparing import Rows, difference

_LARGE_STAGE = 1000


def rows_of(table: Any) -> Rows:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def oracle(paths: dict[str, str]) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    for name, path in paths.items():
        connection.read_parquet(path).create_view(name)
    return connection


def _errors(report: dict[str, Any]) -> list[tuple[str, float | None]]:
    """The factor by which each large data stage's L was missed. None for any unknown stage."""
    found: list[tuple[str, float | None]] = []
    for stage in (stage for each in report["rounds"] for stage in each["stages"]):
        predicted, measured = stage["predicted"]["L"], stage["measured"]["L"]
        if predicted is None:
            found.append((stage["name"], None))
        elif not stage["control"] and sum(stage["measured"]["rows"]) > _LARGE_STAGE:
            found.append((stage["name"], max(predicted / measured, measured / max(predicted, 1))))
    return found


def _checked(got: Rows, expected: Rows) -> tuple[bool, str]:
    """A suite's ORDER BY may leave ties, whose rows then come in any order."""
    if difference(got, expected, ordered=True) is None:
        return True, "same"
    fault = difference(got, expected, ordered=False)
    return fault is None, "same, in another order" if fault is None else f"DIFFERS: {fault}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", choices=("tpch", "tpcds"))
    suites.add_options(parser, scale=0.1)
    parser.add_argument("-p", type=int, nargs="+", default=[4, 16])
    parser.add_argument("--predict", action="store_true", help="also check each stage's prediction")
    options = parser.parse_args()
    queries, paths = suites.queries(options), suites.tables(options, options.suite)
    flows = {name: mf.read_parquet(path) for name, path in paths.items()}
    duck, failed, errors = oracle(paths), [], []
    for name, text in queries.items():
        expected = rows_of(duck.sql(text).to_arrow_table())
        for p in options.p:
            started = time.process_time()
            try:
                flow = mf.sql(text, flows)
                run = flow.plan(p).run() if options.predict else None
                got = rows_of(flow.collect(p=p) if run is None else run.to_arrow())
            except mf.MpcflowError as error:
                same, verdict, run = False, f"REFUSED: {error}", None
            else:
                same, verdict = _checked(got, expected)
            failed += [] if same else [name]
            own = [] if run is None else _errors(run.report.to_dict())
            errors += [error for _, error in own]
            missed = [f"{s} {f'{e:.1f}×' if e else 'unknown'}" for s, e in own if not e or e > 1.5]
            seconds = time.process_time() - started
            print(
                f"{name} p={p} {seconds:.1f} s, {len(expected)} rows: {verdict}", *missed, sep="; "
            )
    print(f"\n{len(queries) - len(set(failed))} of {len(queries)} queries give DuckDB's answer.")
    if known := [error for error in errors if error]:
        near = sum(error <= 1.5 for error in known) / len(known)
        print(
            f"{errors.count(None)} stages unknown; of {len(known)} large, {near:.1%} within 1.5×."
        )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
