"""Where graphs run, and the rows that they leave there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mpcflow.runtime.executors.executor import Executor
from mpcflow.runtime.layout import Layout


@dataclass(frozen=True)
class Deployment:
    """Where and how graphs run: the same for every segment of a run."""

    executor: Executor
    p: int
    seed: int
    layout: Layout

    @classmethod
    def of(cls, executor: Executor, p: int, seed: int, size: float) -> Deployment:
        """The deployment for servers that deal with about `size` bytes at once."""
        return cls(executor, p, seed, Layout.of(p, size, executor.resources))


@dataclass(frozen=True)
class Held:
    """Rows on the cluster: for each group, a task's result and the stamp that it had."""

    name: str
    outputs: Sequence[Any]
    stamps: Sequence[int]
