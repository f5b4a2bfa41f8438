"""Flow: an immutable, lazy description of a table spread over servers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import pyarrow as pa

from mpcflow.base.errors import MpcflowError, column_names, flattened, whole_number
from mpcflow.base.options import require_options
from mpcflow.expr.builder import Expr
from mpcflow.logical.loops import loop
from mpcflow.logical.lowering import Alternatives, Handle, Setting, node_of, only
from mpcflow.logical.schemas import known_without_trial, schema_of
from mpcflow.operators import columns, distinct, groups, limit, prefix, sort
from mpcflow.operators.aggregate import operator as aggregate
from mpcflow.operators.join import operator as join
from mpcflow.physical.functions import Function
from mpcflow.physical.kernel import Kernel
from mpcflow.physical.nodes import Choice, Map, Node, Shuffle
from mpcflow.physical.routers import Hash, Router

if TYPE_CHECKING:
    from distributed import Client

    from mpcflow.api.plan import Plan
    from mpcflow.api.run import Run

P = ParamSpec("P")
T = TypeVar("T")
Columns = str | Sequence[str]


class Flow(Handle):
    """A table spread over `p` servers, described but not yet computed. Sources make one."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if known_without_trial(node):
            schema_of(node)  # so that a mistake is raised on the line that made it

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of the rows."""
        return schema_of(self._node)

    def __repr__(self) -> str:
        if "schema" not in self._node.memo:
            return "Flow(…)"
        return f"Flow({', '.join(f'{field.name!r}: {field.type}' for field in self.schema)})"

    def map_partitions(
        self,
        fn: Callable[..., Any] | Kernel,
        *others: Flow,
        format: str = "arrow",
        schema: pa.Schema | Mapping[str, Any] | str | None = None,
        name: str | None = None,
    ) -> Flow:
        """Call `fn(part, *other_parts)` on every server, empty ones too. No row moves.

        `format` is "arrow", "pandas", "polars", "numpy" or "rows"; `fn` may return any of them,
        or None. If it has a parameter named `server`, that gets a `Server`. `schema` is an Arrow
        schema, a dict or "same"; without it, `fn` is tried on the sources' first rows. `fn`
        must be deterministic and free of side effects: it may be called again.
        """
        kernel = fn if isinstance(fn, Kernel) else Function(fn, format, schema, name)
        inputs = tuple(node_of(flow, "map_partitions") for flow in (self, *others))
        return Flow(Map(kernel=kernel, inputs=inputs))

    def shuffle(
        self,
        by: Columns | Router,
        *others: Flow | str,
        name: str | None = None,
        control: bool = False,
        after: Flow | None = None,
    ) -> Flow:
        """Send rows between servers: one stage. `by` is a router, or the columns to hash.

        The router sees this server's part of each of `others`. A `control` stage carries
        statistics. The stage follows the last round of `after`.
        """
        if isinstance(by, Router):
            router = by
        else:
            more = tuple(takewhile(lambda other: not isinstance(other, Flow), others))
            router, others = (
                Hash(*column_names(flattened(by, *more), "shuffle")),
                others[len(more) :],
            )
        waits = [] if after is None else [after]
        inputs = tuple(node_of(flow, "shuffle") for flow in (self, *others, *waits))
        name = "shuffle" if name is None else str(name)
        return Flow(
            Shuffle(
                router=router, name=name, control=bool(control), waits=len(waits), inputs=inputs
            )
        )

    def iterate(
        self,
        step: Callable[[Flow], Flow],
        *,
        max_turns: int,
        until: Callable[[Flow, Flow], Flow] | None = None,
    ) -> Flow:
        """Apply `step` to this state again and again. The state stays on the cluster.

        `until(old, new)` gives a flow of one boolean, which ends the loop; it is then an error
        to use up `max_turns`.
        """
        return Flow(loop(self, step, whole_number(max_turns, "max_turns", least=1), until))

    def pipe(self, fn: Callable[Concatenate[Flow, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`fn(self, *args, **kwargs)`: your own operator, in a chain."""
        return fn(self, *args, **kwargs)

    def select(self, *names: Columns) -> Flow:
        """Keep these columns, in this order."""
        return columns.select(self, flattened(*names))

    def drop(self, *names: Columns) -> Flow:
        """Leave out these columns."""
        return columns.drop(self, flattened(*names))

    def rename(self, mapping: Mapping[str, str]) -> Flow:
        """Rename columns, by a dict from old names to new."""
        return columns.rename(self, mapping)

    def filter(self, expr: Expr) -> Flow:
        """Keep the rows for which `expr` is true."""
        return columns.filter_rows(self, expr)

    def with_columns(self, /, **exprs: object) -> Flow:
        """Add or replace columns, each computed from the columns as they were."""
        return columns.with_columns(self, exprs)

    def union(self, *others: Flow) -> Flow:
        """The rows of all the flows, duplicates kept. Columns match by name. No row moves."""
        return columns.union(self, others)

    def join(
        self,
        other: Flow,
        on: Columns | None = None,
        *more: Columns,
        left_on: Columns | None = None,
        right_on: Columns | None = None,
        how: str = "inner",
        strategy: str = "auto",
        suffix: str = "_right",
        validate: str | None = None,
        nulls_equal: bool = False,
    ) -> Flow:
        """Join with `other`, as SQL does.

        `how` is inner, left, right, outer, semi, anti or cross; `strategy` is auto, hash,
        broadcast or skew. `validate` ("1:1", "1:m", "m:1") refuses repeated keys on a "1" side.
        """
        return join.join(
            self,
            other,
            flattened(on, *more) if more else on,
            left_on=left_on,
            right_on=right_on,
            how=how,
            strategy=strategy,
            suffix=suffix,
            validate=validate,
            nulls_equal=nulls_equal,
        )

    def sort(
        self,
        by: Columns,
        *more: Columns,
        descending: bool | Sequence[bool] = False,
        nulls: str = "last",
    ) -> Flow:
        """A stable sort. Server 0 holds the first rows."""
        return sort.sort(self, flattened(by, *more), descending=descending, nulls=nulls)

    def group_by(self, *keys: Columns) -> GroupBy:
        """Group rows with equal keys, nulls together, for `agg` or `map_groups`."""
        return GroupBy(self, column_names(flattened(*keys), "group_by"))

    def agg(self, /, **aggregates: tuple[str, str]) -> Flow:
        """One row of aggregates over all rows, each given as `name=(column, function)`."""
        return aggregate.aggregate(self, (), aggregates)

    def distinct(
        self, *columns: Columns, keep: str = "first", order_by: Columns | None = None
    ) -> Flow:
        """One whole row for each value of `columns` (of all, if none): the first or the last."""
        return distinct.distinct(self, flattened(*columns), keep=keep, order_by=order_by)

    def top_k(self, k: int, by: Columns, *more: Columns) -> Flow:
        """The `k` rows with the largest `by`, the largest first."""
        return limit.top_k(self, k, flattened(by, *more))

    def limit(self, n: int) -> Flow:
        """The first `n` rows."""
        return limit.limit(self, n)

    def with_row_index(self, name: str = "index") -> Flow:
        """Add a column that numbers the rows from 0, in their order."""
        return prefix.with_row_index(self, name)

    def prefix_sum(self, column: str, *, name: str | None = None) -> Flow:
        """Add the running total of `column`."""
        return prefix.prefix_sum(self, column, name=name)

    def plan(
        self,
        p: int | None = None,
        *,
        model: str = "stateful",
        predict: str = "scan",
        budget: int | str | None = None,
        seed: int = 0,
        client: Client | None = None,
    ) -> Plan:
        """Compile the flow for `p` servers and predict each stage's load. No data stage runs.

        `model` is "stateful" or "stateless"; `predict` is "scan", "sample" or "metadata".
        `budget` is the most that a server may receive in a round: rows, or a size like "256MB".
        """
        from mpcflow.api.plan import make_plan

        return make_plan(self._node, p, model, predict, budget, seed, client)

    def collect(self, **options: Any) -> pa.Table:
        """Plan with `options`, run, and bring the result here as an Arrow table."""
        require_options(options, "collect", self.plan)
        return self._quick_plan(options).run().to_arrow()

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
    ) -> Run:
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
    ) -> Run:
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
    ) -> Run:
        """Plan with `options`, run, and commit the result: see `Plan.write_delta`."""
        require_options(options, "write_delta", self.write_delta, self.plan)
        return self._quick_plan(options).write_delta(
            path, mode=mode, partition_by=partition_by, storage_options=storage_options
        )

    def _quick_plan(self, options: dict[str, Any]) -> Plan:
        options.setdefault("predict", "metadata" if options.get("budget") is None else "scan")
        return self.plan(**options)


