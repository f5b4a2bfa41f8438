"""Running totals and row numbers."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError, require_columns
from mpcflow.logical import nodes
from mpcflow.logical.lowering import Algorithm, Bound, Context
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators import sums
from mpcflow.operators.summaries import row_counts, summary
from mpcflow.physical.behaviour import Behaviour, KeepsRows
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.properties import Properties
from mpcflow.physical.routers import Broadcast
from mpcflow.physical.server import Server, once

_BOUND = Bound("p", lambda p, inputs, output: p)


@lowers(nodes.RowIndex)
def _row_index(node: nodes.RowIndex, context: Context, flow: Relation) -> Algorithm:
    """Number the rows from 0. One control round, L = p; no row moves."""
    name = node.output
    _require_new(flow.schema, name, "with_row_index")
    counts = row_counts(flow, "with_row_index.counts")
    return Algorithm("scan", flow.map_partitions(RowIndex(name), counts), _BOUND)


@lowers(nodes.PrefixSum)
def _prefix_sum(node: nodes.PrefixSum, context: Context, flow: Relation) -> Algorithm:
    """Add the running total of a column. One control round, L = p; no row moves.

    Nulls add nothing, and the total is null until the first value.
    """
    column, name = node.column, node.output
    require_columns(flow.schema, [column], "prefix_sum")
    _require_new(flow.schema, name, "prefix_sum")
    kind = sums.require_summable(flow.schema, column, "prefix_sum")
    schema = pa.schema({"total": _bits_of(kind)})
    total = summary("prefix_sum.total", partial(_total, column, kind), schema, [column])
    totals = flow.map_partitions(total).shuffle(Broadcast(), name="prefix_sum.totals", control=True)
    return Algorithm("scan", flow.map_partitions(RunningSum(name, column, kind), totals), _BOUND)


def _require_new(schema: pa.Schema, name: str, where: str) -> None:
    if name in schema.names:
        raise MpcflowError(f"{where}: there is a column {name!r} already. Pass another name=.")


def _bits_of(kind: pa.DataType) -> pa.DataType:
    """The type for a server's total, which may wrap although no running total does."""
    return kind if pa.types.is_floating(kind) else pa.binary(kind.byte_width)


def _total(column: str, kind: pa.DataType, server: Server, part: pa.Table, rows: int) -> pa.Table:
    total = pa.nulls(1, kind)
    if part.num_rows:
        total = _running(sums.one_array(part[column].cast(kind)))[0].take([part.num_rows - 1])
    return pa.table({"total": total.view(_bits_of(kind))})


def _running(values: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
    """The running totals, and the carry of each if they are exact."""
    valid = sums.present(values)
    begun = None if valid is None else np.logical_or.accumulate(valid)
    if pa.types.is_floating(values.type):
        with np.errstate(all="ignore"):
            totals = np.cumsum(values.fill_null(0).to_numpy())
        return pa.array(totals, mask=None if begun is None else ~begun), None
    limbs = sums.to_limbs(values)
    totals, carry = sums.add_running(limbs, sums.own_carry(limbs, values.type))
    return sums.from_limbs(totals, values.type, begun), carry


class RowIndex(Kernel):
    """Adds each row's number, given every server's count of rows."""

    name = "with_row_index"

    def __init__(self, output: str) -> None:
        self._output = output

    @property
    def behaviour(self) -> Behaviour:
        return KeepsRows()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0].append(pa.field(self._output, pa.int64()))

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        counts = parts[1].table()
        start = once(server, counts, lambda: counts["rows"].to_numpy())[: server.index].sum()
        for table in parts[0]:
            yield table.append_column(self._output, pa.array(start + np.arange(table.num_rows)))
            start += table.num_rows

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [set(wanted) - {self._output}, inputs[1].names]

    def properties(self, *inputs: Properties) -> Properties:
        return inputs[0]


class RunningSum(Kernel):
    """Adds the running total of a column, given every server's total."""

    name = "prefix_sum"

    def __init__(self, output: str, column: str, kind: pa.DataType) -> None:
        self._output = pa.field(output, kind)
        self._column = column

    @property
    def behaviour(self) -> Behaviour:
        return KeepsRows()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0].append(self._output)

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        kind, totals = self._output.type, parts[1].table()
        ends = once(server, totals, lambda: _running(sums.one_array(totals["total"]).view(kind))[0])
        before = ends.slice(server.index - 1, 1) if server.index else pa.nulls(1, kind)
        for table in parts[0]:
            values = table[self._column].cast(kind)
            running, carry = _running(pa.concat_arrays([before, *values.chunks]))
            if carry is not None:
                sums.checked(running, carry, self._column)
            yield table.append_column(self._output, running.slice(1))
            before = running.slice(table.num_rows)

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [{*wanted, self._column} - {self._output.name}, inputs[1].names]

    def properties(self, *inputs: Properties) -> Properties:
        return inputs[0]
