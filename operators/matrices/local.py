"""A server's part of a matrix product: BLAS for full blocks, Gustavson's method for sparse ones."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError, require_columns
from mpcflow.compute.grouping.keys import KeyIndex, factorize
from mpcflow.compute.jit.decorator import compiled
from mpcflow.compute.tables import BATCH_ROWS, project
from mpcflow.operators.vectorised import compiled_if, spread, stable_order, sum_by_code
from mpcflow.physical.behaviour import Behaviour, RowWise
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.server import Server

COLUMNS = ["i", "j", "value"]
# A block this full takes little more memory as an array than as rows.
_DENSE = 1 / 4
# Of all servers together.
_MOST_PLAIN_PRODUCTS = 10_000_000
# BLAS has one number of threads for the whole process.
_blas_lock = threading.Lock()


def product_schema(a: pa.Schema, b: pa.Schema) -> pa.Schema:
    """The schema of a · b. Refuses one that is no matrix's."""
    kinds = []
    for side, schema in (("a", a), ("b", b)):
        require_columns(schema, COLUMNS, f"matmul's {side}")
        for name in COLUMNS:
            kind = schema.field(name).type
            kinds.append(kind.value_type if pa.types.is_dictionary(kind) else kind)
            whole = pa.types.is_integer(kinds[-1]) or pa.types.is_null(kinds[-1])
            if not whole and not (name == "value" and pa.types.is_floating(kinds[-1])):
                needed = "integers or floats" if name == "value" else "integers"
                raise MpcflowError(
                    f"matmul: column {name!r} of {side} is {kind}, but must hold {needed}. Cast it."
                )
    values = pa.float64() if any(map(pa.types.is_floating, kinds)) else pa.int64()
    return pa.schema({"i": pa.int64(), "j": pa.int64(), "value": values})


class Entries(Kernel):
    """One matrix's rows, checked, and with the types of the product's `schema`."""

    name = "matmul.entries"

    def __init__(self, side: str, schema: pa.Schema) -> None:
        self._side = side
        self._schema = schema

    @property
    def behaviour(self) -> Behaviour:
        return RowWise()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return self._schema

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        names = [name for name in self._schema.names if name in wanted]
        return Entries(self._side, project(self._schema, names)), [names]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        for table in parts[0]:
            yield pa.table({field.name: self._checked(table, field) for field in self._schema})

    def _checked(self, table: pa.Table, field: pa.Field) -> pa.ChunkedArray:
        where = f"column {field.name!r} of matrix {self._side}"
        try:
            column = table[field.name].cast(field.type, safe=field.type == pa.int64())
        except pa.ArrowInvalid as error:
            raise MpcflowError(f"{where} does not fit int64: {error}.") from None
        if column.null_count:
            raise MpcflowError(f"{where} holds a null. Filter such rows out, or use fill_null.")
        return column


@dataclass(frozen=True)
class _Block:
    """Entries whose rows and columns are numbered from 0."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    shape: tuple[int, int]

    def dense(self) -> tuple[np.ndarray, np.ndarray]:
        """The values as floats, and which of them have an entry."""
        cells = self.rows.astype(np.int64) * self.shape[1] + self.columns
        present = np.zeros(self.shape, bool)
        present.ravel()[cells] = True
        return np.bincount(cells, self.values, present.size).reshape(self.shape), present

    def compressed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each row starts, then the columns and the values, row by row."""
        order = stable_order(self.rows)
        starts = np.cumsum(np.bincount(self.rows + 1, minlength=self.shape[0] + 1))
        return starts, self.columns[order], self.values[order]


_Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]
# Batches of (rows, columns, values).
_Product = Iterator[_Arrays]


class BlockProduct(Kernel):
    """Multiplies a band of one matrix's rows by a band of the other's columns."""

    name = "matmul"

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        a, b = (part.table() for part in parts)
        if not a.num_rows or not b.num_rows:
            return
        i, k, j = KeyIndex(a.select(["i"])), KeyIndex(b.select(["i"])), KeyIndex(b.select(["j"]))
        inner = k.find(a.select(["j"]), nulls_equal=False)
        met = inner >= 0
        if not met.any():
            return
        height, depth, width = len(i.first), len(k.first), len(j.first)
        left = _Block(i.codes[met], inner[met], a["value"].to_numpy()[met], (height, depth))
        right = _Block(k.codes, j.codes, b["value"].to_numpy(), (depth, width))
        row_names, column_names = a["i"].to_numpy()[i.first], b["j"].to_numpy()[j.first]
        product = _dense_product(left, right) or _sparse_product(left, right, server.count)
        for rows, columns, values in product:
            yield pa.table([row_names[rows], column_names[columns], values], COLUMNS)


