"""Making a join's rows from the picked rows of its sides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.categories import is_ordered
from mpcflow.compute.grouping.keys import null_keys
from mpcflow.compute.key_types import cast_keys
from mpcflow.compute.tables import BATCH_ROWS, take_in_order
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.operators.join.index import Picked, pick

# By side, some rows of a table. Of two sides, the probe's comes first.
Sides = Mapping[int, tuple[pa.Table, Picked]]


def result_rows(terms: Terms, sides: Sides) -> pa.Table:
    """A batch of the result, from the picked rows of one side or both."""
    columns: dict[str, pa.ChunkedArray] = {}
    sources = {field.name: _source(terms, field, sides) for field in terms.result}
    for side, (table, picked) in sides.items():
        names = [name for name, source in sources.items() if source == side]
        if names:
            wanted = table.select([terms.origins[name][side] for name in names])
            if picked is not None and side == next(iter(sides)) and _ascends(picked):
                taken = take_in_order(wanted, picked)
            else:
                taken = pick(wanted, picked)
            columns.update(zip(names, taken.columns, strict=True))
    table, picked = next(iter(sides.values()))
    rows = table.num_rows if picked is None else len(picked)
    arrays = [_as_field(columns.get(field.name), field, rows) for field in terms.result]
    return pa.Table.from_arrays(arrays, schema=terms.result)


def _ascends(rows: np.ndarray) -> bool:
    return rows.min(initial=0) >= 0 and bool(np.all(rows[:-1] <= rows[1:]))


def lone_rows(terms: Terms, side: int, table: pa.Table, matched: np.ndarray) -> Iterator[pa.Table]:
    """The side's rows that are in the result with no partner beside them."""
    rows = np.flatnonzero(matched if terms.how == "semi" else ~matched)
    for start in range(0, len(rows), BATCH_ROWS):
        yield result_rows(terms, {side: (table, rows[start : start + BATCH_ROWS])})


def _source(terms: Terms, field: pa.Field, sides: Sides) -> int | None:
    """The side that a column is read from. None if the batch has only nulls there."""
    having = [side for side in sides if terms.origins[field.name][side] is not None]
    if len(having) < 2:
        return having[0] if having else None
    probe, own = having[0], RIGHT if terms.how == "right" else LEFT
    # The probe's copy of a shared key is never missing, and often needs no moving.
    same = sides[probe][0][field.name].type == field.type
    alike = same and not (pa.types.is_floating(field.type) or is_ordered(field.type))
    return probe if alike or terms.how == "outer" else own


def _as_field(column: pa.ChunkedArray | None, field: pa.Field, rows: int) -> pa.ChunkedArray:
    """Nulls for a missing column; and an outer join's key in the type that both sides share."""
    if column is None:
        return pa.nulls(rows, field.type)
    if column.type == field.type:
        return column
    cast = cast_keys(column, field.type)
    lost = np.flatnonzero(null_keys(pa.table({"": cast})) & ~null_keys(pa.table({"": column})))
    if len(lost):
        raise MpcflowError(
            f"key {field.name!r} of the outer join is {field.type}, which cannot hold "
            f"{column[int(lost[0])]}. Give both sides one type, or use left_on= and right_on=."
        )
    return cast
