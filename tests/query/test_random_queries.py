import os

import pytest

from tests.query.random_queries import Queries
from tests.query.tables import check

SEEDS = range(int(os.environ.get("RANDOM_QUERIES", 30)))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_query_gives_duckdbs_answer_with_and_without_the_optimizer(seed):
    query = Queries(seed).query()
    check(query, p=3)
    check(query, p=2, optimize=False, predict="metadata")
