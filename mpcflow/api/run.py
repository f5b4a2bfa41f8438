"""Run: a finished run's report, and the ways to its result."""

from __future__ import annotations

import uuid
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Generic, TypeVar

import dask
import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.base.limits import MEMORY_SHARE
from mpcflow.compute.tables import concat, empty
from mpcflow.expr.builder import col
from mpcflow.io.csv.options import CsvOptions
from mpcflow.io.csv.reader import csv_reader
from mpcflow.io.frames import to_pandas, to_polars
from mpcflow.io.memory import MemoryReader
from mpcflow.io.parquet.folder import ParquetReader
from mpcflow.io.write.destination import Written
from mpcflow.io.write.formats import Parquet
from mpcflow.logical.verbs.relation import Relation
from mpcflow.physical.nodes import Source
from mpcflow.report.views import Report
from mpcflow.report.wording import size
from mpcflow.runtime.executors.executor import is_future
from mpcflow.runtime.executors.threads import Threads
from mpcflow.runtime.metering.meter import Output
from mpcflow.runtime.results import Result, fetch_parts, payload_of

# `Flow`, which cannot be named here: its own methods give runs.
F = TypeVar("F", bound=Relation)


class Run(ABC, Generic[F]):
    """A finished run. Its result stays on the cluster until the run and its `flow` are dropped."""

    def __init__(self, report: Report, flow: type[F], schema: pa.Schema) -> None:
        self._report, self._flow, self._schema = report, flow, schema

    @property
    def report(self) -> Report:
        """The measured loads, beside the predicted."""
        return self._report

    @property
    @abstractmethod
    def flow(self) -> F:
        """The result as a source: where it lies at the same `p`, else dealt anew."""

    @abstractmethod
    def partitions(self) -> list[pa.Table]:
        """The result as `p` Arrow tables, one for each server."""

    def to_arrow(self) -> pa.Table:
        """The result as one Arrow table, server 0's rows first."""
        return concat(self.partitions(), self._schema)

    def to_pandas(self) -> Any:
        """The result as a pandas DataFrame, with its types kept."""
        return to_pandas(self.to_arrow())

    def to_polars(self) -> Any:
        """The result as a polars DataFrame."""
        return to_polars(self.to_arrow())

    @abstractmethod
    def to_dask(self) -> Any:
        """The result as a Dask DataFrame, a partition for each server. It stays on the cluster."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


class KeptRun(Run[F]):
    """A run whose result the workers hold."""

    def __init__(self, report: Report, flow: type[F], result: Result) -> None:
        super().__init__(report, flow, result.schema)
        self._result = result

    @cached_property
    def flow(self) -> F:
        return self._flow(Source(reader=self._result))

    def partitions(self) -> list[pa.Table]:
        executor = self._result.deployment.executor
        needed, room = int(self._result.measured.bytes.sum()), Threads().resources.most_bytes
        if needed > room and not executor.shares_memory:
            raise MpcflowError(
                f"the result has {size(needed)}, more than {MEMORY_SHARE:.0%} of this machine's "
                "memory. Use run.flow.write_parquet(folder) or run.to_dask(), or take a limit()."
            )
        return fetch_parts(executor, self._result.held)

    def to_dask(self) -> Any:
        nothing = to_pandas(empty(self._schema))  # says so, if pandas is missing
        import dask.dataframe as dd

        meta = dd.utils.clear_known_categories(nothing)
        held, layout, frames = self._result.held, self._result.deployment.layout, []
        for group, (output, stamp) in enumerate(zip(held.outputs, held.stamps, strict=True)):
            if not is_future(output):
                output = dask.delayed(output, name=f"result-{uuid.uuid4().hex}", traverse=False)
            places = range(len(layout.servers(group)))
            frames += [dask.delayed(_frame)(output, stamp, place) for place in places]
        with dask.config.set({"dataframe.convert-string": False}):  # it would turn lists into text
            return dd.from_delayed(frames, meta=meta, verify_meta=False)


def _frame(output: Output, stamp: int, place: int) -> Any:
    return to_pandas(payload_of(output, stamp).tables[place])


class WrittenRun(Run[F]):
    """A run whose result went into files, and is read back from them."""

    def __init__(
        self, report: Report, flow: type[F], schema: pa.Schema, written: Written, rows: np.ndarray
    ) -> None:
        super().__init__(report, flow, schema)
        self._written, self._rows = written, rows

    @cached_property
    def flow(self) -> F:
        written, names = self._written, self._schema.names
        if not written.files:
            return self._flow(Source(reader=MemoryReader(empty(self._schema))))
        path = written.folder or written.files
        if isinstance(written.format, Parquet):
            return self._flow(Source(reader=ParquetReader(path, names, written.options)))
        types = {f.name: pa.string() if f.type == pa.null() else f.type for f in self._schema}
        keys = {key: col(key).cast(types.pop(key)) for key in written.keys}
        options = CsvOptions.of(
            header=True,
            sep=",",
            null=[],
            skip_rows=0,
            comment="",
            types=types,
            keep_empty_rows=True,
        )
        rows = self._flow(Source(reader=csv_reader(path, options, written.options)))
        return (rows.with_columns(**keys) if keys else rows).select(names)

    def to_arrow(self) -> pa.Table:
        return self._read_back().to_arrow()

    def partitions(self) -> list[pa.Table]:
        if self._written.keys:
            raise MpcflowError(
                "partition_by has regrouped the servers' rows in the files. "
                "Use to_arrow(), or plan.run().partitions()."
            )
        table, ends = self.to_arrow(), np.cumsum(self._rows).tolist()
        return [table.slice(end - n, n) for end, n in zip(ends, self._rows.tolist(), strict=True)]

    def to_dask(self) -> Any:
        return self._read_back().to_dask()

    def _read_back(self) -> Run[F]:
        flow: Any = self.flow
        return flow.plan(predict="metadata").run()
