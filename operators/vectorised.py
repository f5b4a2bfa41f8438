"""What the plain versions of the operators' loops are made of, and when they give way."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import pyarrow as pa

from mpcflow.compute.jit.decorator import compiled_loops, use_compiled


def compiled_if(laborious: bool) -> AbstractContextManager[None]:
    """Compile the loops within, even in a job of few rows, if plain ones would take seconds."""
    return compiled_loops(True) if laborious and not use_compiled() else nullcontext()


def spread(begins: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(i, j) for each of the `lengths[i]` numbers j from `begins[i]` on."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    shifts = begins - (np.cumsum(lengths, dtype=np.int64) - lengths)
    return owners, shifts[owners] + np.arange(len(owners))


def lists_of(items: np.ndarray, lengths: np.ndarray) -> pa.Array:
    """Lists of int32 with these `lengths`, which take the `items` in turn."""
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items.astype(np.int32))


def stable_order(codes: np.ndarray) -> np.ndarray:
    """The stable argsort of 32-bit codes. Sorting them with their places is far quicker."""
    return np.sort(codes.astype(np.int64) << 32 | np.arange(len(codes))) & 0xFFFFFFFF


def earlier_equals(codes: np.ndarray) -> np.ndarray:
    """How often each code has occurred before. None may be negative."""
    counts, earlier = np.bincount(codes), np.empty(len(codes), np.int64)
    starts = np.cumsum(counts) - counts
    earlier[stable_order(codes)] = np.arange(len(codes)) - np.repeat(starts, counts)
    return earlier


def sum_by_code(values: np.ndarray, codes: np.ndarray, groups: int) -> np.ndarray:
    """Each group's values, added one by one as a loop would: floats round the same."""
    totals = np.zeros(groups, values.dtype)
    with np.errstate(all="ignore"):
        np.add.at(totals, codes, values)
    return totals