def _dense_product(left: _Block, right: _Block) -> _Product | None:
    """The product by BLAS, if both blocks are full enough and floats give the right values."""
    if any(len(block.values) < _DENSE * block.shape[0] * block.shape[1] for block in (left, right)):
        return None
    dtype = left.values.dtype
    if dtype == np.int64:
        a_sizes, b_sizes = (np.abs(block.values, dtype=float) for block in (left, right))
        most = np.bincount(left.rows, a_sizes).max() * np.bincount(right.columns, b_sizes).max()
        if most >= 2**53:
            return None
    (a, in_a), (b, in_b) = left.dense(), right.dense()
    if in_a.all() and in_b.all():
        return _bands(a, b, None, dtype)
    if np.isfinite(a).all() and np.isfinite(b).all():  # else 0 · inf would spoil other entries
        return _bands(a, b, (in_a.astype(np.float32), in_b.astype(np.float32)), dtype)
    return None


def _bands(
    a: np.ndarray, b: np.ndarray, present: tuple[np.ndarray, np.ndarray] | None, dtype: np.dtype
) -> _Product:
    step = max(1, BATCH_ROWS // b.shape[1])
    for start in range(0, len(a), step):
        band = slice(start, start + step)
        with (
            _blas_lock,
            _thread_pools().limit(limits=1, user_api="blas"),
            np.errstate(all="ignore"),
        ):
            values = a[band] @ b
            met = (
                np.ones(values.shape, bool)
                if present is None
                else present[0][band] @ present[1] > 0
            )
        rows, columns = np.nonzero(met)
        yield rows + start, columns, values[met].astype(dtype, copy=False)


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _sparse_product(left: _Block, right: _Block, p: int) -> _Product:
    """In batches of whole rows that take about `BATCH_ROWS` products."""
    a, b = left.compressed(), right.compressed()
    exact = left.values.dtype == np.int64
    before = np.append(0, np.cumsum(np.diff(b[0])[a[1]]))[a[0]]  # the products before each row
    cuts = np.unique(np.searchsorted(before, np.arange(0, before[-1], BATCH_ROWS), "right") - 1)
    for start, stop in pairwise([*cuts.tolist(), left.shape[0]]):
        with compiled_if(before[-1] * p > _MOST_PLAIN_PRODUCTS):
            entries = _multiply_rows(a, b, start, stop, right.shape[1], exact)
        if entries is None:
            raise MpcflowError("the product overflows int64. Cast 'value' to float64 first.")
        yield entries


def _plain_multiply_rows(
    a: _Arrays, b: _Arrays, start: int, stop: int, width: int, exact: bool
) -> _Arrays | None:
    """The entries of the product's rows from `start` up to `stop`, or None on an overflow.

    A float shadows each `exact` number: one that has wrapped is 2^64 away from it.
    """
    (a_starts, a_columns, a_values), (b_starts, b_columns, b_values) = a, b
    a_rows, xs = spread(a_starts[start:stop], np.diff(a_starts[start : stop + 1]))
    inner = a_columns[xs]
    owners, ys = spread(b_starts[inner], b_starts[inner + 1] - b_starts[inner])
    rows, columns = a_rows[owners] + start, b_columns[ys]
    codes, first = factorize(pa.table({"entry": rows * width + columns}))
    x, y = a_values[xs][owners], b_values[ys]
    with np.errstate(all="ignore"):
        products = x * y
    values = sum_by_code(products, codes, len(first))
    if exact:
        shadows = sum_by_code(products.astype(float), codes, len(first))
        for errors in (x.astype(float) * y - products, shadows - values):
            if (np.abs(errors) > 2.0**62).any():
                return None
    return rows[first].astype(np.int32), columns[first], values


@compiled.instead_of(_plain_multiply_rows)
def _multiply_rows(
    a: _Arrays, b: _Arrays, start: int, stop: int, width: int, exact: bool
) -> _Arrays | None:
    (a_starts, a_columns, a_values), (b_starts, b_columns, b_values) = a, b
    room = 0
    for inner in a_columns[a_starts[start] : a_starts[stop]]:
        room += b_starts[inner + 1] - b_starts[inner]
    room = min(room, (stop - start) * width)
    rows, columns = np.empty(room, np.int32), np.empty(room, np.int32)
    values = np.empty(room, a_values.dtype)
    places, shadows, count = np.full(width, -1), np.empty(width), 0
    for row in range(start, stop):
        begin = count
        for x in range(a_starts[row], a_starts[row + 1]):
            for y in range(b_starts[a_columns[x]], b_starts[a_columns[x] + 1]):
                column, product = b_columns[y], a_values[x] * b_values[y]
                if places[column] < begin:
                    places[column], shadows[column] = count, 0.0
                    rows[count], columns[count], values[count] = row, column, 0
                    count += 1
                values[places[column]] += product
                if exact:
                    shadows[column] += product
                    if abs(float(a_values[x]) * float(b_values[y]) - product) > 2.0**62:
                        return None
        for entry in range(begin, count):
            if exact and abs(shadows[columns[entry]] - values[entry]) > 2.0**62:
                return None
    return rows[:count], columns[:count], values[:count].copy()
