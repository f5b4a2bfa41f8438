import itertools

import pyarrow as pa
import pytest

from mpcflow.io.csv import values as csv_values
from mpcflow.io.csv.values import Reading

SHORT = ["".join(letters) for n in range(4) for letters in itertools.product("-+017x .", repeat=n)]
LONG = [str(n) for n in (2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 255, 256)]


@pytest.mark.parametrize(
    "reading",
    [
        Reading(pa.int64(), None),
        Reading(pa.int64(), ("-1", "7")),
        Reading(pa.int64(), None, grouped=True, decimal=","),
        Reading(pa.uint8(), None, detected=False),
    ],
)
def test_the_quick_look_at_integers_changes_no_reading(reading, monkeypatch):
    columns = [pa.array([text, "10"]) for text in [*SHORT, *LONG, None]]
    passed = sum(bool(csv_values._bare_integers(column, None)) for column in columns)
    assert 25 < passed < len(columns) / 4
    quick = [reading.convert(column) for column in columns]
    monkeypatch.setattr(csv_values, "_bare_integers", lambda texts, null: None)
    assert quick == [reading.convert(column) for column in columns]
