"""How servers are laid onto a cluster: how many there should be, and which share a task."""

from __future__ import annotations

import math
from dataclasses import dataclass

import dask

from mpcflow.base.limits import MAX_SERVERS, MEMORY_SHARE
from mpcflow.physical.reader import run_starts

_SERVER_BYTES = 16e6  # a server's hash table then stays in the processor's cache
_GROUP_BYTES = 256e6
# A task holds its rows several times over: read, scattered, packed, and in Dask's buffers.
_COPIES = 24
# Past this many groups, a task for each pair of them would swamp the scheduler.
_MOST_PAIRED = 16


@dataclass(frozen=True)
class Resources:
    """What an executor has. `memory` is that of its smallest worker, in bytes.

    If no worker is `limited`, that is only a guess. Threads are one worker, `in_process`.
    """

    workers: int
    threads: int
    memory: float
    limited: bool = True
    in_process: bool = False

    @property
    def threads_each(self) -> int:
        return math.ceil(self.threads / self.workers)

    @property
    def fatal_bytes(self) -> float:
        """The level at which Dask ends a worker, or the system a process."""
        share = not self.in_process and dask.config.get("distributed.worker.memory.terminate", 0.95)
        return self.memory * (share or 1) if self.limited else math.inf

    @property
    def most_bytes(self) -> float:
        """The most that a broadcast, or one task's part of a result, may take."""
        return self.memory * MEMORY_SHARE

    @property
    def group_bytes(self) -> float:
        return min(_GROUP_BYTES, self.memory * self.workers / self.threads / _COPIES)

    def servers_for(self, size: float) -> int:
        """A `p` for `size` bytes: small parts, and the same number for each thread."""
        parts = size / min(_SERVER_BYTES, self.group_bytes)
        return min(MAX_SERVERS, _in_waves(parts, self.threads))


@dataclass(frozen=True)
class Layout:
    """`bounds[g]` is the first server of group g, whose servers share each task.

    If the data `spills`, it is too large to keep in memory between rounds.
    """

    bounds: tuple[int, ...]
    spills: bool

    @classmethod
    def of(cls, p: int, size: float, resources: Resources) -> Layout:
        """The groups for `p` servers that exchange about `size` bytes in a round."""
        groups = min(p, _in_waves(size / resources.group_bytes, resources.threads))
        spills = size > resources.memory * resources.workers / 8
        return cls(tuple(run_starts(p, groups).tolist()), spills)

    @property
    def groups(self) -> range:
        return range(len(self.bounds) - 1)

    @property
    def many(self) -> bool:
        return len(self.groups) > _MOST_PAIRED

    @property
    def pinned(self) -> bool:
        """Whether to say where tasks should run.

        With few tasks, Dask often gives one worker three of four while the other waits. With
        many, it must be free to hold tasks back until there is memory for them.
        """
        return not (self.many or self.spills)

    def servers(self, group: int) -> range:
        return range(self.bounds[group], self.bounds[group + 1])


def _in_waves(tasks: float, threads: int) -> int:
    return max(1, math.ceil(tasks / threads)) * threads