class GroupBy:
    """A flow's rows in groups, made by `Flow.group_by`."""

    def __init__(self, flow: Flow, keys: tuple[str, ...]) -> None:
        self._flow = flow
        self._keys = keys

    def agg(self, /, **aggregates: tuple[str, str]) -> Flow:
        """One row for each group: its keys, then each `name=(column, function)`.

        The functions are count, sum, mean, min, max, var, std, first, last, count_distinct and
        list. `("*", "count")` counts rows.
        """
        return aggregate.aggregate(self._flow, self._keys, aggregates)

    def map_groups(
        self,
        fn: Callable[..., Any],
        *,
        order_by: Columns | None = None,
        format: str = "arrow",
        schema: pa.Schema | Mapping[str, Any] | str | None = None,
    ) -> Flow:
        """Call `fn(rows)` on each whole group. The options are those of `map_partitions`."""
        return groups.map_groups(
            self._flow, self._keys, fn, order_by=order_by, format=format, schema=schema
        )


def defer(build: Callable[[int], Flow]) -> Flow:
    """A flow whose shape depends on `p`: `build(p)` is called at plan time and returns it."""
    if not callable(build):
        raise MpcflowError(f"defer: expected a function of p that returns a flow, not {build!r}.")

    def offers(setting: Setting) -> Alternatives:
        flow = build(setting.p)
        node_of(flow, "the function given to defer")
        return only(flow)

    return Flow(Choice(name="defer", build=offers, builtin=False))
