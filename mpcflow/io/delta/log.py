"""A Delta table's log: opening it, the files that it lists, and the features that it demands."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.io.files import StorageOptions, locate, reading, shown

_READABLE = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "columnMapping"}
# These ask nothing of a writer that adds and removes whole files, unless the table uses them.
_WRITABLE = {
    *("timestampNtz", "vacuumProtocolCheck", "columnMapping", "appendOnly", "changeDataFeed"),
    *("invariants", "checkConstraints", "generatedColumns", "identityColumns"),
}
_RULES = ("delta.constraints.", "delta.invariants", "delta.generationExpression", "delta.identity.")
# s3fs' names for the options of S3, and deltalake's.
_S3_NAMES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "endpoint_url": "endpoint_url",
    "region_name": "region",
    "profile": "profile",
    "anon": "skip_signature",
}


def package() -> Any:
    """The `deltalake` module."""
    try:
        import deltalake
        import deltalake.transaction
    except ImportError:
        raise MpcflowError(
            "Delta Lake needs the deltalake package. Install mpcflow's `delta` extra, "
            "or: pip install deltalake"
        ) from None
    return deltalake


class Location:
    """Where a table is, for fsspec, which moves its data, and for deltalake."""

    def __init__(self, path: Any, options: StorageOptions) -> None:
        package()
        on_s3 = isinstance(path, str) and path.startswith(("s3://", "s3a://"))
        given: dict[str, Any] = dict(options or {})
        self.log_options: dict[str, Any]
        self.options, self.log_options = _for_s3(given) if on_s3 else (given, given)
        self.fs, inner = locate(path, self.options)
        self.path = inner.rstrip("/")
        self.local = "file" in self.fs.protocol
        self.url = self.path if self.local else os.fspath(path).rstrip("/")
        self.name = shown(self.fs, self.path)

    def snapshot(self, version: int | None = None) -> Snapshot | None:
        """The table at a version, or at its latest. None if there is no table."""
        delta = package()
        with reading(f"the Delta table {self.name}"):
            if self.local and not os.path.isdir(f"{self.path}/_delta_log"):
                return None
            try:
                table = delta.DeltaTable(self.url, storage_options=self.log_options)
            except delta.exceptions.TableNotFoundError:
                return None
            if version is not None:
                if version > (latest := table.version()):
                    raise MpcflowError(
                        f"{self.name} has no version {version}: {latest} is its last."
                    )
                table.load_as_version(version)
            return Snapshot(self, table)


class Snapshot:
    """One version of a table that mpcflow can read. `keys` are its partition columns."""

    def __init__(self, location: Location, table: Any) -> None:
        self.table, self._name = table, location.name
        self.settings: Mapping[str, str] = table.metadata().configuration
        self.keys = tuple(table.metadata().partition_columns)
        unmet = set(table.protocol().reader_features or ()) - _READABLE
        if self.settings.get("delta.columnMapping.mode", "none") != "none":
            unmet.add("columnMapping")
        self._refuse(unmet, "read")
        self._described = pa.schema(table.schema().to_arrow())
        self.schema = pa.schema(field.remove_metadata() for field in self._described)

    @cached_property
    def files(self) -> pa.Table:
        """A row for each data file, in the order in which they were written."""
        files = pa.table(self.table.get_add_actions(flatten=False))
        if not files.num_rows:
            return files
        files = files.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        paths = pa.array(map(unquote, files["path"].to_pylist()), pa.string())
        return files.set_column(files.schema.get_field_index("path"), "path", paths)

    def of_files(self, what: str, column: str) -> pa.Array:
        """Each file's "partition" value, "min", "max" or "null_count" of a column, or null."""
        if what in self.files.column_names and self.files[what].type.get_field_index(column) >= 0:
            return self.files[what].combine_chunks().field(column)
        return pa.nulls(self.files.num_rows)

    def require_writable(self, removes: bool) -> None:
        """Refuse a table whose rules mpcflow would not keep."""
        unmet = set(self.table.protocol().writer_features or ()) - _WRITABLE
        marks = (*self.settings, *(key for f in self._described for key in _metadata_keys(f)))
        self._refuse(unmet | {mark for mark in marks if mark.startswith(_RULES)}, "write")
        if removes and self.settings.get("delta.appendOnly", "").lower() == "true":
            raise MpcflowError(
                f'{self._name} is append-only (delta.appendOnly). Use mode="append".'
            )

    def _refuse(self, features: set[str], verb: str) -> None:
        if features:
            raise MpcflowError(
                f"mpcflow cannot {verb} the Delta table {self._name}, which uses "
                f"{', '.join(sorted(features))}. Use an engine that can, or a copy without that."
            )


def _metadata_keys(field: pa.Field) -> Iterator[str]:
    yield from (key.decode() for key in field.metadata or {})
    for i in range(field.type.num_fields):
        yield from _metadata_keys(field.type.field(i))


def _for_s3(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The options of s3fs and those of deltalake, from either."""
    ours = {name: value for name, value in options.items() if not _is_deltalakes(name)}
    theirs = {n.lower().removeprefix("aws_"): v for n, v in options.items() if n not in ours}
    if "endpoint" in theirs:
        theirs["endpoint_url"] = theirs.pop("endpoint")
    flat = {**ours.get("client_kwargs", {}), **ours}
    for name, other in _S3_NAMES.items():
        if (value := flat.get(name, flat.get(f"aws_{other}"))) is not None:
            theirs.setdefault(other, value)
        elif other in theirs and name == "region_name":
            ours["client_kwargs"] = {**ours.get("client_kwargs", {}), name: theirs[other]}
        elif other in theirs:
            ours[name] = str(theirs[other]).lower() == "true" if name == "anon" else theirs[other]
    if theirs.get("endpoint_url", os.environ.get("AWS_ENDPOINT_URL", "")).startswith("http://"):
        theirs.setdefault("allow_http", True)
    texts = {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in theirs.items()}
    return ours, {f"aws_{name}".upper(): text for name, text in texts.items()}


def _is_deltalakes(name: str) -> bool:
    own = {*_S3_NAMES.values(), "endpoint", "allow_http", "conditional_put"} - _S3_NAMES.keys()
    return name.lower().startswith("aws_") or name.lower() in own
