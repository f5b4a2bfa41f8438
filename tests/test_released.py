"""What release b38123d stored still opens, and what it accepted is still accepted."""

import inspect
import json
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.cli import main
from tests.released.make import FOLDERS, rows_of

STORED = Path(__file__).parent / "released"
SIGNATURES = json.loads((STORED / "signatures.json").read_text("utf-8"))
# Only the library makes these, so their constructors may change.
NOT_CONSTRUCTED = (mf.Expr, mf.Flow, mf.GroupBy, mf.Plan, mf.Report, mf.Run, mf.Scaling)


@pytest.mark.parametrize(
    ("name", "title", "finding"),
    [
        ("plan", "Plan for p = 2", "server 1 gets 360 rows, 1.8× the mean: k = 0 has 360"),
        ("report", "Report for p = 4", "server 3 gets 360 rows, 3.6× the mean: k = 0 has 360"),
        ("speedup", "Speedup f(p)", "δ = 0.99"),
    ],
)
def test_its_json_is_drawn(name, title, finding, tmp_path, capsys):
    page = tmp_path / "page.html"
    assert main(["show", str(STORED / f"{name}.json"), "--html", str(page)]) == 0
    for drawn in (capsys.readouterr().out, page.read_text("utf-8")):
        assert title in drawn
        assert finding in drawn


@pytest.mark.parametrize("name", FOLDERS)
def test_its_folders_read_the_same_and_take_appends(name, tmp_path):
    folder, rows = shutil.copytree(STORED / name, tmp_path / name), rows_of(name)
    assert mf.read_parquet(folder).collect(p=2).sort_by("n") == rows

    partitions = {path.parent for path in folder.rglob("*.parquet")}
    mf.from_data(rows).write_parquet(folder, mode="append", partition_by=FOLDERS[name], p=2)
    twice = pa.concat_tables([rows, rows]).sort_by("n")
    assert mf.read_parquet(folder).collect(p=2).sort_by("n") == twice
    assert {path.parent for path in folder.rglob("*.parquet")} == partitions


def test_its_names_and_arguments_are_still_accepted():
    values = {name: resolve_name(name) for name in SIGNATURES}
    lost = {
        name: flaws
        for name, written in SIGNATURES.items()
        if written and values[name] not in NOT_CONSTRUCTED
        if (flaws := list(lost_arguments(parsed(written), inspect.signature(values[name]))))
    }
    assert lost == {}


@pytest.mark.parametrize(
    ("now", "lost"),
    [
        ("(a, b=, more=, *, c=, d=)", []),
        ("(a, b=, *, d=, **unknown)", ["c"]),
        ("(a, *, b=, c=)", ["b"]),
        ("(a, /, b=, *, c=)", ["a"]),
        ("(b=, a=, *, c=)", ["a", "b"]),
        ("(a, b, *, c=, d)", ["b", "d"]),
    ],
)
def test_a_lost_argument_is_noticed(now, lost):
    assert sorted(lost_arguments(parsed("(a, b=, *, c=)"), parsed(now))) == lost


def parsed(written):
    return inspect.signature(eval(f"lambda {written[1:-1].replace('=', '=0')}: None"))


def lost_arguments(then, now):
    """The parameters that can no longer be given as they were, or no longer be left out."""
    new = list(now.parameters.values())
    for place, old in enumerate(then.parameters.values()):
        named = now.parameters.get(old.name)
        if old.kind in (old.VAR_POSITIONAL, old.VAR_KEYWORD):
            kept = any(each.kind == old.kind for each in new)
        elif old.kind == old.KEYWORD_ONLY:
            kept = named and named.kind in (old.kind, old.POSITIONAL_OR_KEYWORD)
        else:
            kinds = (old.kind, old.POSITIONAL_OR_KEYWORD)
            kept = named and new.index(named) == place and named.kind in kinds
        if not kept and not old.name.startswith("_") and old.name != "self":
            yield old.name
    yield from required(now) - required(then)


def required(signature):
    return {
        each.name
        for each in signature.parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }
