import numpy as np

import mpcflow as mf
from mpcflow.physical.nodes import Shuffle, Source
from mpcflow.runtime.graph import Graph
from tests.helpers import run_checked, run_in_both_models, stages


def orders():
    rng = np.random.default_rng(0)
    return mf.from_data({"k": rng.integers(50, size=2000), "v": np.arange(2000)})


def late_join():
    rows = orders()
    totals = rows.group_by("k").agg(total=("v", "sum")).sort("total")
    return rows.join(totals, "k", strategy="hash").sort("v")


def test_a_stateless_round_is_handed_nothing_but_its_inbox(monkeypatch):
    graphs = []
    build = Graph.__init__
    monkeypatch.setattr(Graph, "__init__", lambda *a, **k: build(*a, **k) or graphs.append(a[0]))

    def oldest_read(model):
        """Of all data that a task is handed, the most rounds that any has lain on its server."""
        late_join().plan(4, model=model, predict="metadata").run()
        graph = graphs[-1]
        steps = {name: step for step, name in graph.names.items()}
        ages = []
        for (step, _), origins in graph.reads.items():
            for origin in map(steps.get, origins):
                arrived = origin.after_round + (
                    isinstance(origin.goal, Shuffle) and not origin.holds
                )
                ages.append(step.after_round - arrived)
            ages += [step.after_round for feed in step.inputs if isinstance(feed, Source)]
        return max(ages)

    assert oldest_read("stateless") == 0
    assert oldest_read("stateful") > 0


def test_the_load_stays_within_the_input_share_plus_r_times_the_stateful_load():
    stateful = run_in_both_models(late_join(), 8).report.to_dict()["measured"]
    figures = run_checked(late_join(), 8, model="stateless").report.to_dict()
    assert figures["measured"]["r"] == stateful["r"] == figures["stateful"]["r"]
    assert figures["measured"]["L"] <= 2000 / 8 + stateful["r"] * stateful["L"]
    assert figures["measured"]["C"] > stateful["C"]


def carried_rows(flow):
    report = run_checked(flow, 4, model="stateless").report
    return [sum(s["measured"]["rows"]) for s in stages(report) if s["name"].startswith("carry")]


def two_rounds():
    return mf.range(8).shuffle(mf.RoundRobin()).shuffle("id")


def test_the_smaller_of_an_inbox_and_its_map_is_carried():
    def first(part, other):
        return part

    few = mf.range(100).filter(mf.col("id") < 10)
    many = mf.range(100).map_partitions(lambda t: {"id": np.repeat(t["id"], 9)}, format="numpy")
    assert carried_rows(few.map_partitions(first, two_rounds())) == [10, 10]
    assert carried_rows(many.map_partitions(first, two_rounds())) == [100, 100]


def test_a_finished_branch_of_the_result_is_emitted_not_carried():
    flow = mf.range(100).union(mf.range(50).shuffle("id"), two_rounds())
    assert carried_rows(flow) == []
    assert run_in_both_models(flow, 4).to_arrow().num_rows == 158
