"""Whatever the flow, the mode and the model, a run never contradicts an exact figure or a bound."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import mpcflow as mf
from tests.helpers import run_checked, stages

COLUMNS = ("a", "b", "s")


def table(rng):
    rows = int(rng.choice([0, 3, 200, 1500]))
    keys = rng.zipf(1.5, rows) % 300 if rng.random() < 0.5 else rng.integers(0, 400, rows)
    return mf.from_data(
        pa.table(
            {
                "a": pa.array(keys, mask=rng.random(rows) < 0.1),
                "b": rng.integers(0, 500, rows),
                "s": pa.array(["x" * n for n in rng.integers(0, 40, rows)], pa.string()),
            }
        )
    )


def every_other(part, server):
    return part.take(np.arange(server.index % 2, len(part), 2))


def twice(part):
    return pa.concat_tables([part, part])


def small_b(part):
    return part.filter(pc.less(part["b"], 250))


class Neighbours(mf.Router):
    columns = ()

    def route(self, part, server, *others):
        rows = np.arange(len(part))[::-1].repeat(2)
        return rows, (server.index + np.arange(len(rows)) % 2) % server.count


def join(flow, rng):
    other = table(rng).group_by("a").agg(c=("b", "max")) if rng.random() < 0.5 else None
    other = other or table(rng).limit(150).select("a", "b").rename({"b": "c"})
    how = str(rng.choice(["inner", "left", "right", "outer", "semi", "anti"]))
    strategy = str(rng.choice(["auto", "hash", "broadcast", "skew"]))
    nulls_equal = bool(rng.random() < 0.3)
    joined = flow.join(other, "a", how=how, strategy=strategy, nulls_equal=nulls_equal)
    if how not in ("semi", "anti") and rng.random() < 0.5:
        joined = joined.with_columns(b=mf.col("c"))
    return joined.select(*COLUMNS)


def key(rng):
    return str(rng.choice(COLUMNS))


STEPS = [
    join,
    join,
    join,
    lambda f, rng: f.shuffle(key(rng)),
    lambda f, rng: f.shuffle(["a", "b"]),
    lambda f, rng: f.shuffle(mf.RoundRobin()),
    lambda f, rng: f.shuffle(mf.Gather()),
    lambda f, rng: f.limit(5).shuffle(mf.Broadcast()),
    lambda f, rng: f.shuffle(Neighbours()),
    lambda f, rng: mf.defer(lambda p: f.shuffle(mf.Grid({"a": max(1, p // 2), "z": min(p, 2)}))),
    lambda f, rng: f.filter(mf.col("b") < int(rng.integers(600))),
    lambda f, rng: f.with_columns(a=mf.col("b") % 7),
    lambda f, rng: f.union(table(rng)),
    lambda f, rng: f.union(f.shuffle("b")),
    lambda f, rng: f.sort(key(rng)),
    lambda f, rng: f.distinct(key(rng)),
    lambda f, rng: f.top_k(20, "b"),
    lambda f, rng: f.limit(100_000),
    lambda f, rng: f.group_by("a").agg(b=("*", "count"), s=("s", "max")),
    lambda f, rng: f.group_by("s").agg(a=("a", "count_distinct"), b=("b", "sum")).select(*COLUMNS),
    lambda f, rng: f.agg(a=("a", "min"), b=("*", "count"), s=("s", "first")),
    lambda f, rng: f.drop("b").with_row_index("b").select(*COLUMNS),
    lambda f, rng: f.map_partitions(every_other, schema="same"),
    lambda f, rng: f.map_partitions(twice, schema="same"),
    lambda f, rng: f.map_partitions(small_b, schema="same"),
]


def random_flow(seed):
    rng = np.random.default_rng(seed)
    flow = table(rng)
    for _ in range(rng.integers(1, 6)):
        flow = STEPS[rng.integers(len(STEPS))](flow, rng)
    return flow, int(rng.choice([1, 2, 5, 16]))


@pytest.mark.parametrize("seed", [*range(12), 118, 290, 401])
def test_a_random_flow(seed):
    flow, p = random_flow(seed)
    for predict in ("scan", "sample", "metadata"):
        for model in ("stateful", "stateless"):
            report = run_checked(flow, p, predict=predict, model=model, seed=seed).report
            for stage in stages(report):
                predicted = stage["predicted"]
                assert predict == "metadata" or predicted["basis"] in ("exact", "estimate")
                if predicted["basis"] == "estimate":
                    assert predicted["low"] <= max(predicted["rows"]) <= predicted["high"]


@pytest.mark.parametrize("model", ["stateful", "stateless"])
def test_a_grid_keeps_its_shape_when_a_late_type_restarts_the_run(model):
    def noted(part, server):
        return part.append_column("note", pa.array([1 if server.index == 62 else None] * len(part)))

    few = mf.range(4000).filter(mf.col("id") % 20 == 0)
    pairs = few.join(mf.range(800).rename({"id": "other"}), how="cross")
    run = pairs.map_partitions(noted).plan(64, model=model).run()
    assert run.to_arrow().schema.field("note").type == pa.int64()
    for stage in run.report.to_dict()["rounds"][0]["stages"]:
        assert stage["predicted"]["basis"] == "exact"
        assert stage["predicted"]["rows"] == stage["measured"]["rows"]
