"""Adding rows, and their bytes, to the bins that they fall in."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from mpcflow.compute.buffers import read_only
from mpcflow.compute.jit.decorator import compiled
from mpcflow.compute.sizes import LENGTH_BYTES, row_bytes, text_offsets


def add_rows(bins: np.ndarray, counts: np.ndarray, lowest: int = 0) -> None:
    """Count each of `bins` in `counts`, which starts with the `lowest`."""
    _count(read_only(bins), lowest, counts)


def add_bytes(
    column: pa.ChunkedArray, rows: np.ndarray | None, bins: np.ndarray, sums: np.ndarray
) -> None:
    """Add the size of each of the `rows` of `column`, None for all, to the sum of its bin."""
    offsets = list(map(text_offsets, column.chunks))
    if rows is None and all(each is not None for each in offsets):
        cuts = np.cumsum([len(chunk) for chunk in column.chunks])
        for its_bins, ends in zip(np.split(read_only(bins), cuts[:-1]), offsets, strict=True):
            _weigh_text(its_bins, ends, LENGTH_BYTES, sums)
    else:
        sizes = np.asarray(row_bytes(pa.table({"": column})), np.int64)
        np.add.at(sums, bins, sizes if rows is None else sizes[rows])


def _plain_count(bins: np.ndarray, lowest: int, counts: np.ndarray) -> None:
    counts += np.bincount(bins - lowest, minlength=len(counts))


@compiled.instead_of(_plain_count)
def _count(bins: np.ndarray, lowest: int, counts: np.ndarray) -> None:
    for each in bins:
        counts[np.uint32(each - lowest)] += 1


def _plain_weigh_text(bins: np.ndarray, ends: np.ndarray, extra: int, sums: np.ndarray) -> None:
    np.add.at(sums, bins, np.diff(ends[: len(bins) + 1]).astype(np.int64) + extra)


@compiled.instead_of(_plain_weigh_text)
def _weigh_text(bins: np.ndarray, ends: np.ndarray, extra: int, sums: np.ndarray) -> None:
    for row in range(len(bins)):
        sums[np.uint32(bins[row])] += ends[row + 1] - ends[row] + extra
