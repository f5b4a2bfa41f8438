"""What planning reads of inputs that are too large to read twice without need."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpcflow as mf
from mpcflow.report.wording import count

ROWS, KEYS, GROUP = 8_400_000, 500_000, 100_000
BOTH = ROWS + KEYS


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    even = np.random.default_rng(0).integers(KEYS, size=ROWS, dtype=np.int32)
    rows = np.arange(ROWS)
    columns = {
        "even": even,
        "one_bad_group": np.where(rows // GROUP == 37, 7, even),
        "bad_all_over": np.where(rows % 10 == 0, 7, even),
        "bad_twice": np.where(rows // GROUP == 37, 8, np.where(rows % 10 == 0, 7, even)),
        "zipf": np.random.default_rng(1).zipf(1.2, ROWS).astype(np.int32) % KEYS,
    }
    path = tmp_path_factory.mktemp("large") / "facts.parquet"
    pq.write_table(pa.table(columns), path, row_group_size=GROUP)
    return mf.read_parquet(path)


def joined(facts, key):
    return facts.select(key).join(mf.range(KEYS), left_on=key, right_on="id")


def strategy(figures):
    return figures["operators"][0]["strategy"]


def test_an_even_join_takes_one_pass_and_its_reason_has_the_counted_load(facts):
    figures = joined(facts, "even").plan(64).to_dict()
    assert strategy(figures) == "hash"
    assert figures["predicted"]["basis"] == "exact"
    assert f"L ≈ {figures['predicted']['L']:,} rows" in figures["operators"][0]["reason"]
    assert BOTH <= figures["planning"]["rows_read"] < 1.05 * BOTH
    assert sum(figures["output"]["predicted"]["rows"]) == pytest.approx(ROWS, rel=0.1)


@pytest.mark.parametrize("model", ["stateful", "stateless"])
def test_the_scan_overrules_samples_that_missed_a_heavy_key(facts, model, cluster):
    flow = joined(facts, "one_bad_group")
    assert strategy(flow.plan(64, predict="sample").to_dict()) == "hash"
    figures = flow.plan(64, model=model, client=cluster).run().report.to_dict()
    assert strategy(figures) == "skew"
    assert "hash would be uneven" in figures["operators"][0]["reason"]
    for stage in figures["rounds"][-1]["stages"]:
        assert stage["predicted"]["rows"] == stage["measured"]["rows"]
    assert max(figures["output"]["measured"]["rows"]) < 1.2 * ROWS / 64


def test_skew_that_a_pilot_sample_shows_costs_no_pass_for_the_hash_join(facts):
    figures = joined(facts, "bad_all_over").plan(64).to_dict()
    assert strategy(figures) == "skew"
    assert figures["planning"]["rows_read"] < 1.02 * BOTH


def test_the_larger_side_is_not_read_again_because_a_filter_made_it_the_smaller(facts):
    flow = joined(facts.filter(mf.col("bad_all_over") < KEYS // 4), "even")
    figures = flow.plan(64).to_dict()
    assert figures["planning"]["rows_read"] < 1.1 * BOTH


def test_rows_are_not_read_just_to_be_counted(facts):
    flow = facts.map_partitions(lambda part: part, schema="same").shuffle("even")
    assert flow.plan(64).to_dict()["planning"]["rows_read"] <= ROWS / 4


def test_a_total_over_all_rows_is_planned_without_reading_any(facts):
    figures = facts.agg(total=("even", "sum")).plan(64).run().report.to_dict()
    assert figures["planning"]["rows_read"] == 0
    for entry in (figures["rounds"][0]["stages"][0], figures["output"]):
        assert entry["predicted"]["basis"] == "exact"
        assert entry["predicted"]["rows"] == entry["measured"]["rows"]


@pytest.mark.parametrize(
    ("key", "heavy", "passes"), [("bad_all_over", [7], 1), ("bad_twice", [7, 8], 2)]
)
def test_heavy_keys_take_a_pass_of_their_own_only_if_the_pilot_missed_one(
    facts, key, heavy, passes
):
    figures = facts.select(key).shuffle(key).plan(64).to_dict()
    rows = np.bincount(facts.select(key).collect()[key])
    found = figures["rounds"][0]["stages"][0]["heavy_keys"]
    assert [(each["key"], each["rows"]) for each in found] == [([k], rows[k]) for k in heavy]
    assert figures["planning"]["rows_read"] // ROWS == passes


def assert_close(entry, within):
    predicted, measured = entry["predicted"], max(entry["measured"]["rows"])
    assert max(predicted["rows"]) == pytest.approx(measured, rel=within)
    assert predicted["low"] <= measured <= predicted["high"]


@pytest.mark.parametrize("partners", [0, 1, 3])
def test_a_heavy_key_meets_its_own_partners_in_the_first_pass(facts, partners):
    keys = np.append(np.arange(8, KEYS), np.full(partners, 7))
    other = mf.from_data({"bad_all_over": keys})
    flow = other.join(facts.select("bad_all_over"), "bad_all_over")
    figures = flow.plan(64).run().report.to_dict()
    assert figures["planning"]["rows_read"] < 1.02 * BOTH
    total = sum(figures["output"]["predicted"]["rows"])
    assert total == pytest.approx(ROWS * (0.9 + 0.1 * partners), rel=0.04)


def with_groups(facts):
    groups = mf.range(KEYS).with_columns(g=mf.col("id") * 7919 % 1009)
    return facts.select("zipf").join(groups, left_on="zipf", right_on="id", strategy="skew")


def test_no_server_is_given_more_groups_than_there_are(facts):
    figures = (
        with_groups(facts).group_by("g").agg(n=("zipf", "sum")).plan(64).run().report.to_dict()
    )
    assert_close(figures["rounds"][-1]["stages"][0], 0.25)


def test_samples_give_a_heavy_key_one_partner_however_many_servers_have_it(facts):
    figures = with_groups(facts).shuffle("g").plan(64, predict="sample").run().report.to_dict()
    assert_close(figures["rounds"][-1]["stages"][0], 0.3)


def test_advice_starts_from_the_counted_load(facts):
    other = mf.range(KEYS).rename({"id": "zipf"})
    figures = facts.select("zipf").join(other, "zipf", strategy="hash").plan(64).to_dict()
    load, other_load, output = re.search(
        r"L would be ([\d,]+) rows \(now (\S+)\), and its largest output ([\d,]+)",
        figures["advice"][0],
    ).group(2, 1, 3)
    assert load == count(figures["predicted"]["L"])
    assert int(other_load.replace(",", "")) == pytest.approx(BOTH / 64, rel=0.15)
    assert int(output.replace(",", "")) == pytest.approx(ROWS / 64, rel=0.25)


def test_many_servers_get_a_sample_that_can_vouch_for_the_hash_join(facts):
    figures = joined(facts, "even").plan(1024).to_dict()
    assert strategy(figures) == "hash"
    assert figures["planning"]["rows_read"] < 1.05 * BOTH


@pytest.mark.parametrize("strategy", ["auto", "hash"])
def test_a_join_that_the_scan_reshapes_is_predicted_again(facts, strategy):
    unsampled = facts.filter((mf.col("one_bad_group") == 7) & (mf.col("even") < 50_000))
    pairs = unsampled.select("even").join(mf.range(90), how="cross", strategy=strategy)
    figures = joined(facts, "even").union(pairs).shuffle("even").plan(64).run().report.to_dict()
    assert figures["operators"][1]["details"] in ({"broadcast": "right"}, {"grid": [64, 1]})
    for stage in figures["rounds"][0]["stages"]:
        assert stage["predicted"]["basis"] == "exact"
        assert stage["predicted"]["rows"] == stage["measured"]["rows"]


def test_a_side_that_the_samples_took_for_empty_is_not_broadcast(facts):
    unsampled = facts.filter(mf.col("one_bad_group") == 7).select("even")
    flow = unsampled.join(mf.range(30_000), left_on="even", right_on="id")
    assert flow.plan(64, predict="sample").to_dict()["operators"][0]["details"] != {
        "broadcast": "left"
    }
    figures = flow.plan(64).run().report.to_dict()
    assert strategy(figures) == "hash"
    assert figures["predicted"]["L"] == figures["measured"]["L"] < 1.2 * (GROUP + 30_000) / 64


def test_advice_gives_the_alternative_the_output_that_the_scan_found(facts):
    def figures(strategy):
        other = mf.range(KEYS // 2).with_columns(zipf=mf.col("id") * 2 + 1)
        flow = facts.select("zipf").join(other, "zipf", strategy=strategy)
        return flow.plan(64).run().report.to_dict()

    output = re.search(r"largest output ([\d,]+)", figures("hash")["advice"][0])[1]
    measured = max(figures("skew")["output"]["measured"]["rows"])
    assert int(output.replace(",", "")) == pytest.approx(measured, rel=0.15)
