"""What a plan says of memory: the peak beside the limit, and the workers that would do."""

from __future__ import annotations

import math
from collections.abc import Iterator

from mpcflow.physical.nodes import Shuffle, upstream
from mpcflow.planning.figures import Json
from mpcflow.planning.memory.inboxes import fatal_inbox, fatal_inbox_text
from mpcflow.planning.memory.model import Model, Need
from mpcflow.planning.memory.volumes import heaviest, is_known
from mpcflow.report.wording import safe, size
from mpcflow.runtime.layout import Resources

_SIZES = [2**n * 1e9 for n in range(13)]  # of workers to suggest


def memory_figures(model: Model, resources: Resources, *, written: bool = False) -> Json:
    """The `memory` of a plan's JSON, or of the report of a run that was `written` or not."""
    peak, in_files = model.peak(resources, written=written), model.peak(resources, written=True)
    why = doubt(model)
    return {
        "per_worker": round(peak.resident(resources)),
        "limit": round(resources.memory) if resources.limited else None,
        "basis": "unknown" if why else "estimate",
        "why": why,
        **_place(model, peak.hardest if peak.spills(resources) else peak.fullest),
        "unspillable": round(peak.least(resources)),
        "if_written": round(in_files.resident(resources)),
        "in_process": resources.in_process,
        "would_do": list(suggestions(model, resources, written)),
        "warning": warning(model, resources, written=written),
    }


def warning(model: Model, resources: Resources, *, written: bool = False) -> str | None:
    """A sentence, if the run may not fit."""
    if inbox := fatal_inbox(model.draft, resources):
        return "A run would be refused. In " + " ".join(fatal_inbox_text(inbox, resources))
    peak = model.peak(resources, written=written)
    if (least := peak.least(resources)) <= resources.fatal_bytes:
        return None
    stage = _place(model, peak.fullest if resources.in_process else peak.hardest)["stage"]
    who = "the process" if resources.in_process else "a worker"
    return (
        f"This may not fit in memory: {who} needs about {size(least)} that cannot be spilled"
        + ("" if stage is None else f' at stage "{safe(stage)}"')
        + f", and has {size(resources.memory)}."
    )


def workers_needed(model: Model, memory: float, threads: int, written: bool = False) -> int | None:
    """A small number of workers that hold the run with nothing spilled, or None if none does."""

    def is_enough(workers: int) -> bool:
        resources = Resources(workers, workers * threads, memory)
        return model.peak(resources, written=written).fullest.total <= resources.fatal_bytes

    if is_enough(1):
        return 1
    too_few, enough = 1, model.draft.p  # more workers than servers would stand idle
    if not is_enough(enough):
        return None
    while enough > too_few + 1:
        middle = max(too_few + 1, math.isqrt(too_few * enough))
        too_few, enough = (too_few, middle) if is_enough(middle) else (middle, enough)
    return enough


def suggestions(model: Model, resources: Resources, written: bool) -> Iterator[Json]:
    """Workers of the present size; and if none of those would do, of the least size that does."""
    threads, sizes = 1, _SIZES
    if resources.limited and not resources.in_process:
        threads = resources.threads_each
        workers = workers_needed(model, resources.memory, threads, written)
        yield {"workers": workers, "limit": round(resources.memory), "threads": threads}
        sizes = [] if workers else [each for each in _SIZES if each > resources.memory]
    for memory in sizes:
        if workers := workers_needed(model, memory, threads, written):
            yield {"workers": workers, "limit": round(memory), "threads": threads}
            return


def _place(model: Model, need: Need) -> Json:
    """The largest stage that the step receives; else the next stage, or else the last."""
    step = need.step
    before = [n for n in upstream(step.results) if isinstance(n, Shuffle) and not n.control]
    received = [stage for stage in before if stage in step.inputs]
    if received:
        name: str | None = max(received, key=lambda stage: model.volumes[stage].bytes.max()).name
    else:
        name = step.toward or (before[-1].name if before else None)
    if (found := heaviest(model.draft.forecast).get(name or "")) is None:
        return {"stage": name, "round": None, "turn": None}
    return {"stage": name, "round": found.when.index, "turn": found.when.turn}


def doubt(model: Model) -> str:
    """What the figure takes on trust, if anything."""
    forecast = model.draft.forecast
    if forecast.at_least:
        return "a loop's later turns are not predicted, and are taken not to grow"
    control = {stage.name for stage in model.draft.program.outline.stages if stage.control}
    for name, found in heaviest(forecast).items():
        if name not in control and not is_known(found.load):
            return f'stage "{name}" is not predicted, and is taken to be even and not to grow'
    if not is_known(forecast.output):
        return "the result is not predicted, and is taken not to grow"
    return ""
