"""What would take less memory, and the errors that say so. Each remedy has been predicted."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from mpcflow.base.errors import MpcflowError
from mpcflow.base.limits import MAX_SERVERS
from mpcflow.compiler.record import Picks
from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Shuffle
from mpcflow.planning.advice import second_look
from mpcflow.planning.draft import Draft
from mpcflow.planning.memory.inboxes import fatal_inbox, fatal_inbox_text
from mpcflow.planning.memory.model import Model
from mpcflow.planning.memory.sizing import suggestions
from mpcflow.planning.memory.volumes import heaviest, is_known
from mpcflow.planning.overloads import Overload, heaviest_server, key_lines, place, spare_functions
from mpcflow.planning.planner import Planner
from mpcflow.predict.forecast import Load
from mpcflow.report.wording import counted, size
from mpcflow.runtime.layout import Resources
from mpcflow.runtime.task.failures import WorkersDied

_WORTH_SAYING = 0.8  # of the present need
_LARGE_P = 512  # predicting for more servers is slow


def remedies(planner: Planner, draft: Draft, *, written: bool = False) -> Iterator[str]:
    """The changes that make the draft fit the planner's workers; else the one that helps most."""
    resources, model = planner.executor.resources, Model(draft)
    peak = model.peak(resources, written=written)
    now, level = peak.least(resources), resources.fatal_bytes
    who = "the process" if resources.in_process else "a worker"

    def need(p: int, picks: Picks | None) -> float:
        planner.forget()
        try:
            other = planner.draft(p, "sample", picks)
        except MpcflowError:  # an alternative that fails must not hide the rest
            return math.inf
        return Model(other).peak(resources, written=written).least(resources)

    step, changes = peak.hardest.step, {}
    stages = [node for node in (*step.inputs, step.goal) if isinstance(node, Shuffle)]
    if now - peak.hardest.unspillable < level:  # else threads cannot hold the rows, however spread
        for each in draft.stateful.record.operators:
            for other in each.others if any(s.step in each.stages for s in stages) else ():
                picks = draft.repicked(each, other)
                changes[f'strategy="{other}" for the {each.name}'] = need(draft.p, picks)
        p = draft.p * 2 ** math.ceil(math.log2(max(2, 4 * now / level)))
        p = min(p, max(_LARGE_P, 4 * draft.p), MAX_SERVERS)
        if not any(_is_one_key(draft, stage) for stage in stages if stage in step.inputs):
            changes[f"p={p}"] = need(p, None)
    changes["the result written to files"] = model.peak(resources, written=True).least(resources)
    better = {text: n for text, n in changes.items() if n <= level < now or n < _WORTH_SAYING * now}
    fitting = [text for text, least in better.items() if least <= level]
    for text in fitting or sorted(better, key=better.__getitem__)[:1]:
        yield f"With {text}, {who} would need about {size(better[text])}."


def _larger_workers(model: Model, resources: Resources, written: bool) -> list[str]:
    """Workers that would do, if these do not."""
    if model.peak(resources, written=written).least(resources) <= resources.fatal_bytes:
        return []
    return [
        f"As it is, {counted(each['workers'], 'worker')} of {size(each['limit'])} would do."
        for each in suggestions(model, resources, written)
        if each["workers"]
    ]


def _is_one_key(draft: Draft, stage: Shuffle) -> bool:
    """Whether one key makes most of the stage's heaviest inbox, which no `p` then shrinks."""
    found = heaviest(draft.forecast).get(stage.name)
    if found is None or found.load.rows is None:
        return False
    placed = (key.rows for key in found.load.heavy_keys if key.server is not None)
    return bool(2 * max(placed, default=0) > found.load.rows.max())


def refusal_ahead(planner: Planner, model: Model, *, written: bool) -> str | None:
    """The message for a run that is predicted to have an inbox that would end a worker.

    A plan made only to be run has no forecast. If it is large, samples tell sooner than the run.
    """
    draft, resources = model.draft, planner.executor.resources
    if model.bytes > resources.fatal_bytes and _is_routed_blindly(draft):
        spare_functions(planner, draft)
        draft = planner.draft(draft.p, "sample", draft.program.record.picks)
    inbox = fatal_inbox(draft, resources)
    return None if inbox is None else inbox_refusal(planner, draft, inbox, written=written)


def _is_routed_blindly(draft: Draft) -> bool:
    """Whether a stage that the user chose has no forecast, and none has a router of the user's."""
    stages, operators = draft.program.outline.stages, draft.stateful.record.operators
    chosen = {step for each in operators if not each.forced for step in each.stages}
    unknown = (s for s in stages if not is_known(draft.forecast.stages[s.name]))
    blind = any(stage.step not in chosen and not stage.control for stage in unknown)
    return blind and all(traits_of(stage, draft.p).builtin for stage in stages)


def inbox_refusal(planner: Planner, draft: Draft, inbox: Overload, *, written: bool) -> str:
    """The message for an inbox that would end a worker: where, by which keys, and what fits."""
    draft, advice = _second_look(planner, draft, inbox, written)
    if not inbox.keys and (loads := _known_loads(draft, inbox)):
        inbox = replace(inbox, keys=heaviest_server(loads, "bytes", inbox.when).keys)
    lines = fatal_inbox_text(inbox, planner.executor.resources)
    return "\n  ".join([*lines, *(advice or ["Spread the rows, or use workers with more memory."])])


def death_notice(
    planner: Planner, draft: Draft, died: WorkersDied, advice: Sequence[str], *, written: bool
) -> str:
    """The message for workers that keep dying: in which stage, its keys, and the plan's advice."""
    where = Overload(died.stages, 0, 0, False, (), died.when)
    inbox = where if died.receives else replace(where, stages=())
    draft, more = _second_look(planner, draft, inbox, written)
    doing = "receive it" if died.receives else "send it" if died.stages else "compute it"
    lines = [f"{place(where)}: workers keep dying as they {doing}, most often for want of memory."]
    if loads := _known_loads(draft, inbox):
        inbox = heaviest_server(loads, "bytes", died.when)
        lines += [f"Server {inbox.server} gets about {size(inbox.amount)}.", *key_lines(inbox)]
    resources = planner.executor.resources
    if loads is not None and resources.limited:
        least = Model(draft).peak(resources, written=written).least(resources)
        lines.append(
            f"A worker is predicted to need about {size(least)}, and has {size(resources.memory)}."
        )
    lines += [*advice, *more] or [
        "A function may take much memory, or crash its process. "
        "Raise p, or give the workers more memory."
    ]
    return "\n  ".join(dict.fromkeys(lines))


def _second_look(
    planner: Planner, draft: Draft, inbox: Overload, written: bool
) -> tuple[Draft, list[str]]:
    """A draft that knows the inbox, if the run's does not and a new look can; and the remedies."""
    spare_functions(planner, draft, inbox)
    with suppress(MpcflowError):  # the workers may not be back yet
        if not _known_loads(draft, inbox):
            mode = second_look(draft, "scan") if inbox.stages else "sample"
            draft = planner.draft(draft.p, mode, draft.program.record.picks)
        if _known_loads(draft, inbox) is not None:
            larger = _larger_workers(Model(draft), planner.executor.resources, written)
            return draft, [*remedies(planner, draft, written=written), *larger]
    return draft, []


def _known_loads(draft: Draft, inbox: Overload) -> dict[str, Load] | None:
    """The loads of the inbox's stages at their heaviest, unless one is not known."""
    found = heaviest(draft.forecast)
    loads = {name: found[name].load if name in found else Load() for name in inbox.stages}
    return loads if all(is_known(x) and x.bytes is not None for x in loads.values()) else None
