"""The one thing that is sure not to fit: an inbox that alone would end a worker."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Shuffle
from mpcflow.planning.draft import Draft
from mpcflow.planning.memory.model import PROCESS_BYTES, steps_of
from mpcflow.planning.memory.volumes import is_known
from mpcflow.planning.overloads import Overload, heaviest_server, key_lines, place
from mpcflow.predict.forecast import Load
from mpcflow.report.wording import size
from mpcflow.runtime.layout import Resources
from mpcflow.runtime.task.failures import When


def fatal_inbox(draft: Draft, resources: Resources) -> Overload | None:
    """The first inbox that is predicted to be past the level at which a worker is ended.

    An estimate counts if even its low end leaves no room for the process.
    """
    level = resources.fatal_bytes
    for index, each in enumerate(draft.forecast.rounds, 1):
        loads = {name: x for name, x in each.stages.items() if is_known(x) and x.bytes is not None}
        if sum(load.bytes.max() for load in loads.values() if load.bytes is not None) <= level:
            continue
        for together in _read_together(draft, loads):
            inbox = heaviest_server(together, "bytes", When(index, each.turn))
            low_end = min(map(_low_end, together.values()))
            if inbox.amount > level and low_end * inbox.amount + PROCESS_BYTES > level:
                return inbox
    return None


def _read_together(draft: Draft, loads: Mapping[str, Load]) -> Iterator[dict[str, Load]]:
    """The loads that one task has at once. A broadcast has a quota of its own."""
    for segment in draft.program.segments:
        for step in steps_of(segment, draft.p, spills=False):
            stages = [node for node in step.inputs if isinstance(node, Shuffle)]
            names = [s.name for s in stages if s.name in loads and not traits_of(s, draft.p).to_all]
            if names:
                yield {name: loads[name] for name in names}


def _low_end(load: Load) -> float:
    if load.basis == "exact" or load.rows is None:
        return 1.0
    return (load.low or 0) / max(1, load.rows.max())


def fatal_inbox_text(inbox: Overload, resources: Resources) -> list[str]:
    """Where the inbox is, and the keys that fill it."""
    limit = size(resources.memory)
    end = f"Dask ends a worker of {limit} at {size(resources.fatal_bytes)}"
    return [
        f"{place(inbox)}: server {inbox.server} would receive "
        f"{'' if inbox.exact else 'about '}{size(inbox.amount)}, and "
        f"{f'this process may have {limit}' if resources.in_process else end}.",
        *key_lines(inbox),
    ]
