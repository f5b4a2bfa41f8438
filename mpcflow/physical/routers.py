"""Routers: which servers a shuffle sends each row to."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.coercion import common_type
from mpcflow.base.errors import (
    MpcflowError,
    column_names,
    flattened,
    require_columns,
    whole_number,
)
from mpcflow.compute.hashing import hash_to_servers
from mpcflow.compute.key_types import require_keys
from mpcflow.compute.ordering.order import Order, intervals
from mpcflow.physical.declarations.places import ByKey, Evenly, Places, by_key, copies, evenly
from mpcflow.physical.server import Server, once, seed_of

# A server for each row, or (rows, servers) to copy or drop rows.
Routes = np.ndarray | tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Traits:
    """What the engine may assume about a router. The defaults assume nothing."""

    builtin: bool = False  # built in, so deterministic
    by_value: bool = False  # a row's servers depend on its values and the side inputs alone
    keys: tuple[str, ...] = ()  # equal values of these go to one server, so may overload it
    hashed: bool = False  # the rows end up where `Hash(*keys)` sends them
    ranged: Order | None = None  # no row ends up before one that an earlier server gets
    any_subset: bool = False  # it is needless if rows lie by any subset of `keys`
    even: bool = False  # it spreads rows evenly, whatever their keys
    deals: bool = False  # rows go by their values and in turns: one sender could send them all
    copies: int | None = None  # how many servers each row goes to, if that is fixed
    to_all: bool = False  # every row goes to every server
    to_one: int | None = None  # every row goes to this server
    stays: bool = False  # every row goes to the server that it is on
    uses_up: tuple[str, ...] = ()  # columns that are not sent
    same_sides: bool = False  # all servers must hold the same side inputs


class Router(ABC):
    """Decides where a shuffle sends rows. Subclass it and write `route`.

    `columns` names the columns that `route` reads; it is given only those. None means all.
    `places` may declare where rows go, as `by_key(...)`, `evenly()` or `copies(n)`. It is checked.
    """

    columns: Sequence[str] | None = None
    places: Places | None = None

    @abstractmethod
    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        """A server for each row of `part`, or arrays `(rows, servers)` to copy or drop rows."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.columns or ())})"

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits()

    def _reads(self, schema: pa.Schema) -> Sequence[str]:
        if self.columns is None:
            return self.places.keys if isinstance(self.places, ByKey) else schema.names
        return [self.columns] if isinstance(self.columns, str) else self.columns

    def _check(self, where: str, schema: pa.Schema, *others: pa.Schema) -> None:
        """Refuse inputs that this router cannot route."""
        return

    def _check_servers(self, where: str, p: int) -> None:
        """Refuse a `p` that this router cannot route to."""
        return


def traits(router: Router, schema: pa.Schema, p: int) -> Traits:
    """What may be assumed: of a user's `route`, even in a built-in's subclass, only its places."""
    declares = next(kind for kind in type(router).__mro__ if "_traits" in vars(kind))
    found = router._traits(schema, p)
    is_declared = type(router).route is getattr(declares, "route", None)
    found = found if is_declared else Traits(uses_up=found.uses_up)
    places = places_of(router)
    if places is None or found.builtin:
        return found
    keyed, even = isinstance(places, ByKey), isinstance(places, Evenly)
    return replace(found, by_value=keyed, keys=places.keys, even=even, copies=places.copies)


def places_of(router: Router) -> Places | None:
    """What the router declares. An older subclass may use the name for something of its own."""
    return router.places if isinstance(router.places, Places) else None


def reads(router: Router, schema: pa.Schema) -> list[str]:
    """The columns of `schema` that the router is given."""
    return list(router._reads(schema))


def check_inputs(router: Router, where: str, schema: pa.Schema, *others: pa.Schema) -> None:
    """Refuse inputs that the router cannot route."""
    require_columns(schema, router._reads(schema), where)
    router._check(where, schema, *others)
    if isinstance(router.places, str) or any(router.places is f for f in (by_key, evenly, copies)):
        raise MpcflowError(
            f"{where}: {router!r} has places = {router.places!r}. "
            'Use mf.by_key("k"), mf.evenly() or mf.copies(n).'
        )
    if isinstance(places := router.places, ByKey):
        require_keys(schema, places.keys, f"{where}: places = {places!r}")
        if set(reads(router, schema)) != set(places.keys):
            raise MpcflowError(
                f"{where}: {router!r} declares places = {places!r}, but its columns are "
                f"{reads(router, schema)}. A router by key reads its keys and nothing else."
            )


