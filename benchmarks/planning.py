"""What planning costs beside the run, from Parquet on a local cluster.

    python -m benchmarks.planning [--rows 16000000] [-p 64] [--workers 2] [--repeats 5]

Exits with 1 if planning takes longer than the run, or if "sample" reads more than twice as many
rows at ten times the input.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import mpcflow as mf
from benchmarks.timing import medians

FILE_ROWS = 1_000_000


def write(folder, rows):
    """Facts with a uniform and a Zipf key, and a dimension a quarter as long."""
    rng, keys = np.random.default_rng(0), rows // 4
    for name, total in (("facts", rows), ("dimension", keys)):
        (folder / name).mkdir(parents=True)
        ids = rng.permutation(keys)
        for start in range(0, total, FILE_ROWS):
            n = min(FILE_ROWS, total - start)
            if name == "facts":
                zipf = rng.zipf(1.2, n) % keys
                columns = {"k": rng.integers(keys, size=n), "z": zipf, "v": rng.random(n)}
            else:
                columns = {"k": ids[start : start + n], "g": rng.integers(1000, size=n)}
            columns[f"{name}_value"] = rng.integers(1 << 40, size=n)
            pq.write_table(pa.table(columns), folder / name / f"{start:012}.parquet")


def write_events(folder, rows):
    """Rows with a text key and a key of few values, as Parquet and as CSV."""
    rng = np.random.default_rng(1)
    for kind, save in (("parquet", pq.write_table), ("csv", pyarrow.csv.write_csv)):
        (folder / kind).mkdir()
        for start in range(0, rows, FILE_ROWS):
            n = min(FILE_ROWS, rows - start)
            keys = pa.array(rng.integers(rows // 4, size=n))
            users = pc.binary_join_element_wise("user", keys.cast(pa.string()), "-")
            columns = {
                "user": users,
                "k": keys,
                "g": rng.integers(1000, size=n),
                "v": rng.random(n),
            }
            save(pa.table(columns), folder / kind / f"{start:012}.{kind}")


def lower_half(part):
    return part.filter(pc.less(part["v"], 0.5))


def flows(folder):
    facts, dimension = (mf.read_parquet(folder / name) for name in ("facts", "dimension"))
    events = mf.read_parquet(folder / "parquet")
    return {
        "join": facts.join(dimension, "k"),
        "hash join": facts.join(dimension, "k", strategy="hash"),
        "skewed join": facts.join(dimension, left_on="z", right_on="k"),
        "skewed hash": facts.join(dimension, left_on="z", right_on="k", strategy="hash"),
        "join, group": facts.join(dimension, "k").group_by("g").agg(total=("v", "sum")),
        "sort": facts.sort("k"),
        "group": facts.group_by("k").agg(total=("v", "sum")),
        "function": facts.shuffle("k").map_partitions(lower_half).shuffle("z"),
        "filter, join": facts.filter(mf.col("v") < 0.1).join(dimension, "k"),
        "few groups": events.group_by("g").agg(total=("v", "sum")),
        "filter, few": events.filter(mf.col("v") < 0.9).group_by("g").agg(total=("v", "sum")),
        "text key": events.shuffle("user"),
        "CSV": mf.read_csv(folder / "csv").shuffle("k"),
    }


def worst_error(figures):
    """The largest relative error of a data stage's L, or of the output's."""
    stages = [stage for each in figures["rounds"] for stage in each["stages"]]
    return max(
        abs(max(entry["predicted"]["rows"]) / max(entry["measured"]["rows"]) - 1)
        for entry in [*stages, figures["output"]]
        if not entry.get("control")
    )


def report(name, flow, tenth, mode, client, options):
    """Print one line, and tell whether it meets the targets."""
    plan, smaller = (each.plan(options.p, predict=mode, client=client) for each in (flow, tenth))
    planning, running = medians(
        lambda: flow.plan(options.p, predict=mode, client=client),
        lambda: plan.run(client),
        runs=options.repeats,
    )
    read, before = (each.to_dict()["planning"]["rows_read"] for each in (plan, smaller))
    met = planning <= running and (mode == "scan" or read <= 2 * before)
    times = f"{planning:8.3f}{running:8.3f}{planning / running:7.0%}"
    rest = f"{read:13,}{before:13,}{worst_error(plan.run(client).report.to_dict()):7.0%}"
    print(f"{name:13}{mode:7}{times}{rest}  {'' if met else 'MISSED'}", flush=True)
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only these flows")
    parser.add_argument("--rows", type=int, default=16_000_000)
    parser.add_argument("-p", type=int, default=64)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    local = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=options.workers, **local) as cluster,
        Client(cluster) as client,
    ):
        for name, rows in (("all", options.rows), ("tenth", options.rows // 10)):
            write(Path(folder, name), rows)
            write_events(Path(folder, name), rows)
        tenths = flows(Path(folder, "tenth"))
        print(f"{'flow':13}{'mode':7}  plan s   run s  share    rows read   at a tenth  error")
        met = [
            report(name, flow, tenths[name], mode, client, options)
            for name, flow in flows(Path(folder, "all")).items()
            if name in options.names or not options.names
            for mode in ("scan", "sample")
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
