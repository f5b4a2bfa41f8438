"""Loading a flow from a file of SQL, on the tables that `--table` names."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from mpcflow.api.flow import Flow
from mpcflow.api.sources import read_csv, read_delta, read_json, read_parquet
from mpcflow.api.sql import sql
from mpcflow.base.errors import MpcflowError
from mpcflow.cli.parameters import Params

_READERS: dict[str, Callable[[str], Flow]] = {
    "parquet": read_parquet,
    "delta": read_delta,
    **dict.fromkeys(("csv", "tsv", "txt"), read_csv),
    **dict.fromkeys(("json", "jsonl", "ndjson"), read_json),
}


def is_query(spec: str) -> bool:
    return spec.lower().endswith(".sql")


def load_query(file: str, tables: Params, params: Params, dialect: str) -> Flow:
    """The flow of the query in `file`. Its parameters are text, which SQL compares as it must."""
    try:
        text = Path(file).read_text("utf-8-sig")
    except OSError as error:
        raise MpcflowError(f"cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise MpcflowError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    flows = {name: _read(path) for name, path in _once_each("--table", tables).items()}
    try:
        return sql(text, flows, dialect=dialect, params=_once_each("--param", params))
    except MpcflowError as error:
        raise MpcflowError(file + str(error).removeprefix("sql")) from None


def _once_each(option: str, pairs: Params) -> dict[str, str]:
    names = [name for name, _ in pairs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise MpcflowError(f"{option} {twice[0]} is given twice.")
    return dict(pairs)


def _read(path: str) -> Flow:
    """The format leads, as in `delta:lake/orders`, or is in the name. It is Parquet otherwise."""
    kind, _, rest = path.partition(":")
    if kind in _READERS:
        return _READERS[kind](rest)
    endings = [each[1:] for each in reversed(Path(path.lower()).suffixes)]
    return _READERS[next(filter(_READERS.__contains__, endings), "parquet")](path)
