import pickle
import re

import numpy as np
import pytest

import mpcflow as mf
from tests.helpers import run_checked, stages


def orders():
    customers = [None] * 9000 + [*range(1000)]
    return mf.from_data({"customer": customers, "n": np.arange(10_000)})


def hashed_join():
    customers = mf.range(8000).rename({"id": "customer"})
    return orders().join(customers, "customer", how="left", strategy="hash")


def refusal(flow, p, **options):
    with pytest.raises(mf.BudgetExceeded) as caught:
        flow.plan(p, **options)
    return caught.value


def test_a_refusal_names_the_stage_the_server_the_key_and_the_cure():
    error = refusal(hashed_join(), 16, budget=3000)
    server = np.argmax(stages(error.plan)[0]["predicted"]["rows"])
    for words in ('"join.left"', f"server {server} ", "customer = null", "9,000", "no p fits"):
        assert words in str(error)
    assert 'strategy="skew"' in str(error)


def test_the_plan_advises_the_strategy_that_it_has_predicted_to_be_better():
    (advice,) = hashed_join().plan(16).to_dict()["advice"]
    assert 'strategy="skew"' in advice
    even = mf.range(9000).join(mf.range(9000), "id", strategy="hash")
    assert even.plan(16).to_dict()["advice"] == []


def test_the_p_that_a_refusal_names_fits():
    flow = mf.range(10_000).shuffle("id")
    p = int(str(refusal(flow, 4, budget=1000)).split("With p=")[1].split(",")[0])
    assert 10 < p <= 14
    assert run_checked(flow, p, budget=1000).report.to_dict()["measured"]["L"] <= 1000


def test_without_p_a_small_one_is_found_that_fits():
    plan = mf.range(100_000).shuffle("id").plan(budget="20kB")
    assert 40 < plan.p <= 50
    assert plan.run().report.to_dict()["measured"]["L_bytes"] <= 20_000
    assert "budget" in plan.to_dict()["p_reason"]


def test_a_budget_is_on_the_sum_of_a_rounds_stages():
    flow = (
        mf.range(6).shuffle(mf.Gather(), name="a").union(mf.range(6).shuffle(mf.Gather(), name="b"))
    )
    assert '"a" and "b": server 0 would receive 12 rows' in str(refusal(flow, 2, budget=11))
    assert run_checked(flow, 2, budget=12).to_arrow().num_rows == 12


def test_three_keys_reach_at_most_three_servers():
    plan = mf.from_data({"k": ["a"] * 500 + ["b"] * 300 + ["c"] * 200}).shuffle("k").plan(64)
    assert np.count_nonzero(stages(plan)[0]["predicted"]["rows"]) <= 3
    notes = " ".join(plan.to_dict()["notes"])
    assert "at most 3 of the 64 servers" in notes
    assert 'no p brings L below the 500 rows of k = "a"' in notes


@pytest.mark.parametrize("strategy", ["auto", "hash"])
def test_ten_billion_output_rows_are_refused_before_any_data_stage(strategy):
    left, right = (mf.from_data({"k": np.zeros(100_000, int), v: np.arange(100_000)}) for v in "ab")
    error = refusal(left.join(right, "k", strategy=strategy), 16, budget=100_000_000)
    assert "10,000,000,000 rows" in str(error)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_the_run_checks_the_senders_before_an_inbox_is_built(on_cluster, cluster):
    def never(part):
        raise AssertionError("an inbox was built")

    flow = orders().shuffle("customer", name="by_customer").map_partitions(never, schema="same")
    plan = flow.plan(8, predict="metadata", budget=3000)
    with pytest.raises(mf.BudgetExceeded, match='"by_customer": server') as caught:
        plan.run(cluster if on_cluster else None)
    assert "customer = null alone has 9,000 rows" in str(caught.value)
    assert caught.value.plan is plan


def test_the_run_checks_the_result_as_it_streams(tmp_path):
    flow = mf.range(10).map_partitions(lambda t: {"id": np.repeat(t["id"], 99)}, format="numpy")
    plan = flow.plan(2, predict="metadata", budget=100)
    for finish in (plan.run, lambda: plan.write_parquet(tmp_path / "out")):
        with pytest.raises(mf.BudgetExceeded, match="the result: server"):
            finish()
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_refusal_can_leave_its_process():
    error = refusal(mf.range(99).shuffle("id"), 2, budget=3)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize("seed", range(8))
def test_any_budget_is_met_or_refused_and_each_remedy_holds(seed):
    rng = np.random.default_rng(seed)
    keys, strategy = int(rng.choice([1, 3, 1000])), ("hash", "skew")[seed % 4 == 3]
    left = mf.range(1000).with_columns(k=mf.col("id") % keys)
    right = mf.range(int(rng.choice([20, 500]))).rename({"id": "k"})
    budget = int(rng.choice([150, 400]))

    def joined(strategy):
        return left.join(right, "k", strategy=strategy)

    try:
        run = joined(strategy).plan(2, budget=budget).run()
    except mf.BudgetExceeded as error:
        for other, p in re.findall(
            r'With strategy="(\w+)" for the join(?: and p=(\d+))?', str(error)
        ):
            assert joined(other).plan(int(p or 2)).to_dict()["predicted"]["L"] <= budget
    else:
        assert run.report.to_dict()["measured"]["L"] <= budget


def test_a_strategy_that_a_larger_p_does_not_offer_is_no_remedy():
    left, right = mf.range(1000).with_columns(k=mf.lit(1)), mf.range(500).rename({"id": "k"})
    message = str(refusal(left.join(right, "k", strategy="hash"), 2, budget=400))
    assert 'strategy="skew"' in message
    assert "broadcast" not in message
