"""The as-of join that no key can overload: both sides in one order, cut into even ranges.

A left row's partner is then the right row just before it, or just after. If that lies on another
server, it is the last right row there, or the first, so those are passed on.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa

from mpcflow.compute.key_types import cast_keys
from mpcflow.compute.ordering.order import Order, least_rows
from mpcflow.compute.tables import fresh_name, take
from mpcflow.logical.join_terms import LEFT, RIGHT, Terms
from mpcflow.logical.lowering import Size
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.as_of.local import LocalAsOf, Search
from mpcflow.operators.join.ranking import backwards
from mpcflow.operators.sort import into_shared_ranges
from mpcflow.physical.behaviour import AtMost, Behaviour, RowWise
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.routers import Router, Routes, Traits
from mpcflow.physical.server import Server


def sorted_join(
    left: Relation, right: Relation, terms: Terms, search: Search, p: int, sizes: Sequence[Size]
) -> Relation:
    """The sort's rounds, with L = (1 + ε)·IN/p, and then a control round with L = p."""
    fields = [*terms.key_schema(left.schema, right.schema)]
    fields += [pa.field("time", search.kind), pa.field("side", pa.int8())]
    schema = pa.schema(f.with_name(fresh_name(f.name, left.schema, right.schema)) for f in fields)
    keys = [_SortKey(terms.on[side], search, side, schema) for side in (LEFT, RIGHT)]
    flows = {
        "join_asof.left": left.map_partitions(keys[LEFT]),
        "join_asof.right": right.map_partitions(keys[RIGHT]),
    }
    names = right.schema.names
    left, right = into_shared_ranges(flows, Order.by(*schema.names), "join_asof", p, *sizes)
    right = right.select(names)

    def passed_on(last: bool) -> Relation:
        name = "join_asof.last" if last else "join_asof.first"
        border = right.map_partitions(_Border(keys[RIGHT], last))
        return border.shuffle(_Onwards(last), name=name, control=True)

    # Rows with one time stay in the order of the input.
    earlier = [] if search.direction == "forward" else [passed_on(last=True)]
    later = [] if search.direction == "backward" else [passed_on(last=False)]
    held = [*earlier, right, *later]
    return left.map_partitions(LocalAsOf(terms, search), held[0].union(*held[1:]))


class _SortKey(Kernel):
    """Adds the columns `added`: the keys and the time in the sides' common types, and a rank."""

    name = "join_asof.key"

    def __init__(self, by: tuple[str, ...], search: Search, side: int, added: pa.Schema) -> None:
        self._by, self._search, self._side, self._added = by, search, side, added
        self.reads = {*by, search.on[side]}

    @property
    def behaviour(self) -> Behaviour:
        return RowWise()

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return pa.schema([*inputs[0], *self._added])

    def of(self, table: pa.Table) -> pa.Table:
        """The added columns. At equal times, the side comes first that the other is to see."""
        search = self._search
        first = RIGHT if (search.direction == "forward") == search.strict else LEFT
        keys = map(cast_keys, table.select(self._by).columns, self._added.types)
        ranks = np.full(table.num_rows, self._side != first, np.int8)
        columns = [*keys, search.times(self._side, table), ranks]
        return pa.Table.from_arrays(columns, schema=self._added)

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        schema = self.schema(parts[0].schema)
        for table in parts[0]:
            yield pa.Table.from_arrays([*table.columns, *self.of(table).columns], schema=schema)

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [{*wanted, *self.reads} - set(self._added.names)]


class _Border(Kernel):
    """Keeps a server's first right row, or its `last`."""

    name = "join_asof.border"

    def __init__(self, key: _SortKey, last: bool) -> None:
        self._key, self._last = key, last

    @property
    def behaviour(self) -> Behaviour:
        return AtMost(1)

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return inputs[0]

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        table = parts[0].table()
        if table.num_rows:
            keys = self._key.of(table)
            order = Order.by(*keys.column_names[:-1])
            one_group = np.zeros(table.num_rows, np.int32)
            rows = least_rows(keys, backwards(order) if self._last else order, one_group, 1)
            yield take(table, rows[-1:] if self._last else rows[:1])

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        return self, [{*wanted, *self._key.reads}]


class _Onwards(Router):
    """Sends a server's rows to all `later` servers, or to all earlier ones."""

    columns = ()

    def __init__(self, later: bool) -> None:
        self._later = later

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        to = np.arange(server.index + 1, server.count) if self._later else np.arange(server.index)
        return np.arange(part.num_rows).repeat(len(to)), np.tile(to, part.num_rows)

    def __repr__(self) -> str:
        return "Later()" if self._later else "Earlier()"

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, even=True)
