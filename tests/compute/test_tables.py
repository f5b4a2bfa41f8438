import numpy as np
import pyarrow as pa
import pytest

from mpcflow.compute.tables import true_rows


@pytest.mark.parametrize("start", [0, 3, 8, 13, 40])
@pytest.mark.parametrize("values", [[True, False], [True, False, None], [None]])
def test_true_rows_are_found_in_slices_chunks_and_among_nulls(values, start):
    flags = np.random.default_rng(0).choice(np.array(values, object), 40).tolist()
    mask = pa.array(flags, pa.bool_())[start:]
    expected = [row for row, flag in enumerate(flags[start:]) if flag]
    assert true_rows(mask).tolist() == expected
    assert true_rows(pa.chunked_array([mask[:5], mask[5:]])).tolist() == expected
    assert true_rows(pa.chunked_array([], pa.bool_())).tolist() == []


@pytest.mark.parametrize("share", [0, 0.1, 1])
@pytest.mark.parametrize("start", [0, 5, 16])
def test_true_rows_of_a_long_mask_end_where_its_slice_does(share, start):
    flags = np.append(np.random.default_rng(0).random(70_003) < share, [True] * 9)
    found = true_rows(pa.array(flags)[start:70_003])
    assert np.array_equal(found, np.flatnonzero(flags[start:70_003]))
