"""For many more queries than these, set RANDOM_QUERIES=500."""

import os

import pytest

from mpcflow.optimizer.joins import aggregates, keys_ahead, order
from tests.query.random_queries import Queries
from tests.query.tables import check

SEEDS = range(int(os.environ.get("RANDOM_QUERIES", 6)))


def optimize_at_any_cost(monkeypatch):
    """On tables this small, no pass would pay."""
    monkeypatch.setattr(keys_ahead, "AHEAD_SAVES", -(10**9))
    monkeypatch.setattr(keys_ahead, "_LEAST_SHARE", -(10**9))
    monkeypatch.setattr(aggregates, "_LEAST_SAVED", -(10**9))
    monkeypatch.setattr(aggregates, "_LESS", 10**9)
    monkeypatch.setattr(order, "_LESS", 10**9)
    monkeypatch.setattr(order, "_FAR_LESS", 10**9)


@pytest.mark.parametrize("kind", ["query", "report"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_query_gives_duckdbs_answer_however_it_is_planned(kind, seed, monkeypatch):
    query = getattr(Queries(seed), kind)()
    check(query, p=2, optimize=False, predict="metadata")
    if seed % 2:
        optimize_at_any_cost(monkeypatch)
    check(query, p=3)
