"""The operator that gives each row a value from the rows around it."""

from __future__ import annotations

import datetime
import math
import numbers
from decimal import Decimal

import pyarrow as pa

from mpcflow.base.errors import MpcflowError, require_columns, require_distinct
from mpcflow.base.plain_types import is_instant, is_number, value_type
from mpcflow.compute.key_types import require_keys
from mpcflow.compute.ordering.order import Order
from mpcflow.expr.reductions import Frame
from mpcflow.logical.nodes.groups import Measure
from mpcflow.logical.nodes.operator import Operator, node

# Functions whose value depends on the order of a frame's rows, or of a row's peers.
_ORDERED = (
    *("row_number", "ntile", "lag", "lead", "first", "last", "nth_value"),
    *("list", "string_agg", "arg_min", "arg_max", "mode"),
)


def reads_ties(function: str, frame: Frame | None) -> bool:
    """Whether the result depends on the order of the rows that the window's order leaves tied."""
    counts_rows = frame is not None and frame.unit == "rows" and frame != Frame("rows", None, None)
    return counts_rows or function in _ORDERED


@node
class Window(Operator):
    """The input's columns, then `outputs`, each over the rows that share `keys`, in `order`.

    Ties are in input order, or in the `finer` one, which starts with `order`.
    """

    name = "window"
    keys: tuple[str, ...]
    order: Order  # it may have no columns
    outputs: tuple[Measure, ...]
    finer: Order | None = None

    @property
    def sort_order(self) -> Order:
        """The order of a partition's rows."""
        return self.finer or self.order

    @property
    def reads_ties(self) -> bool:
        """Whether a `finer` order could change the outputs."""
        return any(reads_ties(each.function, each.frame) for each in self.outputs)

    def schema(self, *inputs: pa.Schema) -> None:
        """Check the columns and the frames. The functions' types are the lowering's."""
        (schema,) = inputs
        require_keys(schema, [*self.keys, *self.sort_order.columns], "over")
        require_distinct([*schema.names, *(output.name for output in self.outputs)], "over")
        for output in self.outputs:
            require_columns(schema, output.columns, output.name)
            _require_condition(schema, output)
            if output.frame is not None:
                check = _require_rows if output.frame.unit == "rows" else self._require_distance
                for offset in (output.frame.start, output.frame.end):
                    if offset is not None:
                        check(schema, offset, output.name)

    def _require_distance(self, schema: pa.Schema, offset: object, where: str) -> None:
        if not offset and isinstance(offset, numbers.Number | datetime.timedelta):
            return
        if len(self.order.columns) != 1:
            raise MpcflowError(
                f"{where}: a range of {offset!r} needs one order_by column, not "
                f"{len(self.order.columns)}. To count rows, use rows=."
            )
        (name,) = self.order.columns
        kind = value_type(schema.field(name).type)
        if pa.types.is_null(kind):
            fits, wanted = (
                _is_finite(offset) or isinstance(offset, datetime.timedelta),
                "a distance",
            )
        elif is_number(kind):
            fits, wanted = _is_finite(offset), "a finite number"
        elif pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
            days = pa.types.is_date(kind) and _is_whole(offset)
            months = is_instant(kind) and isinstance(offset, pa.MonthDayNano)
            fits = days or months or isinstance(offset, datetime.timedelta)
            wanted = "a datetime.timedelta"
        else:
            fits, wanted = False, "0"
        if not fits:
            raise MpcflowError(
                f"{where}: column {name!r} is {kind}, so an end of its range must be {wanted} "
                f"or None, not {offset!r}."
            )

    def __str__(self) -> str:
        return ", ".join(output.name for output in self.outputs)


def _require_condition(schema: pa.Schema, output: Measure) -> None:
    if output.where is None:
        return
    require_columns(schema, [output.where], output.name)
    kind = schema.field(output.where).type
    if value_type(kind) not in (pa.bool_(), pa.null()):
        raise MpcflowError(
            f"{output.name}: the filter {output.where!r} is {kind}. Give a condition instead."
        )


def _require_rows(schema: pa.Schema, offset: object, where: str) -> None:
    if not _is_whole(offset):
        raise MpcflowError(
            f"{where}: an end of rows= must be a whole number or None, not {offset!r}. "
            "For a distance in the order_by column, use range=."
        )


def _is_whole(offset: object) -> bool:
    return isinstance(offset, numbers.Integral) and not isinstance(offset, bool)


def _is_finite(offset: object) -> bool:
    return _is_whole(offset) or (isinstance(offset, float | Decimal) and math.isfinite(offset))
