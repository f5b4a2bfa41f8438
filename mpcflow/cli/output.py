"""Where a command's results go: text or JSON to stdout, and a page to a file."""

from __future__ import annotations

import codecs
import io
import json
import os
import sys
from pathlib import Path
from typing import TextIO

from mpcflow.base.errors import MpcflowError
from mpcflow.report.html.page import plan_html, scaling_html
from mpcflow.report.reading import Figures
from mpcflow.report.saved import is_scaling
from mpcflow.report.text import plan_text, scaling_text

_IN_ASCII = {
    **dict(zip("▁▂▃▄▅▆▇█·×–…●○±", "_,-=+*%#.x-~*o~", strict=True)),
    "≤": "<=",
    "≥": ">=",
    "√": "sqrt",
    "δ": "delta",
    "τ": "tau",
    "ρ": "rho",
    "ψ": "psi",
}


class Output:
    """Shows figures in the formats that the options ask for."""

    def __init__(self, stream: TextIO, as_json: bool, page: Path | None) -> None:
        if page is not None and (page.is_dir() or not page.parent.is_dir()):
            raise MpcflowError(f"--html {page}: expected a file's name, in a folder that exists.")
        self.as_json = as_json
        self._stream = stream
        self._page = page

    def say(self, text: str) -> None:
        """Text for a reader. With --json there is none."""
        if not self.as_json:
            print(text, file=self._stream, flush=True)

    def show(self, figures: Figures) -> None:
        """A plan, a report or a scaling curve."""
        text, html = (scaling_text, scaling_html) if is_scaling(figures) else (plan_text, plan_html)
        try:
            shown = json.dumps(figures) if self.as_json else text(figures)
            print(shown, file=self._stream, flush=True)
        finally:  # a closed pipe should not cost the page
            if self._page is not None:
                _write_whole(self._page, html(figures))


def _write_whole(path: Path, text: str) -> None:
    """Write all of `text`, or leave the file as it was."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            path.write_text(text, encoding="utf-8")
            return
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise MpcflowError(f"cannot write {path}: {error.strerror}.") from None


def allow_any_encoding() -> None:
    """Let a terminal that lacks some characters show stand-ins for them."""
    codecs.register_error("mpcflow", _stand_ins)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="mpcflow")


def _stand_ins(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    missing = error.object[error.start : error.end]
    return "".join(_IN_ASCII.get(char, ascii(char)[1:-1]) for char in missing), error.end