def check_servers(router: Router, where: str, p: int) -> None:
    """Refuse a `p` that the router cannot route to."""
    router._check_servers(where, p)


class Hash(Router):
    """Sends equal keys to one server, whatever their width, unit or encoding."""

    columns: tuple[str, ...]

    def __init__(self, *columns: str | Sequence[str]) -> None:
        self.columns = column_names(flattened(*columns), "Hash")

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        return hash_to_servers(part.select(self.columns), seed_of(server), server.count)

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, by_value=True, keys=self.columns, hashed=True, copies=1)

    def _check(self, where: str, schema: pa.Schema, *others: pa.Schema) -> None:
        require_keys(schema, self.columns, where)


class Range(Router):
    """Sends a row to its key's interval: server i gets keys from splitter i-1 up to splitter i.

    A key equal to a splitter goes to the later server. The splitters, at most p - 1, are a list
    (of tuples, for several columns), or else the shuffle's side input.
    """

    columns: tuple[str, ...]

    def __init__(
        self,
        *columns: str | Sequence[str],
        splitters: Sequence[object] | None = None,
        descending: bool | Sequence[bool] = False,
        nulls: str = "last",
    ) -> None:
        self._order = Order.of(flattened(*columns), descending, nulls, "Range")
        self.columns = self._order.columns
        self._listed = None if splitters is None else _splitter_table(splitters, self.columns)

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        given = others[0] if self._listed is None else self._listed
        splitters = once(server, given, lambda: self._key_columns(given), "splitters")
        _require_intervals("Range", splitters.num_rows, server.count)
        return intervals(part, splitters, self._order)

    def _key_columns(self, side: pa.Table) -> pa.Table:
        if set(self.columns) <= set(side.column_names):
            return side.select(self.columns)
        if side.num_columns == len(self.columns):
            return side.rename_columns(self.columns)
        raise MpcflowError(
            f"the splitters have columns {side.column_names}, but need {list(self.columns)}."
        )

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, by_value=True, keys=self.columns, copies=1, same_sides=True)

    def _check(self, where: str, schema: pa.Schema, *others: pa.Schema) -> None:
        require_keys(schema, self.columns, where)
        if self._listed is None and not others:
            raise MpcflowError(
                f"{where}: Range needs splitters. Pass splitters=[...], or a broadcast flow of "
                "them as the shuffle's side input."
            )
        given = others[0].empty_table() if self._listed is None else self._listed
        try:
            splitters = self._key_columns(given).schema
        except MpcflowError as error:
            raise MpcflowError(f"{where}: {error}") from None
        for name in self.columns:
            key, splitter = schema.field(name).type, splitters.field(name).type
            if common_type(key, splitter) is None:
                raise MpcflowError(
                    f"{where}: column {name!r} is {key}, but its splitters are {splitter}. "
                    "Give splitters of the column's type."
                )

    def _check_servers(self, where: str, p: int) -> None:
        if self._listed is not None:
            _require_intervals(where, self._listed.num_rows, p)


def _require_intervals(where: str, splitters: int, p: int) -> None:
    if splitters >= p:
        raise MpcflowError(
            f"{where}: {splitters} splitters make {splitters + 1} intervals, but p is {p}. "
            f"Give at most {p - 1}, or raise p."
        )


def _splitter_table(splitters: Sequence[object], columns: tuple[str, ...]) -> pa.Table:
    try:
        rows = [value if isinstance(value, tuple | list) else (value,) for value in splitters]
        if all(len(row) == len(columns) for row in rows):
            return pa.table({name: [row[i] for row in rows] for i, name in enumerate(columns)})
    except (TypeError, OverflowError, pa.ArrowException):
        pass
    raise MpcflowError(
        f"Range: each splitter needs one value for each of {list(columns)}, and a column's "
        f"values need one type. Got {splitters!r}."
    )


class Broadcast(Router):
    """Sends every row to every server."""

    columns = ()

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        rows, servers = np.arange(part.num_rows), np.arange(server.count)
        return np.repeat(rows, len(servers)), np.tile(servers, len(rows))

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, by_value=True, even=True, copies=p, to_all=True)


class Gather(Router):
    """Sends every row to one server."""

    columns = ()

    def __init__(self, server: int = 0) -> None:
        self._server = whole_number(server, "Gather's server")

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        return np.full(part.num_rows, self._server, np.int32)

    def __repr__(self) -> str:
        return f"Gather({self._server})"

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, by_value=True, copies=1, to_one=self._server)

    def _check_servers(self, where: str, p: int) -> None:
        if self._server >= p:
            raise MpcflowError(f"{where}: no server {self._server}. The servers are 0 to {p - 1}.")


