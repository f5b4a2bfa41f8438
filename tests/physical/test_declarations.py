import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import mpcflow as mf
from mpcflow import col
from tests.helpers import assert_same_rows, duck, run_checked, run_in_both_models, stages

rng = np.random.default_rng(0)
TABLE = pa.table({"k": rng.integers(50, size=2000), "v": np.arange(2000), "w": rng.random(2000)})
NAMES = pa.table({"k": [*range(40), None], "name": [f"n{i}" for i in range(41)], "x": [0] * 41})
ROWS = mf.from_data(TABLE)


def names(figures):
    return [stage["name"] for stage in stages(figures)]


def twice(part):
    return pa.concat_tables([part, part])


def shifted(part):
    return part.set_column(0, "k", pc.add(part["k"], 100))


def sums(part):
    totals = part.group_by("k", use_threads=False).aggregate([("v", "sum")])
    return {"k": totals["k"], "v": totals["v_sum"]}


def inner(left, right):
    return left.join(right, "k", join_type="inner", use_threads=False)


def shares(part):
    return {"k": part["k"], "share": pc.divide(part["w"], pc.sum(part["w"]))}


FALSE = {
    "reads": (lambda t: {"x": t["v"]}, {"reads": ["k"]}, r"reads=\['k'\].*column 'v'"),
    "reads, pandas": (lambda t: t.v, {"reads": "k", "format": "pandas"}, "column 'v'"),
    "reads, typed": (lambda t: {"v": t["v"]}, {"reads": "k", "schema": {"v": "int64"}}, "n 'v'"),
    "keeps": (shifted, {"keeps": ["k"]}, r"keeps=\['k'\].*k = 1\d\d, which no input"),
    "keeps, dropped": (lambda t: t.select(["v"]), {"keeps": "k"}, "keeps=.*no column 'k'"),
    "same": (lambda t: t.slice(1), {"rows": "same"}, 'rows="same".*499 rows for 500'),
    "subset": (twice, {"rows": "subset"}, 'rows="subset".*1,000 rows for 500'),
    "subset, repeated": (
        lambda t: twice(t.slice(0, 1)),
        {"rows": "subset", "keeps": "v"},
        "more rows with v = ",
    ),
    "each, merges": (
        lambda t: t.group_by("v", use_threads=False).aggregate([]),
        {"rows": "each"},
        'rows="each".*rows in one case',
    ),
    "each, normalises": (shares, {"rows": "each"}, "rows=\"each\".*column 'share'"),
    "per_group": (shares, {"rows": mf.per_group("k")}, r"per_group\('k'\).*column 'share'"),
    "at_most": (lambda t: t.slice(0, 4), {"rows": mf.at_most(3)}, r"at_most\(3\).*4 rows"),
}


@pytest.mark.parametrize(("function", "declared", "message"), FALSE.values(), ids=FALSE)
def test_a_false_declaration_is_an_error_that_names_the_function(function, declared, message):
    with pytest.raises(mf.MpcflowError, match=f'function "mine".*{message}'):
        ROWS.map_partitions(function, name="mine", **declared).collect(p=4)


def test_false_pairs_are_an_error_on_a_cluster_too(cluster):
    def outer(left, right):
        return left.join(right, "k", use_threads=False)

    sides = ROWS.shuffle("k"), mf.from_data(NAMES).shuffle("k")
    flow = sides[0].map_partitions(outer, sides[1], rows=mf.pairs(on="k"))
    with pytest.raises(mf.MpcflowError, match=r'"outer".*pairs\(on=\'k\'\).*pairs with equal'):
        flow.collect(p=2, client=cluster)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"reads": ["kk"]}, "reads: no column 'kk'. Did you mean 'k'"),
        ({"keeps": 3}, "keeps: expected a column name"),
        ({"rows": "all"}, "rows is 'all'. Use"),
        ({"rows": mf.per_group("z")}, "no column 'z'"),
        ({"rows": mf.pairs(on="k")}, "needs one side input"),
    ],
)
def test_a_declaration_that_does_not_fit_is_refused_on_its_line(declared, message):
    with pytest.raises(mf.MpcflowError, match=message):
        ROWS.map_partitions(twice, **declared)


@pytest.mark.parametrize("format", ["arrow", "pandas", "polars", "numpy", "rows"])
def test_a_function_gets_and_is_sent_only_what_it_reads_and_keeps(format):
    flow = ROWS.shuffle("k").map_partitions(
        lambda part: part, format=format, reads=["v"], keeps=["k"], rows="each"
    )
    run = run_in_both_models(flow, 3)
    assert_same_rows(run.to_arrow(), TABLE.select(["k", "v"]))
    assert sum(stages(run.report)[0]["measured"]["bytes"]) == 16 * 2000


def test_kept_keys_spare_a_shuffle_and_others_do_not():
    def counted(**declared):
        flow = ROWS.shuffle("k", name="first").map_partitions(twice, **declared)
        return run_checked(flow.group_by("k").agg(n=("*", "count")), 4)

    kept, other = counted(keeps="k"), counted(keeps="v")
    assert (names(kept.report), names(other.report)) == (["first"], ["first", "group_by"])
    assert_same_rows(kept.to_arrow(), duck("SELECT k, 2 * count(*) n FROM t GROUP BY k", t=TABLE))


