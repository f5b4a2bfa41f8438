"""The statistics that estimates rest on."""

import numpy as np
import pyarrow as pa
import pytest

from mpcflow.predict.estimators.distinct import unseen_groups
from mpcflow.predict.passes.reservoir import Draw, Reservoir, merged
from mpcflow.predict.sketch.spread import from_folds

SIZES = {
    "unique": lambda rng: np.ones(200_000, np.int64),
    "all four": lambda rng: np.full(100_000, 4),
    "poisson": lambda rng: rng.poisson(3, 100_000),
    "geometric": lambda rng: rng.geometric(0.2, 100_000),
    "zipf": lambda rng: rng.poisson(50_000 / np.arange(1, 2_000_000) ** 1.1),
}


@pytest.mark.parametrize("kind", SIZES)
@pytest.mark.parametrize("rate", [0.1, 0.4])
def test_the_number_of_groups_is_estimated_whatever_their_sizes(kind, rate):
    rng = np.random.default_rng(0)
    sizes = SIZES[kind](rng)
    hits = rng.binomial(sizes, rate)
    missed, _ = unseen_groups(hits[hits > 0], rate)
    assert np.count_nonzero(hits) + missed == pytest.approx(np.count_nonzero(sizes), rel=0.12)


def sampled(truth, rate):
    folds = np.random.default_rng(0).poisson(truth * rate / 16, (16, len(truth))) / rate
    return folds, from_folds(np.zeros(len(truth)), folds, rate, np.ones(len(truth)))


def test_noise_is_taken_out_of_even_loads():
    folds, spread = sampled(np.full(1000, 50_000), 0.001)
    assert folds.sum(axis=0).max() > 70_000
    assert spread.rows.max() < 56_000
    assert spread.low <= 50_000 <= spread.high


def test_a_heavy_server_among_many_is_not_taken_for_noise():
    truth = np.full(10_000, 5000)
    truth[7] = 100_000
    _, spread = sampled(truth, 0.001)
    assert spread.rows[7] == pytest.approx(100_000, rel=0.25)
    assert spread.low <= 100_000 <= spread.high


def drawn(draw, tasks, batch):
    table = pa.table({"k": np.arange(40_000) // 4})
    shares = [Reservoir(draw) for _ in range(tasks)]
    for start in range(0, len(table), batch):
        server = start // 5000
        shares[server * tasks // 8].add(server, table.slice(start, batch))
    return merged(draw, [share.close() for share in shares], table.schema, 8)


@pytest.mark.parametrize("ceiling", [1.0, 0.3, 0.05])
def test_a_draw_is_the_same_however_servers_and_rows_are_grouped(ceiling):
    one, many = (drawn(Draw(("k",), 2000, 1, ceiling), *shape) for shape in ((1, 5000), (4, 250)))
    assert one.table.equals(many.table)
    assert np.array_equal(one.servers, many.servers)
    assert one.counts.tolist() == [5000] * 8
    assert len(one.table) == pytest.approx(2000, rel=0.1)


@pytest.mark.parametrize("by", [(), ("k",)])
def test_a_draw_favours_no_place_and_no_key(by):
    keys = np.concatenate(
        [drawn(Draw(("k",), 400, n, 0.02, by), 2, 5000).table["k"] for n in range(200)]
    )
    for classes in (keys % 16, keys // 625):
        assert np.bincount(classes) == pytest.approx(5000, rel=0.1)


def test_a_draw_by_key_takes_whole_groups():
    table = drawn(Draw(("k",), 2000, 1, by=("k",)), 2, 250).table
    assert set(table["k"].value_counts().field("counts").to_pylist()) == {4}
