"""Calling a router, and checking what it answers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.base.user_code import contained, summary
from mpcflow.physical.declarations.values import FalseDeclaration
from mpcflow.physical.nodes import Shuffle
from mpcflow.physical.routers import Router, places_of, reads
from mpcflow.physical.server import Server


def route(
    router: Router, table: pa.Table, server: Server, sides: Sequence[pa.Table] = ()
) -> tuple[np.ndarray | None, np.ndarray]:
    """Which rows go to which servers. The rows are None if each goes to exactly one."""
    part = table.select(reads(router, table.schema))
    if (places := places_of(router)) is None:
        return _answer(router, part, server, sides)

    def again(keys: pa.Table) -> np.ndarray:
        answer = _answer(router, keys, replace(server, index=0), sides)
        return places.by_row(keys.num_rows, *answer)[:, 0]

    with _naming(repr(router)):
        try:
            rows, servers = _answer(router, part, server, sides)
        except KeyError as error:
            if not places.keys:
                raise
            found = f"it asked for more than those columns ({summary(error)})"
            raise FalseDeclaration(f"places = {places!r}", found) from error
        places.check_routes(part, places.by_row(part.num_rows, rows, servers), again)
    return rows, servers


def check_inboxes(stage: Shuffle, rows: np.ndarray) -> None:
    """Refuse a stage whose servers received so many `rows`, if its router declares otherwise."""
    if (places := places_of(stage.router)) is not None:
        with _naming(f'stage "{stage.name}": {stage.router!r}'):
            places.check_inboxes(rows)


@contextmanager
def _naming(culprit: str) -> Iterator[None]:
    try:
        yield
    except FalseDeclaration as error:
        raise MpcflowError(f"{culprit}: {error}") from None


def _answer(
    router: Router, part: pa.Table, server: Server, sides: Sequence[pa.Table]
) -> tuple[np.ndarray | None, np.ndarray]:
    answer = contained(lambda: router.route(part, server, *sides))
    if isinstance(answer, tuple) and len(answer) == 2 and np.ndim(answer[0]):
        rows = _numbers(answer[0], "row", part.num_rows, router)
        servers = _numbers(answer[1], "server", server.count, router)
        if len(rows) != len(servers):
            raise MpcflowError(
                f"{router!r} returned {len(rows)} rows but {len(servers)} servers. "
                "Return one server for each entry of rows."
            )
        return rows, servers.astype(np.int32, copy=False)
    servers = _numbers(answer, "server", server.count, router)
    if len(servers) != part.num_rows:
        raise MpcflowError(
            f"{router!r} returned {len(servers)} servers for {part.num_rows} rows. Return one "
            "for each row, or (rows, servers) to copy or drop rows."
        )
    return None, servers.astype(np.int32, copy=False)


def _numbers(values: object, kind: str, count: int, router: Router) -> np.ndarray:
    numbers = np.asarray(values)
    if numbers.shape == (0,):
        return np.zeros(0, np.int32)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
        raise MpcflowError(
            f"{router!r} returned {kind}s of type {numbers.dtype} and shape {numbers.shape}. "
            "Return a flat array of integers, with no nulls."
        )
    # Read as unsigned, a negative int32 is too large, so one pass checks both ends.
    if numbers.dtype == np.int32 and numbers.view(np.uint32).max() < min(count, 1 << 31):
        return numbers
    for extreme in (numbers.min(), numbers.max()):
        if not 0 <= extreme < count:
            raise MpcflowError(
                f"{router!r} returned {kind} {extreme}, which is out of range: "
                f"the {kind}s are 0 to {count - 1}."
            )
    return numbers