def test_only_each_gets_batches():
    def sizes(rows):
        seen = []

        def note(part):
            seen.append(part.num_rows)
            return part

        result = mf.range(200_000).map_partitions(note, rows=rows, schema="same").collect(p=1)
        assert np.array_equal(result["id"], np.arange(200_000))
        return max(seen)

    assert sizes("each") < 100_000
    assert sizes("same") == sizes("subset") == 200_000


def test_same_may_reorder_and_depend_on_other_rows():
    def ranked(part):
        return part.sort_by("w").append_column("rank", pa.array(np.arange(part.num_rows)))

    flow = ROWS.sort("v").map_partitions(ranked, rows="same", keeps=["k", "v"]).sort("v")
    assert run_checked(flow, 3).to_arrow()["v"].to_pylist() == list(range(2000))


def test_testing_each_allows_for_random_numbers_and_draws_none_of_the_run():
    def noisy(part, server):
        return {"r": server.rng.random(part.num_rows)}

    plain = ROWS.map_partitions(noisy).collect(p=2)
    assert ROWS.map_partitions(noisy, rows="each").collect(p=2) == plain


@pytest.mark.parametrize(
    ("function", "rows", "column", "passes"),
    [
        (twice, "each", "k", True),
        (twice, "each", "w", False),
        (sums, mf.per_group("k"), "k", True),
        (lambda t: t.slice(0, 5), "subset", "k", False),
        (lambda t: t, "same", "k", False),
    ],
    ids=["each", "not kept", "per_group", "subset", "same"],
)
def test_a_filter_passes_only_what_treats_rows_independently(function, rows, column, passes):
    flow = ROWS.map_partitions(function, keeps="k", rows=rows).filter(col(column) < 20)
    last = flow.plan(2, predict="metadata").logical().splitlines()[-1]
    assert ("map_partitions" in last) == passes
    assert_same_rows(flow.collect(p=2), flow.collect(p=2, optimize=False))


def test_a_filter_does_not_hide_a_false_declaration():
    def merged(part):
        return {"k": pc.if_else(pc.equal(part["k"], 8), 7, part["k"])}

    for function, rows in (shifted, "each"), (shares, mf.per_group("k")):
        flow = ROWS.map_partitions(function, keeps="k", rows=rows)
        with pytest.raises(mf.MpcflowError, match="it declares"):
            flow.filter(col("k").is_in([7, 107])).collect(p=2)
    flow = ROWS.map_partitions(merged, keeps="k", rows="each").filter(col("k") == 7)
    assert "filter" in flow.plan(1, predict="metadata").logical().splitlines()[-1]


def test_a_column_that_shows_its_type_late_does_so_behind_declarations_too():
    def late(part):
        return [{"id": row["id"], "x": "late" if row["id"] > 1500 else None} for row in part]

    flow = mf.range(2000).map_partitions(late, format="rows", keeps="id", rows="each")
    result = run_checked(flow.shuffle("id"), 2, predict="sample").to_arrow()
    assert (result["x"].type, result["x"].null_count) == (pa.string(), 1501)


def test_declarations_give_figures_from_metadata():
    capped = ROWS.map_partitions(lambda t: t.slice(0, 3), rows=mf.at_most(3)).shuffle(mf.Gather())
    same = ROWS.map_partitions(shifted, rows="same").shuffle(mf.Gather())
    found = [stages(f.plan(4, predict="metadata"))[0]["predicted"] for f in (capped, same)]
    assert [(each["basis"], each["L"]) for each in found] == [("bound", 12), ("exact", 2000)]


def router(places, route, columns=None):
    members = {"places": places, "columns": columns, "route": lambda self, *given: route(*given)}
    return type("Mine", (mf.Router,), members)()


def keys(part):
    return part["k"].to_numpy()


def both(part, server, step=1):
    rows = np.arange(part.num_rows).repeat(2)
    return rows, (keys(part)[rows] + step * (np.arange(len(rows)) % 2)) % server.count


BY_KEY = mf.by_key("k")
FALSE_PLACES = {
    "sender": (BY_KEY, lambda t, s: (keys(t) + s.index) % s.count, r"by_key\('k'\).*k = \d+ both"),
    "one key": (BY_KEY, lambda t, s: np.where(keys(t) == 7, s.index, 0), "k = 7 both"),
    "company": (BY_KEY, lambda t, s: np.unique(keys(t), return_inverse=True)[1] % 4, "both"),
    "other column": (BY_KEY, lambda t, s: t["v"].to_numpy() % 4, 'more than those.*"v"'),
    "copied": (BY_KEY, both, "sent a row 2 times"),
    "uneven": (mf.evenly(), lambda t, s: keys(t) % 2, r"evenly\(\).*server \d received"),
    "too few": (mf.copies(3), both, r"copies\(3\).*2 times"),
    "one server": (mf.copies(2), lambda t, s: both(t, s, 0), "twice to server"),
}


