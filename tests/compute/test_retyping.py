import pyarrow as pa
import pytest

from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import merge_types
from mpcflow.compute.retyping import fit_column


def fit(values, kind, declared=False):
    return fit_column(pa.chunked_array([values]), pa.field("x", kind), declared)


def test_only_null_parts_are_filled_in():
    known = pa.struct({"a": pa.list_(pa.null()), "b": pa.int8()})
    seen = pa.struct({"a": pa.large_list(pa.string()), "b": pa.string()})
    assert merge_types(known, seen) == pa.struct({"a": pa.list_(pa.string()), "b": pa.int8()})
    assert merge_types(pa.null(), seen) == seen
    assert merge_types(pa.int8(), pa.null()) == pa.int8()


TEXTS = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]


@pytest.mark.parametrize("seen", TEXTS)
@pytest.mark.parametrize("kind", TEXTS)
def test_encodings_fit_each_other(seen, kind):
    lists = pa.array([["z"], ["a", None], None, []], pa.large_list(seen)).slice(1)
    fitted = fit(lists, pa.list_(kind))
    assert fitted.type == pa.list_(kind)
    assert fitted.to_pylist() == [["a", None], None, []]


def test_a_column_of_nulls_fits_any_type():
    assert fit(pa.nulls(2, pa.float64()), pa.string()).to_pylist() == [None, None]


def test_numbers_change_type_only_if_declared():
    assert fit(pa.array([1.0, None]), pa.int8(), declared=True).to_pylist() == [1, None]
    with pytest.raises(MpcflowError, match=r"'x' is int64 here, but int8"):
        fit(pa.array([1]), pa.int8())


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1.5], pa.int64()),
        ([2**53 + 1], pa.float64()),
        ([0.1], pa.float32()),
        ([300], pa.int8()),
        (["1"], pa.int64()),
        ([1], pa.string()),
        ([1], pa.bool_()),
        ([[1.5]], pa.list_(pa.int64())),
    ],
)
def test_no_value_changes(values, kind):
    with pytest.raises(MpcflowError, match="'x' is"):
        fit(pa.array(values), kind, declared=True)
