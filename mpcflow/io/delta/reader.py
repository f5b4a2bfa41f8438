"""A version of a Delta table as a source. Its log rules out files, which are then never opened."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.sizes import fixed_width
from mpcflow.io.delta.log import Location
from mpcflow.io.files import File, StorageOptions, for_each, reading
from mpcflow.io.parquet.footer import read_footer
from mpcflow.io.parquet.reader import ParquetFiles
from mpcflow.io.parquet.skipping import Test, may_pass

# Among more files than this, a sample takes the starts of some, and reads no other's footer.
_FEW_FILES = 64
_DIGITS_OF_A_DOUBLE = 15


class DeltaReader(ParquetFiles):
    """The files of the version that was current, or asked for, when the source was made."""

    def __init__(self, path: Any, version: int | None, options: StorageOptions) -> None:
        location = Location(path, options)
        if (snapshot := location.snapshot(version)) is None:
            raise MpcflowError(
                f"there is no Delta table at {location.name}. For plain files, use read_parquet."
            )
        self.name, self._snapshot = location.name.rsplit("/", 1)[-1], snapshot
        with reading(f"the Delta table {location.name}"):
            listed = snapshot.files.select(["path", "size_bytes", "num_records"]).to_pydict()
        paths = [_in_store(location, path) for path in listed["path"]]
        files = [File(location.fs, *pair) for pair in zip(paths, listed["size_bytes"], strict=True)]
        counts = dict(zip(files, listed["num_records"], strict=True))
        uncounted = [file for file in files if counts[file] is None]
        footers = dict(zip(uncounted, for_each(read_footer, uncounted), strict=True))
        rows = [footers[f].metadata.num_rows if f in footers else counts[f] for f in files]
        keys = {key: snapshot.of_files("partition", key) for key in snapshot.keys}
        constants = [{key: values[i] for key, values in keys.items()} for i in range(len(files))]
        super().__init__(files, rows, constants, snapshot.schema, snapshot.schema.names, footers)

    def column_bytes(self, column: str) -> float:
        kind = self.schema.field(column).type
        if fixed_width(kind) is not None or column in self._snapshot.keys:
            return super().column_bytes(column)
        ends = [self._snapshot.of_files(end, column) for end in ("min", "max")]
        if kind == pa.string() and all(end.null_count < len(end) for end in ends):
            return 4 + pc.mean(pc.binary_length(pa.concat_arrays(ends))).as_py()
        return max(4, sum(member.file.size for member in self._members) / max(1, self.rows))

    @cached_property
    def _blocks(self) -> np.ndarray:
        return self._starts if len(self._members) > _FEW_FILES else super()._blocks

    def _files_may_pass(self, test: Test) -> np.ndarray:
        name, kind = test[0], self.schema.field(test[0]).type
        kept = super()._files_may_pass(test)
        if name in self._snapshot.keys:
            return kept
        nulls = self._snapshot.of_files("null_count", name).cast(pa.int64()).fill_null(-1)
        kept &= nulls.to_numpy() != np.diff(self._starts)
        least, most = (self._snapshot.of_files(end, name) for end in ("min", "max"))
        # The log's JSON rounds long decimals, and cuts off long text and microseconds.
        if pa.types.is_decimal(kind) and kind.precision > _DIGITS_OF_A_DOUBLE:
            return kept
        if most.type == pa.string():
            most = pc.binary_join_element_wise(most, "\U0010ffff" * 4, "")
        elif pa.types.is_timestamp(most.type):
            most = pc.add(most, pa.scalar(1, pa.duration("ms")))
        return kept & may_pass(test, least, most)


def _in_store(location: Location, path: str) -> str:
    """A clone of a table names its files by their URLs."""
    if path.startswith(("/", "file:/")) or "://" in path:
        return location.fs._strip_protocol(path)
    return f"{location.path}/{path}"
