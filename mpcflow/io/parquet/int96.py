"""INT96 timestamps, which hold both nanoseconds and any year. No Arrow type does.

Arrow reads them as nanoseconds, which wrap around outside 1677 to 2262, or as microseconds, which
drop digits. Neither is an error to it, so mpcflow reads both ways and compares.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.retyping import retype
from mpcflow.io.dealing import quotas
from mpcflow.io.files import File
from mpcflow.io.parquet.footer import Footer, arrow_reader, opened

_PROBED_ROWS, _PROBED_GROUPS = 1 << 23, 256


def exact(
    nanos: pa.ChunkedArray, micros: pa.ChunkedArray, name: str, file: File
) -> pa.ChunkedArray:
    """The reading of a column that has its true values."""
    if retype(micros, nanos.type) is not None:
        return nanos
    if micros.cast(nanos.type, safe=False).equals(nanos):  # they wrap around alike
        return micros
    raise MpcflowError(
        f"column {name!r} in {file} has both nanoseconds and years outside 1677 to 2262. "
        f"To drop the nanoseconds, pass types={{{name!r}: {str(micros.type)!r}}}."
    )


def far_dates(name: str, files: Sequence[tuple[File, Footer]]) -> pa.DataType | None:
    """The column's type in microseconds, if a bounded probe meets a year that needs them."""
    groups = [(*pair, index) for pair in files for index in range(pair[1].metadata.num_row_groups)]
    sizes = [footer.metadata.row_group(index).num_rows for _, footer, index in groups]
    for block, rows in quotas(np.cumsum([0, *sizes]), _PROBED_ROWS, _PROBED_GROUPS, 0).items():
        file, footer, index = groups[block]
        with opened(file) as source:
            reader = arrow_reader(file, source, footer.metadata, "us").reader
            micros = next(reader.iter_batches(rows, [index], footer.leaves[name], False))[0]
        if retype(micros, footer.stored.field(name).type) is None:
            return micros.type
    return None
