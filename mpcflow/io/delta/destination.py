"""A run's write to a Delta table. Workers write the files, and deltalake commits them at once."""

from __future__ import annotations

import os
import random
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from mpcflow.base.errors import MpcflowError, require_distinct
from mpcflow.compute.tables import project
from mpcflow.io.delta.actions import delta_field, partition_text, statistics
from mpcflow.io.delta.log import Location, Snapshot, package
from mpcflow.io.files import StorageOptions
from mpcflow.io.write.destination import Written, chosen_mode
from mpcflow.io.write.errors import writing
from mpcflow.io.write.fitting import may_fit, misfit, require_same_columns, require_same_keys
from mpcflow.io.write.folder_names import partition_columns
from mpcflow.io.write.formats import Parquet
from mpcflow.io.write.parts import Part, PartWriter
from mpcflow.io.write.table import visible

_ATTEMPTS = 50
_UNCOMMITTED = re.compile(r"part-[-0-9]+-delta[0-9a-f]+\.parquet")


class DeltaDestination:
    """A table that a run will write: `writer` on the workers, then `commit` or `abort`."""

    def __init__(
        self,
        path: Any,
        schema: pa.Schema,
        p: int,
        *,
        mode: str | None,
        partition_by: str | Sequence[str] | None,
        storage_options: StorageOptions,
    ) -> None:
        self._mode, self._at = chosen_mode(mode, False), Location(path, storage_options)
        self._given = schema
        self._asked = None if partition_by is None else partition_columns(partition_by, schema)
        snapshot = self._at.snapshot()
        self._schema, self._keys = self._fitted(snapshot)
        if snapshot is None:
            self._require_no_other_table()
        self._tag = f"delta{uuid.uuid4().hex[:12]}"
        # Spark's readers have long known only the plain encodings.
        self._format = Parquet(encoding="plain")
        self.writer = PartWriter(
            self._at.fs, self._at.path, self._schema, self._keys, self._format, True, self._tag
        )

    def commit(self, parts: Sequence[Part]) -> Written:
        """Add `parts` as the table's next version. If another writer takes that, try the next."""
        delta, in_doubt = package(), False
        try:
            with writing(self._at.name):
                added = list(map(self._addition, parts))
                for attempt in range(_ATTEMPTS):
                    snapshot = self._still_fitting()
                    try:
                        in_doubt = True  # after most errors, the commit may have landed
                        self._commit(snapshot, added)
                        break
                    except delta.exceptions.DeltaError as error:
                        lost = isinstance(error, delta.exceptions.CommitFailedError)
                        now = self._at.snapshot()
                        if now and parts and parts[0].name in now.files["path"].to_pylist():
                            break
                        if not (lost or (now and not snapshot)) or attempt + 1 == _ATTEMPTS:
                            raise
                        in_doubt = False
                        time.sleep(random.uniform(0, 0.02 * (attempt + 1)))
        except BaseException:
            if not in_doubt:
                self.abort()
            raise
        urls = [f"{self._at.url}/{part.name}" for part in parts]
        return Written(urls, None, self._format, self._keys, self._at.options)

    def abort(self) -> None:
        """Remove this run's files. No version lists them, so any that stay do no harm."""
        with suppress(Exception):
            self._at.fs.invalidate_cache()
            for name in self._at.fs.find(self._at.path):
                if self._tag in name:
                    self._at.fs.rm_file(name)

    def _fitted(self, snapshot: Snapshot | None) -> tuple[pa.Schema, tuple[str, ...]]:
        """The columns and partition columns in which to write, if the mode allows a write."""
        name, given, keys = self._at.name, self._given, self._asked
        if snapshot and self._mode == "error":
            raise MpcflowError(
                f'there is a Delta table at {name} already. Pass mode="append" to add to it, or '
                'mode="overwrite" to replace its rows; or choose another place.'
            )
        if snapshot:
            snapshot.require_writable(removes=self._mode != "append")
        if snapshot and self._mode != "overwrite":
            require_same_keys(keys or (), snapshot.keys, name)
            require_same_columns(given.names, snapshot.schema.names, name)
            schema, keys = snapshot.schema, snapshot.keys
            for field in given:
                if not may_fit(field.type, wanted := schema.field(field.name).type):
                    raise misfit(field, wanted)
        else:
            require_distinct(map(str.lower, given.names), "write_delta (which ignores letter case)")
            delta = package().Schema.from_arrow(pa.schema(map(delta_field, given)))
            schema = pa.schema(delta.to_arrow())
            if keys is None and snapshot and set(snapshot.keys) <= set(given.names):
                keys = snapshot.keys
        if self._mode == "overwrite_partitions" and not keys:
            raise MpcflowError(
                f'mode="overwrite_partitions" needs a partitioned table, and {name} is none. '
                'Pass partition_by, or use mode="overwrite".'
            )
        return schema, partition_columns(keys, schema)

    def _require_no_other_table(self) -> None:
        fs, path = self._at.fs, self._at.path
        with writing(self._at.name):
            sizes = {name: info["size"] for name, info in fs.find(path, detail=True).items()}
        names = visible([name[len(path) + 1 :] for name, size in sizes.items() if size])
        others = not all(_UNCOMMITTED.fullmatch(name.rsplit("/", 1)[-1]) for name in names)
        if others and self._at.snapshot() is None:  # another writer may have made one just now
            raise MpcflowError(
                f"{self._at.name} has files, but is no Delta table. Choose an empty folder."
            )

    def _still_fitting(self) -> Snapshot | None:
        snapshot = self._at.snapshot()
        if self._mode == "overwrite":
            self._fitted(snapshot)
        elif self._fitted(snapshot) != (self._schema, self._keys):
            raise MpcflowError(
                f"another write has changed the columns or partitions of {self._at.name} "
                "during this run. Nothing was written. Run it again."
            )
        return snapshot

    def _addition(self, part: Part) -> Any:
        if self._at.local and not os.path.exists(f"{self._at.path}/{part.name}"):
            raise MpcflowError(
                f"the workers' files are not in {self._at.name}: they do not share the client's "
                "disk. Write to a place that all can reach."
            )
        values = {}
        for field, text in zip(project(self._schema, self._keys), part.values, strict=True):
            if text == "" or (text is None and not field.nullable):
                raise MpcflowError(
                    f"partition column {field.name!r} has the value {text!r}, which the Delta "
                    f"table {self._at.name} cannot keep. Give those rows another."
                )
            typed = pa.scalar(text, pa.string()).cast(field.type)
            values[field.name] = partition_text(typed.as_py())
        stats = statistics(part.footer)
        return package().transaction.AddAction(part.name, part.size, values, 0, True, stats)

    def _commit(self, snapshot: Snapshot | None, added: list[Any]) -> None:
        delta, now = package(), time.time_ns() // 1_000_000
        added = [replace(action, modification_time=now) for action in added]
        # On its own retries, deltalake would miss rows that were added to a replaced partition.
        once = {"commit_properties": delta.CommitProperties(max_commit_retries=0)}
        schema, keys = delta.Schema.from_arrow(self._schema), list(self._keys)
        if snapshot is None or (snapshot.schema, snapshot.keys) != (self._schema, self._keys):
            delta.transaction.create_table_with_add_actions(
                self._at.url,
                schema,
                added,
                "overwrite" if snapshot else "error",
                keys,
                configuration=snapshot and snapshot.settings,
                storage_options=self._at.log_options,
                **once,
            )
        elif added or self._mode == "overwrite":
            replaces = self._mode == "overwrite_partitions"
            actions = [*added, *(_removals(snapshot, added, now) if replaces else ())]
            mode = "overwrite" if self._mode == "overwrite" else "append"
            table = snapshot.table
            table.create_write_transaction(actions, mode, table.schema(), keys, **once)


def _removals(snapshot: Snapshot, added: Sequence[Any], now: int) -> Iterator[Any]:
    """The files of the partitions that `added` replace."""
    replaced = {tuple(action.partition_values.values()) for action in added}
    columns = [snapshot.of_files("partition", key).to_pylist() for key in snapshot.keys]
    listed = snapshot.files.select(["path", "size_bytes"]).to_pydict().values()
    for path, size, *values in zip(*listed, *columns, strict=True):
        if (texts := tuple(map(partition_text, values))) in replaced:
            partition = dict(zip(snapshot.keys, texts, strict=True))
            yield package().transaction.RemoveAction(path, True, now, size, partition)
