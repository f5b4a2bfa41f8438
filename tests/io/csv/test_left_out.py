import gzip
import json
import random
from collections import Counter

import pytest

import mpcflow as mf
from mpcflow.report.saved import load_report
from tests.io.scans import left_out, reader_of, whole

SKIP, KEEP = {"on_bad_lines": "skip"}, {"keep_empty_rows": True}


@pytest.mark.parametrize(
    ("text", "options", "first_column", "counts"),
    [
        ("a,b\n1,1\n,\n3,3\n", {}, [1, 3], {"empty_rows": 1}),
        ("a,b\n1,1\n,\n\n,,,\r\n3,3\n", KEEP, [1, None, None, 3], {}),
        (",\n1,1\n,", {}, [1], {"empty_rows": 2}),
        (",\n1,1\n,", KEEP, [None, 1, None], {}),
        ("a\tb\n1\t1\n\t\n \n", KEEP, [1, None], {}),
        ("a, b\n1, 1\n, \n", KEEP, [1, None], {}),
        ("a,b\n1,1\n\n  \n3,3\n\x1a", {}, [1, 3], {}),
        ("a\n1\n\n3\n", {}, [1, 3], {"empty_rows": 1}),
        ("a\r\n1\r\n\r\n3\r\n", KEEP, [1, None, 3], {}),
        ("a,b\n1,1\na,b\n3,3\n", KEEP, [1, 3], {"repeated_headers": 1}),
        ("a,b\n1,1\n%x\n3,3\n", {"comment": "%"}, [1, 3], {"comments": 1}),
        ("a,b\n1,1\n2\n3,3\n4,4,4\n", SKIP, [1, 3], {"bad_lines": 2}),
        ("0,0,0\n1,1\n3,3\n", SKIP, [1, 3], {"bad_lines": 1}),
        ("1,1\n3,3\n4\n", SKIP | {"names": ["a", "b"]}, [1, 3], {"bad_lines": 1}),
        ("a,b\n1,1,\n2\n3,3,\n", SKIP, [1, 3], {"bad_lines": 1}),
        ('a,b\n1,"x"y\n2,"x\n3,"y\nz"\n4,"x\n5,y\n', SKIP, [3, 5], {"bad_lines": 3}),
        ("a,b\n1,x\n2,y\rz\n", SKIP, [1], {"bad_lines": 1}),
        ("a\n1\n2,2\n3\n", SKIP, [1, 3], {"bad_lines": 1}),
    ],
)
def test_lines_that_give_no_row_are_counted(saved, text, options, first_column, counts):
    flow = mf.read_csv(saved(text), **options)
    assert whole(flow)[0].to_pylist() == first_column
    assert reader_of(flow).left_out == counts


def test_a_value_that_misfits_its_type_is_no_bad_line(saved):
    with pytest.raises(mf.MpcflowError, match="line 6: 'x' in column 'a'"):
        mf.read_csv(saved("a,b\n1,1\n2\n,\n3,3\nx,4\n"), types={"a": int}, **SKIP, **KEEP)


def test_the_plan_of_a_small_file_has_the_counts(saved):
    plan = mf.read_csv(saved("a,b\n1,1\n,\n2\n3,3\n"), **SKIP).plan(p=2)
    assert "Left out of data.csv: 1 bad line, 1 empty row." in str(plan)
    figures = load_report(saved(json.dumps(plan.to_dict()), "plan.json"))
    assert figures["sources"][0]["left_out"] == {"bad_lines": 1, "empty_rows": 1}


def dirty(seed):
    """A file's text, the numbers in its sound rows, and what else it has."""
    rng, lines, rows, counts = random.Random(seed), ["n,s"], [], Counter()
    faults = {
        "bad_lines": ["1", "1,x,y", '1,"x"y', '1,"x'],
        "empty_rows": [","],
        "repeated_headers": ["n,s"],
    }
    for n in range(1500):
        lines.append(f"{n}," + rng.choice(["x", '"x,y"', '"x\ny"']))
        rows.append(n)
        if rng.random() < 0.1:
            counts[kind := rng.choice(list(faults))] += 1
            lines.append(rng.choice(faults[kind]))
    return "\n".join(lines).encode(), rows, counts


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_run_counts_a_large_file_alike_at_every_p(saved, large, pack):
    text, rows, counts = dirty(0)
    flow = mf.read_csv(saved(pack(text)), **SKIP)
    assert reader_of(flow).left_out is None
    assert whole(flow, 7)["n"].to_pylist() == rows
    assert [left_out(flow, p) for p in (1, 5, 40)] == [counts] * 3


def test_workers_count_a_source_once_though_it_is_read_twice(saved, large, cluster):
    text, rows, counts = dirty(1)
    flow = mf.read_csv(saved(text), **SKIP)
    both = flow.select("n").union(flow.filter(mf.col("s") == "none").select("n"))
    report = both.plan(p=6, client=cluster).run().report
    assert report.to_dict()["measured"]["OUT"] == len(rows)
    assert [s["left_out"] for s in report.to_dict()["sources"] if "left_out" in s] == [counts]
    assert f"{counts['bad_lines']} bad lines" in str(report)
