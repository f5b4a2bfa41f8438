"""Finding the columns to sample by, from a rehearsal on a pilot sample.

Functions may rename and swap columns, so a stage's keys are traced to the sources by their values.
Columns whose values meet as keys, such as the two ends of an edge, form a *domain*. A row is
sampled if each of its values in a domain is, so that rows which the run brings together are taken
or left together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

import numpy as np
import pyarrow as pa

from mpcflow.compute.hashing import hash_rows
from mpcflow.compute.tables import concat
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.nodes import Shuffle
from mpcflow.physical.reader import Reader
from mpcflow.physical.routers import reads
from mpcflow.predict.graph import has_users_router
from mpcflow.predict.rehearsal.seen import Held, Place, Seen

Column = tuple[Reader, str]
# For each key column of a stage, the columns of the sources that its values come from.
_Origins = Sequence[frozenset[Column]]

# A column with fewer values than this in the pilot sample would be sampled too coarsely.
_FEW_VALUES = 1000
# A stage's key is traced by at most so many of its values, and by no fewer than a tenth of that.
_TRACED = 200
_CONTAINED = 0.97


class KeyFinder:
    """Is shown the stages of a rehearsal on the `pilots` of the sources that are to be sampled."""

    def __init__(self, pilots: Mapping[Reader, pa.Table]) -> None:
        values = {
            (reader, name): np.unique(hash_rows(table.select([name]), 0))
            for reader, table in pilots.items()
            for name in table.column_names
        }
        self._values = {column: v for column, v in values.items() if len(v) >= _FEW_VALUES}
        self._origins: dict[Place, _Origins] = {}

    def observe(self, inboxes: Held) -> None:
        """Trace the keys of a stage."""
        stage = inboxes.seen.node
        assert isinstance(stage, Shuffle)
        keys = traits_of(stage, len(inboxes.parts)).keys
        if not keys and has_users_router(stage) and stage.router.columns:
            keys = tuple(reads(stage.router, schema_of(stage.data)))
        sent = [name for name in keys if name in schema_of(stage).names]
        table = concat(inboxes.parts if sent else [], schema_of(stage))
        self._origins[inboxes.seen.place] = [self._trace(table.select([name])) for name in sent]

    def _trace(self, key: pa.Table) -> frozenset[Column]:
        values = np.unique(hash_rows(key, 0))[:_TRACED]
        if len(values) < _TRACED // 10:
            return frozenset()
        has = {
            column: held[np.searchsorted(held, values) % len(held)] == values
            for column, held in self._values.items()
        }
        likely = sorted(has, key=lambda column: -has[column].sum())[:4]
        for size in (1, 2, 3):
            for columns in combinations(likely, size):
                if np.any([has[column] for column in columns], axis=0).mean() >= _CONTAINED:
                    return frozenset(columns)
        return frozenset()

    def domains(self, nodes: Iterable[Seen]) -> dict[Column, int]:
        """The columns to sample by, each with the number of its domain. `nodes` are in order."""
        joined: dict[Column, set[Column]] = defaultdict(set)
        for columns in self._meetings(nodes):
            domain = set(columns).union(*(joined[column] for column in columns))
            joined.update(dict.fromkeys(domain, domain))
        chosen = [column for column in self._values if len(joined[column]) > 1]
        # A source that meets no other keeps whole the groups that its first stage makes.
        for origins in self._origins.values():
            for column in (c for c in self._values if origins and c in origins[0]):
                if all(reader is not column[0] for reader, _ in chosen):
                    chosen.append(column)
        return {column: min(map(chosen.index, {column, *joined[column]})) for column in chosen}

    def _meetings(self, nodes: Iterable[Seen]) -> Iterable[frozenset[Column]]:
        """The columns whose values are in one key, or in the keys of one kernel's inputs."""
        lies_by: dict[Place, _Origins] = {}
        for seen in nodes:
            known = [origins for each in seen.inputs if (origins := lies_by.get(each.place))]
            alike = [origins for origins in known if len(origins) == len(known[0])]
            met = [frozenset().union(*columns) for columns in zip(*alike, strict=True)]
            lies_by[seen.place] = self._origins.get(seen.place, met)
            yield from lies_by[seen.place]
