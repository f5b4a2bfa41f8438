"""An engine in a process of its own, which waits for its turns and is timed there."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import psutil

_REPLY = "result: "


@dataclass(frozen=True)
class Turn:
    """`peak` is the resident memory of the process and its children."""

    seconds: float
    answer: list[list[Any]]
    peak: int


def serve(job: Callable[[str], Sequence[Sequence[Any]] | None]) -> None:
    """In the engine's process: do the job that each line of input names."""
    for line in sys.stdin:
        started = time.perf_counter()
        answer = job(line.strip())
        seconds = time.perf_counter() - started
        plain = [list(map(_plain, row)) for row in answer or ()]
        print(f"\n{_REPLY}{json.dumps([seconds, plain])}", flush=True)


def _plain(value: Any) -> Any:
    is_number = isinstance(value, Decimal) or hasattr(value, "__float__")
    return float(value) if is_number else value and str(value)


class Contender:
    """`python -m` with these `arguments`, which must call `serve`."""

    def __init__(self, name: str, *arguments: Any) -> None:
        self._name = name
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors}
        self._child = psutil.Popen([sys.executable, "-m", *arguments], text=True, **pipes)

    def take_turn(self, job: str) -> Turn:
        with contextlib.suppress(BrokenPipeError):  # it has ended, and its errors will say why
            print(job, file=self._child.stdin, flush=True)
        peak = 0
        with ThreadPoolExecutor(1) as pool:
            reply = pool.submit(next, (x for x in self._child.stdout if x.startswith(_REPLY)), None)
            while wait([reply], 0.2).not_done:
                with contextlib.suppress(psutil.Error):
                    family = [self._child, *self._child.children(recursive=True)]
                    peak = max(peak, sum(process.memory_info().rss for process in family))
        if (line := reply.result()) is None:
            self._errors.seek(0)
            sys.exit(f"{self._name} failed on {job}:\n{self._errors.read()[-3000:]}")
        return Turn(*json.loads(line.removeprefix(_REPLY)), peak)

    def close(self) -> None:
        self._child.communicate()
        self._errors.close()
