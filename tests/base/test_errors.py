import pickle

import pytest

import mpcflow as mf
from mpcflow import col
from mpcflow.base.errors import BudgetExceeded, MpcflowError

RAW = "\x1b[2J\x9b\r\x07\u202e\u2066"
SHOWN = r"\x1b[2J\x9b\r\x07\u202e\u2066"


@pytest.mark.parametrize("kind", [MpcflowError, BudgetExceeded])
def test_a_message_keeps_its_line_breaks_and_no_other_control(kind):
    error = pickle.loads(pickle.dumps(kind(f"é 東 {RAW}\n  next")))
    assert error.args == (f"é 東 {SHOWN}\n  next",)


@pytest.mark.parametrize("p", [1, 3])
def test_values_names_and_paths_stay_text(p, tmp_path):
    twice = mf.from_data({RAW: [1, 1]})
    for build in (
        lambda: mf.from_data({"s": [f"a{RAW}b"]}).with_columns(n=col("s").cast("int64")),
        lambda: twice.join(twice, RAW, validate="1:1"),
        lambda: twice.shuffle(mf.Gather(9), name=RAW),
        lambda: mf.read_parquet(tmp_path / RAW),
    ):
        with pytest.raises(MpcflowError) as caught:
            build().collect(p=p)
        assert SHOWN in str(caught.value)
        assert str(caught.value).replace("\n", "").isprintable()


def test_a_value_cannot_start_a_line_of_its_own():
    with pytest.raises(MpcflowError, match=r"a\\nb"):
        mf.from_data({"s": ["a\nb"]}).with_columns(n=col("s").cast("int64")).collect(p=1)
