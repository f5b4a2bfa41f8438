"""Loading a flow from a user's Python file, so that its functions can reach the workers."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

import cloudpickle

from mpcflow.api.dask_jobs import is_dask_frame
from mpcflow.api.flow import Flow
from mpcflow.base.errors import MpcflowError
from mpcflow.cli.parameters import Params, bind

# Not "__main__": a file's `if __name__ == "__main__":` block is for running it directly.
_MODULE = "__flow__"


def load_job(spec: str, params: Params) -> Any:
    """What "FILE.py" calls `flow`, or "FILE.py:name" calls `name`; or what that returns.

    It is a flow or a Dask DataFrame.
    """
    path, flow = _load(spec, "flow")
    if callable(flow):
        with _running(path):
            flow = bind(flow, spec, params)()
    elif params:
        raise MpcflowError(f"--param needs a function that returns the flow, and {spec} is none.")
    if not _is_job(flow):
        raise MpcflowError(
            f"{spec}: expected a Flow, not {type(flow).__name__}. "
            "Name or return the flow itself, before plan(), run(), collect() or a write."
        )
    return flow


def _is_job(value: object) -> bool:
    return isinstance(value, Flow) or is_dask_frame(value)


def load_maker(spec: str, params: Params) -> Callable[[int], Flow]:
    """The function of `t` that "FILE.py" calls `make_flow`, or "FILE.py:name" calls `name`."""
    path, make_flow = _load(spec, "make_flow")
    if not callable(make_flow):
        raise MpcflowError(
            f"{spec}: -t needs a function that builds the flow on t times the input."
        )

    def make(t: int) -> Flow:
        with _running(path):
            return bind(make_flow, spec, params, t)()

    return make


def users_traceback(error: BaseException) -> str:
    """The lines of the user's file that led to `error`, and the traceback of what it raised."""
    path = getattr(sys.modules.get(_MODULE), "__file__", None)
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename == path]
    lines = "".join(f"\n  at {each.filename}:{each.lineno}: {each.line}" for each in frames)
    if error.__cause__ is None or "Traceback" in str(error):
        return lines
    own = _from_first_frame_in(path, error.__cause__)
    return f"{lines}\n\n{_formatted(error.__cause__, own)}" if own else lines


def _from_first_frame_in(path: str | None, error: BaseException) -> TracebackType | None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != path:
        frames = frames.tb_next
    return frames


def _formatted(error: BaseException, frames: TracebackType | None) -> str:
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _load(spec: str, default: str) -> tuple[Path, Any]:
    file, colon, name = spec.rpartition(":")
    if not (colon and name.isidentifier()):
        file, name = spec, default
    found = vars(_execute(Path(file)))
    if name not in found:
        flows = [key for key, value in found.items() if _is_job(value)]
        hint = (
            f" Its flows are {', '.join(flows)}: name one, as {file}:{flows[-1]}." if flows else ""
        )
        raise MpcflowError(f"{file} defines no `{name}` at its top level.{hint}")
    return Path(file), found[name]


def _execute(path: Path) -> ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise MpcflowError(f"cannot read {path}: {error.strerror}.") from None
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(path.absolute())
    sys.path.insert(0, str(path.resolve().parent))
    with _running(path):
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    cloudpickle.register_pickle_by_value(module)
    return module


@contextmanager
def _running(path: Path) -> Iterator[None]:
    """While the file's code runs: the neighbours that it imports will travel with the flow."""
    folder, file, loaded = path.resolve().parent, str(path.absolute()), set(sys.modules)
    try:
        yield
    except (MpcflowError, BrokenPipeError):
        raise
    except Exception as error:
        shown = _formatted(error, _from_first_frame_in(file, error))
        raise MpcflowError(f"{path} failed.\n\n{shown}") from None
    for name in set(sys.modules) - loaded:
        if _lies_in(folder, name):
            cloudpickle.register_pickle_by_value(sys.modules[name])


def _lies_in(folder: Path, name: str) -> bool:
    """Whether the module was found through `folder`, and not in an environment below it."""
    file = getattr(sys.modules[name], "__file__", None)
    stem = folder.joinpath(*name.split("."))
    return file in (f"{stem}.py", str(stem / "__init__.py"))