@pytest.mark.parametrize(("places", "route", "message"), FALSE_PLACES.values(), ids=FALSE_PLACES)
def test_false_places_are_an_error_that_names_the_router(places, route, message):
    flow = ROWS.shuffle(router(places, route)).group_by("k").agg(n=("*", "count"))
    with pytest.raises(mf.MpcflowError, match=f"Mine.*{message}"):
        flow.collect(p=4)


def test_a_router_by_key_reads_nothing_else():
    with pytest.raises(mf.MpcflowError, match="reads its keys and nothing else"):
        ROWS.shuffle(router(BY_KEY, None, ["k", "v"]))


def test_by_key_spares_a_group_by_but_not_a_hash():
    placed = ROWS.shuffle(router(BY_KEY, lambda t, s: keys(t) % s.count), name="mine")
    run = run_in_both_models(placed.group_by("k").agg(n=("v", "count_distinct")), 4)
    assert names(run.report) == ["mine"]
    assert_same_rows(run.to_arrow(), duck("SELECT k, count(*) n FROM t GROUP BY k", t=TABLE))
    run = run_checked(placed.join(mf.from_data(NAMES), "k", strategy="hash"), 4)
    assert_same_rows(run.to_arrow(), duck("FROM t JOIN n USING (k)", t=TABLE, n=NAMES))


def test_true_places_pass_and_give_figures_from_metadata():
    even = router(mf.evenly(), lambda t, s: s.rng.integers(s.count, size=t.num_rows))
    for placed, basis in (even, "estimate"), (router(mf.copies(2), both), "bound"):
        run = run_checked(ROWS.shuffle(placed), 4, predict="metadata")
        assert stages(run.report)[0]["predicted"]["basis"] == basis


def my_join(left, right, **declared):
    return left.shuffle("k", name="join.left").map_partitions(
        inner, right.shuffle("k", name="join.right"), rows=mf.pairs(on="k"), **declared
    )


def my_sums(flow):
    declared = {"reads": ["v"], "keeps": ["k"], "rows": mf.per_group("k")}
    combined = flow.map_partitions(sums, **declared).shuffle("k", name="group_by")
    return combined.map_partitions(sums, **declared)


def assert_like_built_in(mine, built_in, p, **options):
    ours, theirs = (run_checked(flow, p, **options) for flow in (mine, built_in))
    assert names(ours.report) == names(theirs.report)
    for a, b in zip(stages(ours.report), stages(theirs.report), strict=True):
        assert a["measured"]["rows"] == b["measured"]["rows"]
        ours_off, theirs_off = (abs(s["predicted"]["L"] / s["measured"]["L"] - 1) for s in (a, b))
        assert ours_off <= theirs_off + 0.08, a["name"]
    return ours, theirs


def test_a_join_may_read_and_keep_columns_of_its_side_input():
    mine = my_join(ROWS, mf.from_data(NAMES), reads=["v", "name"], keeps=["k", "name"])
    built_in = ROWS.join(mf.from_data(NAMES), "k", strategy="hash").select("k", "v", "name")
    ours, theirs = assert_like_built_in(mine.shuffle("k"), built_in.shuffle("k"), 4)
    assert_same_rows(ours.to_arrow(), theirs.to_arrow())
    assert len({run.report.to_dict()["measured"]["C_bytes"] for run in (ours, theirs)}) == 1


@pytest.mark.parametrize("predict", ["scan", "sample"])
def test_a_declared_join_and_combiner_are_predicted_like_the_built_in_ones(predict):
    n, draw = 400_000, np.random.default_rng(1)
    orders = mf.from_data({"k": draw.zipf(1.3, n) % 20_000, "v": np.arange(n)})
    users = mf.from_data({"k": np.arange(15_000), "g": draw.integers(3000, size=15_000)})

    def by_group(joined):
        return joined.select("g", "v").rename({"g": "k"})

    mine = my_sums(by_group(my_join(orders, users, keeps="k"))).shuffle(mf.Gather())
    joined = by_group(orders.join(users, "k", strategy="hash"))
    built_in = joined.group_by("k").agg(v=("v", "sum")).shuffle(mf.Gather())
    ours, theirs = assert_like_built_in(mine, built_in, 8, predict=predict)
    assert_same_rows(ours.to_arrow(), theirs.to_arrow())


def test_a_chain_of_declared_functions_is_predicted_from_a_sample():
    def spread(part):
        return {"id": np.repeat(part["id"], part["id"] % 4)}

    def thirds(part):
        return {"id": part["id"][part["id"] % 3 == 0]}

    def halved(part):
        return {"id": part["id"] // 2}

    flow = mf.range(300_000)
    for function, rows in (spread, "each"), (thirds, "subset"), (halved, "same"), (spread, "each"):
        flow = flow.map_partitions(function, format="numpy", rows=rows).shuffle("id")
    for stage in stages(run_checked(flow, 8, predict="sample").report):
        assert stage["predicted"]["L"] == pytest.approx(stage["measured"]["L"], rel=0.15)
