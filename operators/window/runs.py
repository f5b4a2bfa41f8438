"""Whether rows need a sort to bring each partition's together."""

from __future__ import annotations

from mpcflow.compute.ordering.order import Order
from mpcflow.physical.properties import Properties


def lies_in_runs(known: Properties, keys: tuple[str, ...], order: Order) -> bool:
    """Whether the rows are sorted by `keys`, in any sequence and direction, and then by `order`."""
    wanted, has = order.within(keys), known.ordered
    if not wanted.columns:
        return True
    count = len(keys)
    if has is None or set(has.columns[:count]) != set(keys):
        return False
    columns = has.columns[:count] + wanted.columns[count:]
    descending = has.descending[:count] + wanted.descending[count:]
    nulls_first = order.nulls_first if len(columns) > count else has.nulls_first
    return known.is_sorted(Order(columns, descending, nulls_first))
