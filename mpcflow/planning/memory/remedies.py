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
from mpcflow.planning.draft import Draft
from mpcflow.planning.memory.inboxes import fatal_inbox, fatal_inbox_text
from mpcflow.planning.memory.model import Model
from mpcflow.planning.memory.sizing import suggestions
from mpcflow.planning.memory.volumes import heaviest, is_known
from mpcflow.planning.overloads import Overload, heaviest_server, key_lines, place, spare_functions
from mpcflow.planning.planner import Planner
from mpcflow.predict.forecast import Load
from mpcflow.report.wording import counted, size
from mpcflow.runtime.task.failures import WorkersDied

_WORTH_SAYING = 0.8  # of the present need


def remedies(planner: Planner, draft: Draft, *, written: bool = False) -> Iterator[str]:
    """Other strategies and a larger `p` that fit the planner's workers; else larger workers."""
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

    step = peak.hardest.step
    stages = {node.step for node in (*step.inputs, step.goal) if isinstance(node, Shuffle)}
    changes = {
        f'strategy="{other}" for the {each.name}': need(draft.p, draft.repicked(each, other))
        for each in draft.stateful.record.operators
        if stages.intersection(each.stages)
        for other in each.others
    }
    p = min(MAX_SERVERS, draft.p * 2 ** math.ceil(math.log2(max(2, 4 * now / level))))
    changes[f"p={p}"] = need(p, None)
    changes["the result written to files"] = model.peak(resources, written=True).least(resources)
    better = {text: n for text, n in changes.items() if n <= level < now or n < _WORTH_SAYING * now}
    fitting = [text for text, least in better.items() if least <= level]
    for text in fitting or sorted(better, key=better.__getitem__)[:1]:
        yield f"With {text}, {who} would need about {size(better[text])}."
    if not fitting and now > level:
        for each in suggestions(model, resources, written):
            if each["workers"]:
                yield f"{counted(each['workers'], 'worker')} of {size(each['limit'])} would do."


def refusal_ahead(planner: Planner, model: Model, *, written: bool) -> str | None:
    """The message for a run that is predicted to have an inbox that would end a worker.

    A plan made only to be run has no forecast. If it is large, samples tell sooner than the run.
    """
    draft, resources = model.draft, planner.executor.resources
    if model.bytes > resources.fatal_bytes and _is_routed_blindly(draft):
        spare_functions(planner, draft)
        draft = planner.draft(draft.p, "sample", draft.program.record.picks)
    inbox = fatal_inbox(draft, resources)
    return inbox and inbox_refusal(planner, draft, inbox, written=written)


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
    if loads := _known_loads(draft, inbox):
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
    """A draft that knows the inbox, if the run's does not and samples can; and the remedies."""
    spare_functions(planner, draft, inbox)
    with suppress(MpcflowError):  # the workers may not be back yet
        if not _known_loads(draft, inbox):
            draft = planner.draft(draft.p, "sample", draft.program.record.picks)
        if _known_loads(draft, inbox) is not None:
            return draft, list(remedies(planner, draft, written=written))
    return draft, []


def _known_loads(draft: Draft, inbox: Overload) -> dict[str, Load] | None:
    """The loads of the inbox's stages at their heaviest, unless one is not known."""
    found = heaviest(draft.forecast)
    loads = {name: found[name].load if name in found else Load() for name in inbox.stages}
    return loads if all(is_known(x) and x.bytes is not None for x in loads.values()) else None
