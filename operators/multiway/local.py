"""The join that each server of a HyperCube grid runs on what it received."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.buffers import integers
from mpcflow.compute.grouping.keys import KeyIndex
from mpcflow.compute.jit.decorator import use_compiled
from mpcflow.compute.key_types import comparable
from mpcflow.compute.tables import BATCH_ROWS, take
from mpcflow.operators.multiway import loops
from mpcflow.operators.multiway.frontier import FrontierWalk, TooMuchWork
from mpcflow.operators.multiway.query import Query
from mpcflow.operators.vectorised import compiled_if
from mpcflow.physical.kernel import Kernel, Needs, Part
from mpcflow.physical.server import Server

_NO_NODE = np.iinfo(np.uint32).max
_MATCHES = BATCH_ROWS // 4
# The work of all servers together may dwarf the input. Past these, the compiled loops take over.
_MOST_PLAIN_NODES = 8_000_000
_MOST_PLAIN_CANDIDATES = 10_000_000
_MOST_PLAIN_RESULTS = 20_000_000


class GenericJoin(Kernel):
    """Joins all inputs at once, a variable at a time, so that no partial result is built.

    Its time is within a logarithm of the largest result that inputs of these sizes can have.
    `sources` gives the input that each output column is taken from.
    """

    name = "multiway_join"

    def __init__(self, query: Query, sources: Mapping[str, int]) -> None:
        self._query = query
        self._sources = sources

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        return pa.schema(inputs[atom].field(name) for name, atom in self._sources.items())

    def narrow(self, wanted: Collection[str], *inputs: pa.Schema) -> tuple[Kernel, Needs]:
        sources = {name: atom for name, atom in self._sources.items() if name in wanted}
        needs = [
            {*self._query.keys(atom), *_taken_from(sources, atom)} for atom in range(len(inputs))
        ]
        return GenericJoin(self._query, sources), needs

    def run(self, server: Server, *parts: Part) -> Iterable[pa.Table]:
        tables = [part.table() for part in parts]
        if not all(table.num_rows for table in tables):
            return
        tries = _Tries(self._query, tables, server.count)
        payloads = {
            atom: tables[atom].select(_taken_from(self._sources, atom))
            for atom in set(self._sources.values())
        }
        for places in tries.results():
            taken = {
                atom: take(payload, tries.rows[atom].take(places[atom]))
                for atom, payload in payloads.items()
            }
            yield pa.table({name: taken[atom][name] for name, atom in self._sources.items()})


def _taken_from(sources: Mapping[str, int], atom: int) -> list[str]:
    return [name for name, source in sources.items() if source == atom]


class _Tries:
    """A trie for each input, with its levels in the order in which the variables are bound.

    `rows[atom]` lists the input's rows in the order of its trie. Each of `p` servers is taken to
    have as much work as this one.
    """

    def __init__(self, query: Query, tables: Sequence[pa.Table], p: int) -> None:
        coders = [_Coder(query, tables, variable) for variable in range(len(query.variables))]
        self._query, self._p = query, p
        self._domains = np.array([coder.domain for coder in coders], np.int64)
        self._order = _variable_order(query, self._domains)
        self._levels = [[v for v in self._order if v in held] for held in query.atoms]
        nodes = sum(len(q) * (t.num_rows + 1) for q, t in zip(query.atoms, tables, strict=True))
        if nodes >= _NO_NODE:
            raise MpcflowError(f"{nodes:,} keys are too many for one server's tries. Raise p.")
        self._large = use_compiled() or nodes * p > _MOST_PLAIN_NODES
        self._codes = _pooled(nodes + self._domains.sum() + len(coders))
        self._first = _pooled(nodes)
        self.rows: list[np.ndarray] = []
        self._roots: list[tuple[int, int]] = []
        start = 0
        for levels, table in zip(self._levels, tables, strict=True):
            keys = _pooled(len(levels), table.num_rows).view(np.int32)
            for level, variable in enumerate(levels):
                coders[variable].write(table, keys[level])
            domain = self._domains[levels].max(initial=0)
            with compiled_if(self._large):
                rows = loops.sort_rows(keys, domain, _pooled(len(table)), _pooled(len(table)))
                end = loops.build_trie(keys, rows, start, self._codes, self._first)
            self.rows.append(rows)
            self._roots.append((start, end) if levels else (0, len(rows)))
            start += len(levels) * (len(rows) + 1)

    def results(self) -> Iterator[np.ndarray]:
        """Batches `[atom, result]` of places in `rows`. Each is overwritten by the next."""
        places = _pooled(len(self.rows), BATCH_ROWS)
        offsets = np.zeros(len(self.rows), np.int64)
        results = 0.0
        for found in self._matches():
            if not self._large:
                results += (found[..., 1] - found[..., 0]).prod(axis=1, dtype=float).sum()
            match = 0
            while match < len(found):
                with compiled_if(self._large or results * self._p > _MOST_PLAIN_RESULTS):
                    count, match = loops.combine(found, match, offsets, places)
                yield places[:, :count]

    def _matches(self) -> Iterator[np.ndarray]:
        """For each way to bind all variables, the range of each atom's rows that agrees."""
        if not self._order:
            yield np.array([self._roots], np.uint32)
            return
        given = 0
        if not self._large:
            holders = [self._query.holders(variable) for variable in self._order]
            most = _MOST_PLAIN_CANDIDATES / self._p
            walk = FrontierWalk(self._codes, self._first, self._roots, holders, most)
            with suppress(TooMuchWork):  # which shows only on the way
                for found in walk.matches(_MATCHES):
                    given += 1
                    yield found
                return
            self._large = True
        yield from islice(self._compiled_matches(), given, None)

    def _compiled_matches(self) -> Iterator[np.ndarray]:
        ends = np.cumsum([len(levels) + 1 for levels in self._levels])
        walker = self._walker([0, *ends.tolist()])
        found = _pooled(_MATCHES, len(self.rows), 2)
        count, depth = len(found), -1
        while count == len(found):
            count, depth = loops.walk(self._codes, self._first, *walker, depth, ends - 1, found)
            yield found[:count]

    def _walker(self, root_slots: Sequence[int]) -> tuple[np.ndarray, ...]:
        """The `marks`, `slots`, `members` and `depths` with which a walk begins."""
        slots = np.full((root_slots[-1], loops.SLOT_COLUMNS), -1, np.int64)
        slots[root_slots[:-1], loops.LOW : loops.HIGH + 1] = self._roots
        slots[:, loops.SEARCHES] = 0
        depths = np.zeros((len(self._order), loops.DEPTH_COLUMNS), np.int64)
        members: list[int] = []
        marks, scratch = 0, len(self._first)
        for depth, variable in enumerate(self._order):
            depths[depth, [loops.FIRST_MEMBER, loops.SCRATCH]] = len(members), scratch
            scratch += self._domains[variable] + 1
            for atom in self._query.holders(variable):
                level = self._levels[atom].index(variable)
                members.append(root_slots[atom] + level)
                if depth and self._order[depth - 1] not in self._levels[atom]:
                    slots[members[-1], loops.MARKS] = marks
                    marks += self._domains[variable]
            depths[depth, loops.END_MEMBER] = len(members)
        return np.full(marks, _NO_NODE, np.uint32), slots, np.array(members, np.uint64), depths


