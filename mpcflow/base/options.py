"""Refusing an option that a call does not have."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from mpcflow.base.errors import MpcflowError


def require_options(given: Iterable[str], call: str, *takers: Callable[..., Any]) -> None:
    """Refuse the names that are no optional parameter of any of `takers`."""
    parameters = [p for taker in takers for p in inspect.signature(taker).parameters.values()]
    valid = list(dict.fromkeys(p.name for p in parameters if p.default is not p.empty))
    for name in given:
        if name not in valid:
            close = difflib.get_close_matches(name, valid, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise MpcflowError(
                f"{call} has no option {name!r}.{hint} Its options are {', '.join(valid)}."
            )
