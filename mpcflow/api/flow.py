"""Flow: an immutable, lazy description of a table spread over servers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mpcflow.api.describing import described, known_count, statistics
from mpcflow.api.plan import Plan, make_plan
from mpcflow.api.run import Run
from mpcflow.base.errors import whole_number
from mpcflow.base.options import require_options
from mpcflow.expr.windows import count
from mpcflow.logical.nodes import Limit
from mpcflow.logical.verbs.relation import Columns, Relation
from mpcflow.optimizer.first_rows import tries
from mpcflow.report.preview import preview

if TYPE_CHECKING:
    from distributed import Client


class Flow(Relation):
    """A table spread over `p` servers, described but not yet computed. Sources make one."""

    def plan(
        self,
        p: int | None = None,
        *,
        model: str = "stateful",
        predict: str = "scan",
        budget: int | str | None = None,
        seed: int = 0,
        client: Client | None = None,
        optimize: bool = True,
    ) -> Plan[Flow]:
        """Compile the flow for `p` servers and predict each stage's load. Your code may be called.

        `model` is "stateful" or "stateless"; `predict` is "scan", "sample" or "metadata".
        `budget` is the most that a server may receive in a round: rows, or a size like "256MB".
        With `optimize=False`, the operators run in the order written.
        """
        return make_plan(
            self,
            p,
            model=model,
            predict=predict,
            budget=budget,
            seed=seed,
            client=client,
            optimize=optimize,
        )

    def collect(self, **options: Any) -> pa.Table:
        """Plan with `options`, run, and bring the result here as an Arrow table."""
        require_options(options, "collect", self.plan)
        if isinstance(limit := self._node, Limit) and options.get("optimize", True) is True:
            for start in map(Flow, tries(limit)):
                if len(rows := start._quick_plan(options).run().to_arrow()) == limit.rows:
                    return rows
        return self._quick_plan(options).run().to_arrow()

    def head(self, n: int = 5, **options: Any) -> pa.Table:
        """The first `n` rows, as `collect` gives them. `limit` gives them as a flow."""
        require_options(options, "head", self.plan)
        return self.limit(whole_number(n, "head: n")).collect(**options)

    def show(self, n: int = 10, **options: Any) -> None:
        """Print the first `n` rows, with as many columns as fit."""
        require_options(options, "show", self.plan)
        first = self.head(whole_number(n, "show: n") + 1, **options)
        print(preview(first[:n], len(first) if len(first) <= n else known_count(self._node)))

    def count(self, **options: Any) -> int:
        """The number of rows. It plans with `options` and runs, unless the source knows."""
        require_options(options, "count", self.plan)
        rows = known_count(self._node)
        return self.agg(count()).collect(**options)[0][0].as_py() if rows is None else rows

    def describe(self, **options: Any) -> pa.Table:
        """Each column's count, nulls, mean, deviation, extremes and exact quartiles, in one run."""
        require_options(options, "describe", self.plan)
        return described(self.schema, self.agg(**statistics(self.schema)).collect(**options))

    def write_parquet(
        self,
        folder: Any,
        *,
        mode: str | None = None,
        partition_by: Columns | None = None,
        overwrite: bool = False,
        compression: str = "snappy",
        encoding: str = "auto",
        storage_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Run[Flow]:
        """Plan with `options`, run, and write the result: see `Plan.write_parquet`."""
        require_options(options, "write_parquet", self.write_parquet, self.plan)
        return self._quick_plan(options).write_parquet(
            folder,
            mode=mode,
            partition_by=partition_by,
            overwrite=overwrite,
            compression=compression,
            encoding=encoding,
            storage_options=storage_options,
        )

    def write_csv(
        self,
        folder: Any,
        *,
        mode: str | None = None,
        partition_by: Columns | None = None,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Run[Flow]:
        """Plan with `options`, run, and write the result: see `Plan.write_csv`."""
        require_options(options, "write_csv", self.write_csv, self.plan)
        return self._quick_plan(options).write_csv(
            folder,
            mode=mode,
            partition_by=partition_by,
            overwrite=overwrite,
            storage_options=storage_options,
        )

    def write_delta(
        self,
        path: Any,
        *,
        mode: str | None = None,
        partition_by: Columns | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Run[Flow]:
        """Plan with `options`, run, and commit the result: see `Plan.write_delta`."""
        require_options(options, "write_delta", self.write_delta, self.plan)
        return self._quick_plan(options).write_delta(
            path, mode=mode, partition_by=partition_by, storage_options=storage_options
        )

    def _quick_plan(self, options: dict[str, Any]) -> Plan[Flow]:
        """A plan that nobody reads needs no forecast, unless that has to meet a budget."""
        if "predict" in options or options.get("budget") is not None:
            return self.plan(**options)
        return make_plan(self, may_sample=True, **options)
