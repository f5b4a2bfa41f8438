"""`mpcflow warm`: compiling ahead, so that a machine's first large job does not wait."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path

import mpcflow
from mpcflow.api.warm import warm as compile_loops
from mpcflow.cli.output import Output
from mpcflow.report.wording import counted, safe


def warm(options: Namespace, output: Output) -> None:
    """compile the loops that large jobs run, so that the first one need not wait"""
    output.say(
        "Compiling the loops that large jobs run; small jobs need none. This may take minutes."
    )
    ready = counted(compile_loops(), "compiled loop")
    output.say(f"{ready} are ready. The cache is {_cache()}")


def _cache() -> str:
    if folder := os.environ.get("NUMBA_CACHE_DIR"):
        return f"in {safe(folder)}, as NUMBA_CACHE_DIR says."
    return (
        f"in the __pycache__ folders under {safe(Path(mpcflow.__file__).parent)},\n"
        "or in your own cache folder if those are read-only. NUMBA_CACHE_DIR chooses another place."
    )
