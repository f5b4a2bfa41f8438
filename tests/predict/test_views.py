import numpy as np
import pyarrow as pa
import pytest

import mpcflow as mf


@pytest.mark.parametrize("kind", [pa.string_view(), pa.binary_view()])
def test_views_are_predicted_like_strings(kind):
    keys = pa.array(np.random.default_rng(0).zipf(1.2, 120_000) % 50_000).cast(pa.string())

    def predicted(keys):
        counts = mf.from_data({"k": keys}).group_by("k").agg(n=("*", "count"))
        return counts.sort(["n", "k"]).plan(8, predict="sample").to_dict()["predicted"]

    plain, viewed = predicted(keys), predicted(keys.cast(kind))
    assert viewed["basis"] == "estimate"
    assert (viewed["L"], viewed["C"]) == (plain["L"], plain["C"])
