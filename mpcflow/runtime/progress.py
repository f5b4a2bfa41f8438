"""What a user sees during a run: a bar by round, and a line if loops are being compiled."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Hashable, Mapping

import dask

Tick = Callable[[Hashable], None]

_DELAY_SECONDS = 0.3  # a quick run shows no bar
_COMPILING = (
    "mpcflow: compiling loops for a large job, once for each machine. "
    "`mpcflow warm` does this ahead."
)
_said = threading.Lock()  # taken for good by the first to say it


def ignore(key: Hashable) -> None:
    """The tick for work that nobody watches."""


def say_compiling() -> None:
    """Say, once in this process, why tasks are slow to start."""
    if sys.stderr and dask.config.get("mpcflow.progress", True) and _said.acquire(blocking=False):
        from tqdm import tqdm

        tqdm.write(_COMPILING, file=sys.stderr)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def _wanted() -> bool:
    watched = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    return watched and dask.config.get("mpcflow.progress", True)


class Progress:
    """One bar for a whole run, in a terminal or a notebook.

    It starts again for each segment, so for each turn of a loop.
    """

    def __init__(self) -> None:
        self._bar = None
        if _wanted():
            from tqdm import tqdm

            self._bar = tqdm(
                bar_format="{desc} {bar:24} {n}/{total} tasks, {elapsed}",
                total=1,
                leave=False,
                delay=_DELAY_SECONDS,
                file=sys.stdout if _in_notebook() else sys.stderr,
            )

    def follow(self, labels: Mapping[Hashable, str]) -> Tick:
        """Count the keys of `labels` as they finish, under the label of the first that has not."""
        pending, bar = dict(labels), self._bar
        if bar is None:
            return ignore
        bar.total, bar.n = len(pending), 0

        def tick(key: Hashable) -> None:
            if (label := pending.pop(key, None)) is not None:
                bar.set_description_str(next(iter(pending.values()), label), refresh=False)
                bar.update()

        return tick

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