def _pooled(*shape: int) -> np.ndarray:
    """Unset uint32s from Arrow's pool. NumPy's fresh pages cost as much as building the tries."""
    return np.ndarray(shape, np.uint32, pa.allocate_buffer(4 * math.prod(shape)))


class _Coder:
    """Numbers a variable's values from 0 to below `domain`, by its atom with the fewest rows."""

    def __init__(self, query: Query, tables: Sequence[pa.Table], variable: int) -> None:
        held = [tables[atom].select(query.variables[variable]) for atom in query.holders(variable)]
        self._keys = min(held, key=len)
        self._index: KeyIndex | None = None
        if all(map(_is_one_integer, held)):
            # Integers that lie close together need no index.
            self._low, high = pc.min_max(self._keys.column(0)).as_py().values()
            self.domain = high - self._low + 1
            if self.domain <= self._keys.num_rows:
                return
        self._index = KeyIndex(self._keys)
        self.domain = len(self._index.first)

    def write(self, table: pa.Table, codes: np.ndarray) -> None:
        """Give each row its value's number, or -1 if it is known to match nothing."""
        probe = table.select(self._keys.column_names)
        if self._index is None:
            for chunk in filter(len, probe.column(0).chunks):
                values, own = integers(chunk).view(np.int64), codes[: len(chunk)]
                np.subtract(values, self._low, out=own, casting="unsafe")
                np.putmask(own, (values < self._low) | (values >= self._low + self.domain), -1)
                codes = codes[len(chunk) :]
            return
        keys, probe = comparable(self._keys, probe)
        # Equal values stay equal in another type, so a second index numbers them as the first.
        index = self._index if keys is self._keys else KeyIndex(keys)
        codes[:] = index.find(probe, nulls_equal=False)


def _is_one_integer(keys: pa.Table) -> bool:
    column = keys.column(0)
    return (
        keys.num_columns == 1 and pa.types.is_signed_integer(column.type) and not column.null_count
    )


def _variable_order(query: Query, domains: np.ndarray) -> list[int]:
    """Next comes the variable that most atoms tie to those before it: it has few candidates."""
    order: list[int] = []

    def constraint(variable: int) -> tuple[int, int, int]:
        holders = query.holders(variable)
        tied = sum(any(other in order for other in query.atoms[atom]) for atom in holders)
        return tied, len(holders), -int(domains[variable]).bit_length()

    for _ in domains:
        order.append(max((v for v in range(len(domains)) if v not in order), key=constraint))
    return order