class RoundRobin(Router):
    """Sends a server's rows to each server in turn, starting with itself."""

    columns = ()

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        turn = np.roll(np.arange(server.count, dtype=np.int32), -server.index)
        return np.resize(turn, part.num_rows)

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, even=True, copies=1)


class Grid(Router):
    """Lays the servers out as a grid, with `shares[column]` servers along each column.

    A row is hashed along the columns that it has, and copied along the rest.
    """

    def __init__(self, shares: Mapping[str, int]) -> None:
        if not isinstance(shares, Mapping):
            raise MpcflowError(f"Grid: expected a dict of shares by column, not {shares!r}.")
        self._shares = {
            name: whole_number(shares[name], f"Grid's share of {name!r}", least=1)
            for name in column_names(list(shares), "Grid")
        }
        self.columns = tuple(self._shares)

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        corner = np.zeros(part.num_rows, np.int32)
        offsets = np.zeros(1, np.int32)
        for axis, (name, share) in enumerate(self._shares.items()):
            corner *= share
            offsets *= share
            if name in part.column_names:
                # A hash of its own for each axis: with one, x = y would fill only the diagonal.
                corner += hash_to_servers(part.select([name]), seed_of(server) + 1 + axis, share)
            else:
                offsets = np.add.outer(offsets, np.arange(share, dtype=np.int32)).ravel()
        if len(offsets) == 1:
            return corner
        rows = np.repeat(np.arange(part.num_rows), len(offsets))
        return rows, np.add.outer(corner, offsets).ravel()

    def __repr__(self) -> str:
        return f"Grid({', '.join(f'{name}={share}' for name, share in self._shares.items())})"

    def _reads(self, schema: pa.Schema) -> Sequence[str]:
        return [name for name in self._shares if name in schema.names]

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        copies = math.prod(n for name, n in self._shares.items() if name not in schema.names)
        return Traits(builtin=True, by_value=True, keys=tuple(self._reads(schema)), copies=copies)

    def _check(self, where: str, schema: pa.Schema, *others: pa.Schema) -> None:
        require_keys(schema, self._reads(schema), where)

    def _check_servers(self, where: str, p: int) -> None:
        cells = math.prod(self._shares.values())
        if cells > p:
            raise MpcflowError(
                f"{where}: {self!r} needs {cells} servers, but p is {p}. Lower a share or raise p."
            )


class To(Router):
    """Sends a row to the server, or the list of servers, in `column`, which is not sent."""

    columns: tuple[str, ...]

    def __init__(self, column: str) -> None:
        self.columns = column_names([column], "To")

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        named = part[self.columns[0]].combine_chunks()
        listed = _is_list(named.type)
        servers = pc.list_flatten(named) if listed else named
        if named.null_count or servers.null_count:
            raise MpcflowError(
                f"column {self.columns[0]!r} holds a null. Name a server for every row, "
                "or use an empty list to drop one."
            )
        found = servers.to_numpy() if len(servers) else np.zeros(0, np.int32)
        if not listed:
            return found
        return np.repeat(np.arange(len(named)), pc.list_value_length(named).to_numpy()), found

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        copies = None if _is_list(schema.field(self.columns[0]).type) else 1
        return Traits(builtin=True, by_value=True, copies=copies, uses_up=self.columns)

    def _check(self, where: str, schema: pa.Schema, *others: pa.Schema) -> None:
        given = schema.field(self.columns[0]).type
        item = given.value_type if _is_list(given) else given
        if not (pa.types.is_integer(item) or pa.types.is_null(item)):
            raise MpcflowError(
                f"{where}: column {self.columns[0]!r} is {given}. "
                "To needs integers, or lists of integers."
            )
        if len(schema) == 1:
            raise MpcflowError(f"{where}: To drops {self.columns[0]!r}, leaving no column to send.")


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


class Stay(Router):
    """Sends each row to the server that it is on: how a stateless server remembers."""

    columns = ()

    def route(self, part: pa.Table, server: Server, *others: pa.Table) -> Routes:
        return np.full(part.num_rows, server.index, np.int32)

    def _traits(self, schema: pa.Schema, p: int) -> Traits:
        return Traits(builtin=True, copies=1, stays=True)
