"""Rows in the order of their key's code and a value, and where other rows fall among them."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pyarrow as pa

from mpcflow.compute.ordering.order import Order, search, sort_indices
from mpcflow.compute.tables import take


def count_before(table: pa.Table, ranked: pa.Table, order: Order, *, ties: bool) -> np.ndarray:
    """For each row of `table`, how many of `ranked`, which is in `order`, come before it.

    With `ties`, equal rows count too.
    """
    if ties:
        return search(table, ranked, order)
    return ranked.num_rows - search(table, _upside_down(ranked), backwards(order))


def backwards(order: Order) -> Order:
    """The order in which the last rows are the first."""
    return Order(order.columns, tuple(not flag for flag in order.descending), not order.nulls_first)


def _upside_down(table: pa.Table) -> pa.Table:
    return take(table, np.arange(table.num_rows)[::-1].copy())


class Ranking:
    """Sorts rows by code, then by value. `rows` has their numbers; ties stay in their order."""

    def __init__(self, codes: np.ndarray, values: pa.ChunkedArray, *, descending: bool) -> None:
        self._order = Order(("code", "value"), (False, descending))
        self._table = _coded(codes, values)
        self.rows = sort_indices(self._table, self._order)

    def places(self, codes: np.ndarray, values: pa.ChunkedArray, *, after_ties: bool) -> np.ndarray:
        """Where rows with these codes and values would go among the sorted ones."""
        return count_before(_coded(codes, values), self._ranked, self._order, ties=after_ties)

    @cached_property
    def _ranked(self) -> pa.Table:
        return take(self._table, self.rows)


def _coded(codes: np.ndarray, values: pa.ChunkedArray) -> pa.Table:
    return pa.table({"code": codes.astype(np.int64), "value": values})
