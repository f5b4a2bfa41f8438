"""A suite's answers against DuckDB's, and its loads against their predictions.

    python -m benchmarks.sql.answers tpcds QUERIES [--scale 0.1] [-p 4 16] [--predict]

It exits with 1 if a query is refused or its answer differs.
"""

import argparse
import sys
import time
from dataclasses import dataclass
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


@dataclass(frozen=True)
class _Stage:
    """A stage of a report."""

    name: str
    predicted: dict[str, Any]
    load: int
    is_large: bool

    @property
    def factor(self) -> float:
        """By which L was missed."""
        predicted = self.predicted["L"]
        return max(predicted / max(self.load, 1), self.load / max(predicted, 1))

    @property
    def holds(self) -> bool:
        """Whether L is in its range, below its bound, or just as counted."""
        figures = self.predicted
        low = {"estimate": figures.get("low"), "bound": 0}.get(figures["basis"], figures["L"])
        return low <= self.load <= figures.get("high", figures["L"])

    @property
    def fault(self) -> str | None:
        if self.predicted["L"] is None:
            return f"{self.name} unknown"
        if not self.holds:
            return f"{self.name} {self.factor:.1f}×, against its {self.predicted['basis']}"
        return f"{self.name} {self.factor:.1f}×" if self.is_large and self.factor > 1.5 else None


def _stages(report: dict[str, Any]) -> list[_Stage]:
    return [
        _Stage(
            stage["name"],
            stage["predicted"],
            stage["measured"]["L"],
            not stage["control"] and sum(stage["measured"]["rows"]) > _LARGE_STAGE,
        )
        for each in report["rounds"]
        for stage in each["stages"]
    ]


def _summary(stages: list[_Stage]) -> str:
    known = [stage for stage in stages if stage.predicted["L"] is not None]
    near = [stage.factor <= 1.5 for stage in known if stage.is_large]
    held = [stage.holds for stage in known if stage.predicted["basis"] == "estimate"]
    return (
        f"{len(stages) - len(known)} of {len(stages)} stages unknown; {sum(near)} of {len(near)} "
        f"large ones within 1.5×; {sum(held)} of {len(held)} ranges held"
    )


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
    duck, failed, stages = oracle(paths), set(), []
    for name, text in queries.items():
        expected = rows_of(duck.sql(text).to_arrow_table())
        for p in options.p:
            started, remarks = time.process_time(), []
            try:
                flow = mf.sql(text, flows)
                if options.predict:
                    plan = flow.plan(p)
                    remarks.append(f"planned in {time.process_time() - started:.1f} s")
                    run = plan.run()
                    stages += (own := _stages(run.report.to_dict()))
                    remarks += [_summary(own), *filter(None, (stage.fault for stage in own))]
                got = rows_of(run.to_arrow() if options.predict else flow.collect(p=p))
            except mf.MpcflowError as error:
                same, verdict = False, f"REFUSED: {error}"
            else:
                same, verdict = _checked(got, expected)
            failed |= set() if same else {name}
            took = f"{time.process_time() - started:.1f} s of CPU"
            print(f"{name} p={p} {took}, {len(expected)} rows: {verdict}", *remarks, sep="; ")
    print(f"\n{len(queries) - len(failed)} of {len(queries)} queries give DuckDB's answer.")
    if stages:
        print(f"{_summary(stages)}.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
