"""The command line's grammar."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from mpcflow.base.budget import Budget
from mpcflow.base.errors import MpcflowError
from mpcflow.base.version import VERSION
from mpcflow.cli import commands, warm
from mpcflow.cli.demo import demo
from mpcflow.io.write.destination import MODES


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """The options, with the function to call as `command`."""
    parser = argparse.ArgumentParser(
        prog="mpcflow",
        description="See each server's load before you run a flow, and measure it when you do.",
        epilog="Exit status: 0 done, 1 error, 2 wrong usage, 3 over budget, 130 interrupted.",
    )
    parser.add_argument("--version", action="version", version=f"mpcflow {VERSION}")
    parser.set_defaults(optimize=True, json=False, html=None)  # for commands without these
    choices = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command, groups in (
        (demo, [_planning, _sizing, _formats]),
        (commands.explain, [_script, _planning, _optimizing, _sizing, _explaining, _formats]),
        (commands.run, [_script, _planning, _optimizing, _sizing, _writing, _formats]),
        (commands.scale, [_script, _planning, _optimizing, _scaling, _formats]),
        (commands.show, [_saved, _formats]),
        (warm.warm, []),
    ):
        summary = command.__doc__
        each = choices.add_parser(command.__name__, help=summary, description=summary)
        each.set_defaults(command=command)
        for add_options in groups:
            add_options(each.add_argument)
    return parser.parse_args(argv)


Add = Callable[..., object]


def _script(add: Add) -> None:
    add(
        "script",
        metavar="FILE.py[:name]|FILE.sql",
        help="a file that defines `flow`, or `name`; or a query",
    )
    add(
        "--table",
        type=_param,
        action="append",
        default=[],
        metavar="NAME=[FORMAT:]PATH",
        help="a table of the query: parquet (the default), csv, json or delta; may be repeated",
    )
    add("--dialect", default="duckdb", metavar="NAME", help="of the query (default: duckdb)")
    add(
        "--param",
        type=_param,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an argument of the function `name`, or the query's $NAME; may be repeated",
    )
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler (default: threads, here)")


def _planning(add: Add) -> None:
    add(
        "--model",
        choices=("stateful", "stateless"),
        default="stateful",
        help="whether a server keeps its data between rounds (default: stateful)",
    )
    add(
        "--predict",
        choices=("scan", "sample", "metadata"),
        default="scan",
        help="how much to read for the prediction (default: scan)",
    )
    add("--seed", type=int, default=0, metavar="N", help="seeds hashing and sampling (default: 0)")


def _optimizing(add: Add) -> None:
    add(
        "--no-optimize",
        dest="optimize",
        action="store_false",
        help="plan the operators as they are written, with no rewrite",
    )


def _explaining(add: Add) -> None:
    add("--logical", action="store_true", help="first print the operators, as written and planned")


def _sizing(add: Add) -> None:
    add("-p", type=_positive, metavar="N", help="the number of servers (default: chosen for you)")
    add(
        "--budget",
        type=_budget,
        metavar="LIMIT",
        help="the most that a server may receive in a round: rows (1000000) or a size (256MB)",
    )


def _writing(add: Add) -> None:
    add("--output", metavar="FOLDER", help="write the result there")
    add("--format", choices=("parquet", "csv", "delta"), help="of FOLDER (default: parquet)")
    add("--mode", choices=MODES, help="what to do if FOLDER has files (default: error)")
    add("--overwrite", action="store_true", help="the same as --mode overwrite")
    add(
        "--partition-by",
        type=lambda text: text.split(","),
        action="extend",
        metavar="COLUMN,...",
        help="write a column=value/ folder for each value",
    )


def _scaling(add: Add) -> None:
    add(
        "-p",
        type=_positives,
        nargs="+",
        metavar="N,N,...",
        help="numbers of servers; a single N means 1, 2, 4 ... N (default: 64)",
    )
    add(
        "-t",
        type=_positives,
        metavar="N,N,...",
        help="scaleup: the file defines a function of t, planned on t times -p servers",
    )
    add("--measure", action="store_true", help="run at each point, instead of predicting")


def _saved(add: Add) -> None:
    add("report", metavar="REPORT.json", help="what --json printed")


def _formats(add: Add) -> None:
    add("--json", action="store_true", help="print the figures as JSON, and nothing else")
    add("--html", type=Path, metavar="FILE", help="also write the figures as a page")


def _param(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def _positive(text: str) -> int:
    if not re.fullmatch(r"\d+(_\d+)*", text) or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def _positives(text: str) -> list[int]:
    return [_positive(item.strip()) for item in text.split(",")]


def _budget(text: str) -> int | str:
    if re.fullmatch(r"\d+([_,]\d{3})*", text):
        return _positive(text.replace(",", ""))
    try:
        Budget.of(text)
    except MpcflowError:
        raise argparse.ArgumentTypeError(
            f"expected rows, such as 1000000, or a size with its unit, such as 256MB, not {text!r}"
        ) from None
    return text
