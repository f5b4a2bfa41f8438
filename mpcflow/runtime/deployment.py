"""Where graphs run, and the rows that they leave there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mpcflow.runtime.executors.executor import Executor
from mpcflow.runtime.layout import Layout
from mpcflow.runtime.tuning import is_large


@dataclass(frozen=True)
class Deployment:
    """Where and how graphs run: the same for every segment of a run."""

    executor: Executor
    p: int
    seed: int
    layout: Layout
    large: bool  # by the prediction; a session may find out more
    may_grow: bool = False  # users' functions give rows that nobody has predicted

    @classmethod
    def of(
        cls, executor: Executor, p: int, seed: int, size: float, *, rows: float = 0
    ) -> Deployment:
        """For servers that together deal with about `size` bytes, and `rows` rows, at once."""
        layout = Layout.of(p, size, executor.resources)
        return cls(executor, p, seed, layout, is_large(rows=rows, size=size))


@dataclass(frozen=True)
class Held:
    """Rows on the cluster: for each group, a task's result and the stamp that it had."""

    name: str
    outputs: Sequence[Any]
    stamps: Sequence[int]
