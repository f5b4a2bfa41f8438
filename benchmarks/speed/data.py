"""The speed benchmark's inputs, as Parquet files. They are made once, from a fixed seed."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

FILES, LEAST_FILE_ROWS = 8, 150_000
FACTS, KEYS, EDGES, VERTICES = 16_000_000, 4_000_000, 1_500_000, 100_000
SERIES = 100_000


def zipf(rng: np.random.Generator, exponent: float, values: int, rows: int) -> np.ndarray:
    """`rows` draws from `values` numbers. The frequent ones are scattered among the rest."""
    weights = np.cumsum(np.arange(1, values + 1, dtype=float) ** -exponent)
    return rng.permutation(values)[np.searchsorted(weights, rng.random(rows) * weights[-1])]


def text(prefix: str, numbers: np.ndarray, digits: int) -> pa.Array:
    padded = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), digits, "0")
    return pc.binary_join_element_wise(prefix, padded, "")


def _tables(scale: float) -> dict[str, Callable[[np.random.Generator], pa.Table]]:
    facts, keys = int(FACTS * scale), int(KEYS * scale)

    def narrow(rng: np.random.Generator, key: np.ndarray, value: str) -> pa.Table:
        return pa.table({"k": key, value: rng.integers(1000, size=len(key))})

    def wide(rng: np.random.Generator, key: np.ndarray, value: str) -> pa.Table:
        rows = len(key)
        return pa.table(
            {
                "k": text("user-", key, 9),
                value: rng.integers(1000, size=rows),
                f"{value}_id": rng.integers(1 << 32, size=rows),
                f"{value}_price": rng.integers(100_000, size=rows) / 4,
                f"{value}_note": text("delivered to ", rng.integers(10**11, size=rows), 11),
            }
        )

    def timed(rng: np.random.Generator, rows: int, value: str, heavy: float) -> pa.Table:
        """No two rows have one time, and the share `heavy` of them have key 0."""
        key = rng.integers(int(SERIES * scale), size=rows) * (rng.random(rows) >= heavy)
        times = pa.array(rng.permutation(rows) * (facts // rows))
        return narrow(rng, key, value).append_column("t", times)

    def edges(rng: np.random.Generator) -> pa.Table:
        count, vertices = int(EDGES * scale), int(VERTICES * scale)
        ends = np.sort(zipf(rng, 0.6, vertices, 4 * count).reshape(-1, 2))
        codes = np.unique((ends[:, 0] * vertices + ends[:, 1])[ends[:, 0] < ends[:, 1]])
        codes = rng.permutation(codes)[:count]
        return pa.table({"src": codes // vertices, "dst": codes % vertices})

    return {
        "facts": lambda rng: narrow(rng, rng.integers(keys, size=facts), "a"),
        "zipf_facts": lambda rng: narrow(rng, zipf(rng, 1.2, keys, facts), "a"),
        "keys": lambda rng: narrow(rng, rng.permutation(keys), "b"),
        "wide_facts": lambda rng: wide(rng, rng.integers(keys, size=facts), "a"),
        "wide_keys": lambda rng: wide(rng, rng.permutation(keys), "b"),
        "edges": edges,
        "events": lambda rng: timed(rng, facts, "a", 0),
        "prices": lambda rng: timed(rng, keys, "b", 0),
        "skewed_events": lambda rng: timed(rng, facts, "a", 0.9),
        "skewed_prices": lambda rng: timed(rng, keys, "b", 0.9),
    }


def data_folder(scale: float = 1.0) -> Path:
    return Path(tempfile.gettempdir()) / f"mpcflow-benchmark-{scale:g}"


def prepare(folder: Path, scale: float, names: tuple[str, ...]) -> None:
    """Make each of the tables `names` that `folder` lacks."""
    for name in names:
        if (folder / name).exists():
            continue
        staged = folder / f"{name}.partial"
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir(parents=True)
        table = _tables(scale)[name](np.random.default_rng(list(name.encode())))
        step = max(LEAST_FILE_ROWS, -(-table.num_rows // FILES))
        for part, start in enumerate(range(0, table.num_rows, step)):
            pq.write_table(table.slice(start, step), staged / f"part-{part}.parquet")
        staged.rename(folder / name)
