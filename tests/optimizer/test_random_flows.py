"""Random flows give DuckDB's rows, types and order, with and without optimizing.

For 1,500 new flows: python -m pytest tests/optimizer --hypothesis-profile=long
"""

import random
import tempfile
from pathlib import Path

import duckdb
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.helpers import assert_early_stages_exact, assert_same_rows, run_checked, stages
from tests.optimizer.random_flows import DIFFERENCES, RandomFlows

if not settings().derandomize:
    pytestmark = pytest.mark.timeout(0)


def planned(flow, step, p, **options):
    """The result, once the figures that docs/prediction.md calls exact are found to be."""
    run, steps = run_checked(flow, p, **options), step.lineage()
    if options["predict"] == "sample" and not any("map_partitions" in s.python for s in steps):
        assert_early_stages_exact(run.report)  # sources this small are read whole
    if all(each.has_fixed_widths() for each in steps):
        for stage in stages(run.report):
            if stage["predicted"]["basis"] == "exact" and not stage["control"]:
                assert stage["predicted"]["bytes_basis"] == "exact", stage["name"]
    return run.to_arrow()


def check_step(flows, step, p, options):
    flow, expected = flows.flow(step), flows.expected(step)
    results = {
        "as written": lambda: planned(flow, step, p, optimize=False, **options),
        "optimized": lambda: planned(flow, step, p, **options),
        "collected": lambda: flow.collect(p=p, client=options["client"]),
    }
    for way, result in results.items():
        try:
            got = result()
            assert got.schema.types == flow.schema.types
            assert [DIFFERENCES.get(t, t) for t in got.schema.types] == expected.schema.types
            assert_same_rows(got, expected, ordered=step.ordered)
        except Exception as error:
            error.add_note(f"{flows.script(step)}\n{way}, with p={p} and {options}")
            raise


def check_random_flow(seed, p, client=None):
    rng = random.Random(f"{seed} {p}")
    options = {
        "predict": rng.choice(["scan", "scan", "sample", "metadata"]),
        "model": rng.choice(["stateful"] * 4 + ["stateless"]),
        "client": client,
    }
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as db:
        flows = RandomFlows(rng, Path(folder), db)
        last = flows.grow(rng.randint(3, 8))
        try:
            check_step(flows, last, p, options)
        except Exception:
            for step in last.lineage()[:-1]:  # the first that fails is the shortest example
                check_step(flows, step, p, options)
            raise


@pytest.mark.parametrize("p", [1, 2, 7])
@settings(phases=[Phase.generate])  # a smaller seed is no simpler flow
@given(seed=st.integers(0, 2**32))
def test_random_flows_agree_with_duckdb(p, seed):
    check_random_flow(seed, p)


@pytest.mark.parametrize("seed", range(2))
def test_random_flows_on_a_cluster(seed, cluster):
    check_random_flow(seed, 5, cluster)
