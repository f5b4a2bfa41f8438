"""The TPC-H and TPC-DS suites: their data, and a folder of their queries."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

QUERIES = (
    "a folder of .sql files. github.com/duckdb/duckdb has the suites' own, in "
    "extension/tpch/dbgen/queries and extension/tpcds/dsdgen/queries"
)


def add_options(parser: argparse.ArgumentParser, scale: float) -> None:
    parser.add_argument("queries", type=Path, help=QUERIES)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="such as q03")
    parser.add_argument("--scale", type=float, default=scale, help=f"(default {scale})")
    parser.add_argument("--data", type=Path, help="a folder of Parquet files, made if it is absent")


def queries(options: argparse.Namespace) -> dict[str, str]:
    files = sorted(options.queries.glob("*.sql"))
    found = {f.stem: f.read_text("utf-8") for f in files if f.stem in (options.only or [f.stem])}
    return found or sys.exit(f"No queries in {options.queries}. Give {QUERIES}.")


def tables(options: argparse.Namespace, suite: str) -> dict[str, str]:
    """The path of each table's file."""
    folder = options.data or Path(tempfile.gettempdir(), f"mpcflow-{suite}-{options.scale:g}")
    if not folder.exists():
        making = folder.with_name(f"{folder.name}.partial")
        generator = Path(sys.executable).with_name("tpcgen-cli")
        arguments = [suite, "parquet", "-s", f"{options.scale:g}", "--output-dir", making]
        subprocess.run([generator, *arguments], check=True)
        making.rename(folder)
    return {file.stem: str(file) for file in sorted(folder.glob("*.parquet"))}
