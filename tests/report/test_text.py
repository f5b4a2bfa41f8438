"""Run with UPDATE_SNAPSHOTS=1 to accept a change of the text."""

import os
import re
from pathlib import Path

import pyarrow as pa
import pytest

import mpcflow as mf
from mpcflow.report.preview import preview
from mpcflow.report.text import plan_text, scaling_text
from mpcflow.report.wording import width
from tests.report import samples

SNAPSHOTS = {
    "plan": lambda: plan_text(samples.skewed(64, budget={"unit": "rows", "limit": 10**6})),
    "report": lambda: plan_text(samples.skewed(10_000, ran=True, name="orders_by_customer_id")),
    "one_server": lambda: plan_text(samples.skewed(1)),
    "loop": lambda: plan_text(samples.looping(4)),
    "speedup": lambda: scaling_text(samples.speedup()),
}


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_snapshot(name):
    path, text = Path(__file__).parent / "snapshots" / f"{name}.txt", SNAPSHOTS[name]() + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")


@pytest.mark.parametrize("ran", [False, True])
@pytest.mark.parametrize("p", [2, 17, 10_000])
@pytest.mark.parametrize("name", ["x" * 300, "顧客" * 40, "a\x1b[31m\nb\u202e"])
def test_any_name_fits_and_stays_text(name, p, ran):
    figures = samples.skewed(p, ran=ran, name=name, column=name, value=name, notes=[name])
    lines = plan_text(figures).split("\n")
    assert max(map(width, lines)) <= 100
    assert all(line.isprintable() for line in lines)


@pytest.mark.parametrize("ran", [False, True])
@pytest.mark.parametrize("length", [0, 3, 20, 60, 200])
def test_every_stage_shows_its_whole_name(length, ran):
    figures, names = samples.look_alikes(length, ran=ran)
    text = plan_text(figures)
    assert max(map(width, text.split("\n"))) <= 100
    table = text.split("\n\n")[1].replace("\n", "")
    assert [name for name in names if name not in table] == []


def test_the_lines_of_code_are_listed_by_operator():
    figures = samples.skewed(4)
    assert "Code" not in plan_text(figures)
    codes = ["job.py:7", "job.py:7", "job.py:9", None, "lib\x1b.py:2"]
    stages = [stage for each in figures["rounds"] for stage in each["stages"]]
    for stage, code in zip(stages, codes, strict=True):
        stage["code"] = code
    expected = r"Code       job.py:7 join; job.py:9 sort.samples; lib\x1b.py:2 sort"
    assert expected in plan_text(figures).split("\n")


def test_a_loop_of_any_length_is_short():
    assert len(plan_text(samples.looping(4, turns=500)).splitlines()) < 30


def test_a_real_plan_names_the_overloaded_server_and_its_key():
    keys = [None if n % 2 else n for n in range(10_000)]
    plan = mf.from_data({"customer": keys}).shuffle("customer").plan(16)
    rows = plan.to_dict()["rounds"][0]["stages"][0]["predicted"]["rows"]
    assert f"! server {rows.index(max(rows))} gets {max(rows):,} rows" in str(plan)
    assert "customer = null has 5,000" in str(plan)
    assert f"10,000 ≤ 10,000 ≤ {16 * max(rows):,}" in str(plan)


@pytest.mark.parametrize("predict", ["scan", "sample", "metadata"])
@pytest.mark.parametrize("n", [0, 3, 10_000])
def test_an_even_or_tiny_load_raises_no_alarm(n, predict):
    for flow in (mf.range(n), mf.range(n).shuffle("id")):
        plan = flow.plan(16, predict=predict)
        assert "!" not in f"{plan}{plan.run().report}"


def test_preview():
    first = pa.table({"name": ["a\tb", None], "x": [1 / 3, 20.0]})
    assert preview(first, 5).splitlines() == [
        "Result: 5 rows, the first 2",
        "name         x",
        r"a\tb  0.333333",
        "null        20",
    ]
    wide = preview(pa.table({f"column {n}": ["x" * 99] for n in range(9)}), 1)
    assert "2 of 9 columns" in wide


def doubling(turns, **more):
    rows = [samples.spread(4, 64 * (turn + 1)) for turn in range(turns)]
    rounds = [
        (turn, [samples.stage("shuffle", "RoundRobin", [], each, basis="estimate")])
        for turn, each in enumerate(rows, 1)
    ]
    figures = samples.figures(4, rounds, samples.stage("", "", ["shuffle"], rows[-1]))
    figures["predicted"] |= more
    return figures


def test_a_plan_of_many_turns_is_folded():
    text = plan_text(doubling(50))
    assert len(text.split("\n")) < 25
    assert re.search(r"turns 2–\d+ +rounds 2–\d+ +~\d+ ", text)


def test_a_loop_within_a_loop_is_folded_as_one():
    figures = doubling(60)
    for each in figures["rounds"]:
        each["turn"] = (each["index"] - 1) % 3 + 1
    text = plan_text(figures)
    assert len(text.split("\n")) < 25
    assert re.search(r"\d\d turns +rounds 2–", text)


def test_totals_that_leave_turns_out_are_lower_limits():
    text = plan_text(doubling(3, at_least=True))
    assert re.search(r"r ≥ 3 rounds, L ≥ ~\d+ rows .*, C ≥ ~", text)
    assert "IN ≤ C" not in text


def test_a_rehearsed_stage_has_no_range():
    figures = doubling(1)
    predicted = figures["rounds"][0]["stages"][0]["predicted"]
    predicted |= {"low": predicted["L"], "high": predicted["L"], "why": "rehearsed in full"}
    assert re.search(r"shuffle .* rehearsed\n", plan_text(figures))


def test_the_key_that_makes_a_joins_pairs_is_named_once():
    figures = samples.skewed(16)
    for stage in figures["rounds"][0]["stages"]:
        stage["join"] = {"pairs": 31_000_000, "key": [7], "key_pairs": 7_500_000, "server": 3}
    assert plan_text(figures).count("7 makes ~7.5M of the join's ~31M pairs, on server 3") == 1
