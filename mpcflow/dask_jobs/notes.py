"""The sentences under a job's figures."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mpcflow.base.overload import is_overload
from mpcflow.dask_jobs.prediction import Prediction, Work
from mpcflow.predict.forecast import Load
from mpcflow.report.sentences import marked
from mpcflow.report.wording import count, counted, key_text, safe, size


def job_notes(prediction: Prediction, mode: str) -> Iterator[str]:
    """What the loads mean, for a job that was to be predicted in `mode`."""
    if not prediction.job.stages:
        yield "This job has no shuffle."
    if prediction.mode != mode:
        yield (
            "A worker has no room to count the keys of a whole partition, so the figures are from "
            "samples. Read the input in more partitions."
        )
    for work in prediction.work:
        yield from _null_keys(work)
        yield from _results(work, prediction.output)
        yield from _heavy_key(work)


def null_pairs(work: Work) -> tuple[int, int] | None:
    """The rows of each side of a merge with a null in one key column, if both have any."""
    if not work.sides:
        return None
    left, right = work.sides
    return next((pair for pair in zip(left.nulls, right.nulls, strict=True) if all(pair)), None)


def _null_keys(work: Work) -> Iterator[str]:
    if nulls := null_pairs(work):
        left, right = nulls
        pairs = f", which make {counted(left * right, 'pair')}"
        yield (
            f'pandas joins null keys to each other, unlike SQL. "{work.operator.name}" has '
            f"{counted(left, 'row')} with a null key on the left and {count(right)} on the right"
            f"{pairs if len(work.operator.keys) == 1 else ''}."
        )


def _results(work: Work, output: Load) -> Iterator[str]:
    """The table shows the output. What a merge gives on the way there may be far more."""
    gives = work.gives
    if gives is None or gives.rows is None or gives.bytes is None:
        return
    if output.rows is not None and np.array_equal(gives.rows, output.rows):
        return
    rows, most = (marked(n, gives.basis) for n in (gives.rows.sum(), gives.rows.max()))
    text = f'"{work.operator.name}" gives {rows} rows'
    if len(gives.rows) > 1:
        text += f", and its largest partition has {most}"
    yield f"{text} (~{size(gives.bytes.max())})."


def _heavy_key(work: Work) -> Iterator[str]:
    for stage, load in zip(work.operator.stages, work.receives, strict=True):
        if load.rows is None:
            continue
        if load.distinct_keys and load.distinct_keys < len(load.rows):
            yield (
                f'Stage "{stage.name}" has {counted(load.distinct_keys, "distinct key")}, so at '
                f"most {load.distinct_keys} of its {count(len(load.rows))} partitions get rows."
            )
        top = max(load.heavy_keys, key=lambda key: key.rows, default=None)
        # Behind a combiner a key has a row from each partition.
        if top and top.rows > len(load.rows) and is_overload(top.rows, load.rows.mean()):
            yield safe(
                f'In stage "{stage.name}", the {marked(top.rows, load.basis)} rows of '
                f"{key_text(load.key_columns, top.key)} go to one partition, whatever npartitions."
            )
