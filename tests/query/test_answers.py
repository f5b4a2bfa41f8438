import re
from pathlib import Path

import pytest

from tests.query.tables import check

_, *BLOCKS = Path(__file__).with_name("queries.sql").read_text("utf-8").split("\n\n")
QUERIES = dict(block.removeprefix("-- ").split("\n", 1) for block in BLOCKS)


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_gives_duckdbs_answer(name):
    ordered = bool(re.search(r"order by [^()]*;", QUERIES[name]))
    check(QUERIES[name], ordered=ordered, p=3)
