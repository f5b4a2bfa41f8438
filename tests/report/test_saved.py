import copy
import json

import pytest

import mpcflow as mf
from mpcflow.report.html.page import plan_html, scaling_html
from mpcflow.report.saved import load_report
from mpcflow.report.text import plan_text, scaling_text
from tests.report import samples


@pytest.fixture
def load(tmp_path):
    def through_a_file(figures, encoding="utf-8"):
        text = figures if isinstance(figures, str) else json.dumps(figures)
        (tmp_path / "report.json").write_text(text, encoding=encoding)
        return load_report(tmp_path / "report.json")

    return through_a_file


@pytest.mark.parametrize("predict", ["scan", "sample", "metadata"])
@pytest.mark.parametrize("model", ["stateful", "stateless"])
def test_what_the_library_saves_loads_and_draws(load, predict, model):
    rows = mf.range(500).with_columns(k=mf.col("id") % 5)
    flow = rows.join(rows, on="k").map_partitions(lambda part: part).sort("id")
    plan = flow.plan(4, predict=predict, model=model, budget="1GB")
    for drawn in (plan, plan.run().report):
        figures = load(drawn.to_dict())
        assert plan_text(figures) == str(drawn)
        assert plan_html(figures) == drawn.to_html()


def test_a_curve_saved_by_powershell(load):
    curve = mf.speedup(mf.range(100).shuffle("id"), [1, 2])
    assert scaling_text(load(curve.to_dict(), "utf-16")) == str(curve)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not JSON"),
        ("a,b\n1,2", "not JSON"),
        ([1, 2], 'no "format"'),
        ({"format": 2}, "format 2.*Upgrade"),
        ({"format": 1}, "p is missing"),
        ({**samples.skewed(4), "p": 5}, r"rounds\[0\].stages\[0\].predicted.rows has 4 entries"),
        ({**samples.skewed(4), "notes": [3]}, r"notes\[0\] cannot be 3"),
        (samples.skewed(4, sources=[{"name": "t", "rows": 1, "skipped_rows": -1}]), "skipped_rows"),
    ],
)
def test_a_wrong_file_is_named(load, content, message):
    with pytest.raises(mf.MpcflowError, match=f"report.json .*{message}"):
        load(content)


def test_a_missing_file(tmp_path):
    with pytest.raises(mf.MpcflowError, match=r"cannot read .*gone\.json"):
        load_report(tmp_path / "gone.json")


def damaged(value):
    """`value` with one part, each in turn, missing or replaced."""
    yield from (None, "x", 0)
    keys = (
        value
        if isinstance(value, dict)
        else range(min(1, len(value)))
        if isinstance(value, list)
        else ()
    )
    for key in keys:
        without = copy.copy(value)
        del without[key]
        yield without
        for part in damaged(value[key]):
            changed = copy.copy(value)
            changed[key] = part
            yield changed


@pytest.mark.parametrize(
    ("figures", "text", "page"),
    [
        (samples.skewed(3, ran=True, budget={"unit": "bytes", "limit": 9}), plan_text, plan_html),
        (samples.skewed(3), plan_text, plan_html),
        (samples.look_alikes(0)[0], plan_text, plan_html),
        (samples.speedup(), scaling_text, scaling_html),
    ],
)
def test_a_damaged_file_is_refused_or_drawn(load, figures, text, page):
    refused = 0
    for variant in damaged(figures):
        try:
            loaded = load(variant)
        except mf.MpcflowError:
            refused += 1
        else:
            assert text(loaded) and page(loaded)
    assert refused > 20
