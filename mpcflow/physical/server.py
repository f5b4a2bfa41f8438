"""What a function or a router knows about the server that it runs on."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class Server:
    """One of the `count` servers, numbered `index` from 0."""

    index: int
    count: int
    _seed: int = field(default=0, repr=False)
    _step: int = field(default=0, repr=False)
    _shared: dict[Hashable, Any] = field(default_factory=dict, repr=False, compare=False)
    _turns: tuple[int, ...] = field(default=(), repr=False)  # of each loop, the outermost first

    @property
    def turn(self) -> int:
        """The turn of the innermost loop around this step, from 0. Outside a loop it is 0."""
        return self._turns[-1] if self._turns else 0

    @cached_property
    def rng(self) -> np.random.Generator:
        """Random numbers that depend only on the plan's seed, this step, turn and server."""
        # A plan predicts the first turn as if there were no loop, so that turn adds no key.
        key = self._turns if any(self._turns) else ()
        entropy = [self._seed, self._step, self.index]
        return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=key))


def has_drawn(server: Server) -> bool:
    """Whether the code that was given `server` has asked for its random numbers."""
    return "rng" in vars(server)


def seed_of(server: Server) -> int:
    """The plan's seed: the same for every step and server."""
    return server._seed


def once(server: Server, source: object, compute: Callable[[], T], label: str = "") -> T:
    """`compute()`, reused by this step's next server in the task if `source` is the same object.

    The servers of a task see one and the same table for a broadcast, so what is derived from it
    (an index, say) need be built only once.
    """
    key = (server._step, label)
    kept = server._shared.get(key)
    if kept is None or kept[0] is not source:
        kept = server._shared[key] = (source, compute())
    return kept[1]
