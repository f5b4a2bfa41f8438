"""Flows that are built at plan time."""

from __future__ import annotations

from collections.abc import Callable

from mpcflow.api.flow import Flow
from mpcflow.base.errors import MpcflowError
from mpcflow.logical.deferred import Defer


def defer(build: Callable[[int], Flow]) -> Flow:
    """A flow whose shape depends on `p`: `build(p)` is called at plan time and returns it."""
    if not callable(build):
        raise MpcflowError(f"defer: expected a function of p that returns a flow, not {build!r}.")
    return Flow(Defer(build=build))
