"""Reading Parquet files. Footers give the row counts, so each task reads just its row groups."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.system import CPU_COUNT
from toolz import partition_all

from mpcflow.core.errors import require_columns
from mpcflow.core.reader import Conditions, Reader, Sample, Scan
from mpcflow.core.sizes import fixed_width
from mpcflow.core.tables import compact, concat, project, take
from mpcflow.io import hive
from mpcflow.io.dealing import (
    bounds,
    common_schema,
    deal,
    overlapping,
    quotas,
    spread,
)
from mpcflow.io.files import File, StorageOptions, for_each, list_files, source_name
from mpcflow.io.parquet.groups import Stretch, pieces, plain_bytes, read_footer
from mpcflow.io.parquet.skipping import Test, usable_tests

# A row group can only be read from its start, and each visit decodes a page of every column.
_LEAST_VISITS, _MOST_VISITS, _ROWS_A_VISIT = 4, 16, 2048
_SAMPLE_THREADS = 4
_READ_PER_SAMPLED = 4


class ParquetReader(Reader):
    """Parquet files as one table: their columns by name, then their partition columns."""

    rows: int

    def __init__(self, path: Any, columns: Sequence[str] | None, options: StorageOptions) -> None:
        listing = list_files(path, options, _data_files)
        self._files, self.notes = listing.files, listing.notes
        self.name = source_name(self._files)
        self._footers = for_each(read_footer, self._files)
        written = _written_schema(self._footers[0].metadata)
        stored = {name for footer in self._footers for name in footer.schema.names}
        self._constants = hive.partition_values(self._files, written)
        self._constants = [{n: v for n, v in c.items() if n not in stored} for c in self._constants]
        self.schema = self._find_schema(columns, written)
        self._groups = [
            (i, group)
            for i, footer in enumerate(self._footers)
            for group in range(footer.metadata.num_row_groups)
        ]
        sizes = [self._footers[i].metadata.row_group(group).num_rows for i, group in self._groups]
        self._starts = np.cumsum([0, *sizes])
        self.rows = int(self._starts[-1])

    def _find_schema(self, columns: Sequence[str] | None, written: pa.Schema | None) -> pa.Schema:
        schemas = [(f, footer.schema) for f, footer in zip(self._files, self._footers, strict=True)]
        partitions = {name: value.type for name, value in self._constants[0].items()}
        if columns is not None:  # so that a clash in a column that is left out does no harm
            fields = {field.name: field.type for _, schema in schemas for field in schema}
            require_columns(pa.schema(fields | partitions), columns, "read_parquet")
            schemas = [(f, pa.schema([x for x in s if x.name in columns])) for f, s in schemas]
        schema = pa.schema([*common_schema(schemas), *partitions.items()])
        if written is not None:
            for name in partitions.keys() & set(written.names):
                if not pa.types.is_null(written.field(name).type):
                    field = written.field(name).with_nullable(True)
                    schema = schema.set(schema.get_field_index(name), field)
            if columns is None and set(written.names) == set(schema.names):
                columns = written.names
        return project(schema, columns or schema.names)

    def column_bytes(self, column: str) -> float:
        width = fixed_width(self.schema.field(column).type)
        if width is not None:
            return width
        if column in self._constants[0]:
            return 4 + len(str(self._constants[0][column]))
        stored, rows = 0.0, 0
        for block in spread(len(self._groups), 256, 0):
            i, index = self._groups[block]
            group, leaves = self._footers[i].metadata.row_group(index), self._footers[i].leaves
            stored += sum(plain_bytes(group.column(leaf)) for leaf in leaves.get(column, ()))
            rows += group.num_rows
        return max(4, stored / max(1, rows))

    def head(self, rows: int) -> pa.Table:
        stretches = [self._stretch(b, rows, here=True) for b in overlapping(self._starts, 0, rows)]
        return next(deal(pieces(stretches, self.schema), [0, rows], self.schema))

    def sample(self, columns: Sequence[str], rows: int, seed: int) -> Sample:
        schema = project(self.schema, columns)
        visits = min(max(rows // _ROWS_A_VISIT, _LEAST_VISITS), _MOST_VISITS)
        # Small row groups are cheap to visit, and it takes more of them to give the rows.
        visits = max(visits, 2 * rows * len(self._groups) // max(1, self.rows))
        shares = quotas(self._starts, rows, visits, seed)
        stretches = [
            self._stretch(block, int(self._starts[block]) + share * _READ_PER_SAMPLED, here=True)
            for block, share in shares.items()
        ]
        rng = np.random.default_rng(seed)
        chosen = [
            spread(stretch.rows, share, rng)
            for stretch, share in zip(stretches, shares.values(), strict=True)
        ]
        visited = list(zip(stretches, chosen, strict=True))
        threads = _SAMPLE_THREADS
        if self._files[0].local:  # numbers decode so fast that threads would only wait for Python
            threads = 1 if all(map(fixed_width, schema.types)) else min(threads, CPU_COUNT)
        lots = partition_all(max(1, -(-len(visited) // threads)), visited)
        with ThreadPoolExecutor(threads) as pool:
            tables = list(pool.map(partial(_pick, schema), lots))
        places = np.concatenate([[], *(stretch.start + among for stretch, among in visited)])
        rows_read = sum(stretch.rows for stretch in stretches)
        return Sample(compact(concat(tables, schema)), places / max(1, self.rows), rows_read)

    def scan(self, columns: Sequence[str], p: int, servers: range, conditions: Conditions) -> Scan:
        cuts = bounds(self.rows, p, servers)
        stretches = self._stretches(cuts, conditions)
        return Scan(partial(_scan, stretches, cuts, project(self.schema, columns)))

    def _stretches(self, cuts: Sequence[int], conditions: Conditions) -> list[Stretch]:
        tests = usable_tests(conditions, self.schema)
        return [
            self._stretch(block, cuts[-1])
            for block in overlapping(self._starts, cuts[0], cuts[-1])
            if not any(self._rules_out(test, block) for test in tests)
        ]

    def _stretch(self, block: int, stop: int, *, here: bool = False) -> Stretch:
        i, group = self._groups[block]
        start, end = self._starts[block : block + 2].tolist()
        file_rows, rows = self._footers[i].metadata.num_rows, min(end, stop) - start
        footer = self._footers[i] if here else None
        return Stretch(self._files[i], self._constants[i], file_rows, group, start, rows, footer)

    def _rules_out(self, test: Test, block: int) -> bool:
        i, index = self._groups[block]
        if test.column in self._constants[i]:
            return test.rules_out_value(self._constants[i][test.column])
        leaves, group = self._footers[i].leaves, self._footers[i].metadata.row_group(index)
        if len(leaves.get(test.column, ())) != 1:
            return test.column not in leaves
        return test.rules_out(group.column(leaves[test.column][0]).statistics, group.num_rows)


def _data_files(files: list[File]) -> list[File]:
    """Hive and Impala give their files no suffix, so the first bytes count too."""

    def is_data(file: File) -> bool:
        if file.path.lower().endswith((".parquet", ".parq", ".pq")):
            return True
        with file.open() as source:
            return source.read(4) == b"PAR1"

    return [file for file, data in zip(files, for_each(is_data, files), strict=True) if data]


def _written_schema(metadata: pq.FileMetaData) -> pa.Schema | None:
    stored = (metadata.metadata or {}).get(hive.SCHEMA_KEY)
    return stored and pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))


def _pick(schema: pa.Schema, visits: Sequence[tuple[Stretch, np.ndarray]]) -> pa.Table:
    """The chosen rows of each stretch."""
    stretches, chosen = zip(*visits, strict=True)
    tables = [table for _, table in pieces(stretches, schema)]
    starts = np.cumsum([0, *(stretch.rows for stretch in stretches[:-1])])
    return take(concat(tables, schema), np.concatenate(list(map(np.add, starts, chosen))))


def _scan(stretches: list[Stretch], cuts: list[int], schema: pa.Schema) -> Iterator[pa.Table]:
    return deal(pieces(stretches, schema), cuts, schema)
