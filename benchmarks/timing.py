"""Timing jobs side by side, so that a machine's slow spell falls on all of them."""

import statistics
import time
from collections.abc import Callable


def medians(*jobs: Callable[[], object], runs: int = 5) -> list[float]:
    """The median seconds of each job. They take turns, after one run to warm up."""
    seconds: list[list[float]] = [[] for _ in jobs]
    for _ in range(1 + runs):
        for job, taken in zip(jobs, seconds, strict=True):
            started = time.perf_counter()
            job()
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken[1:]) for taken in seconds]
