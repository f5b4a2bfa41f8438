"""What would take less memory, and the errors that say so. Each remedy has been predicted."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from mpcflow.base.errors import MpcflowError
from mpcflow.base.limits import MAX_SERVERS
from mpcflow.compiler.record import Picks
from mpcflow.physical.nodes import Shuffle
from mpcflow.planning.draft import Draft
from mpcflow.planning.memory.inboxes import fatal_inbox_text
from mpcflow.planning.memory.model import Model
from mpcflow.planning.memory.sizing import suggestions
from mpcflow.planning.memory.volumes import heaviest, is_known
from mpcflow.planning.overloads import Overload, heaviest_server, key_lines, place, redraft
from mpcflow.planning.planner import Planner
from mpcflow.report.wording import counted, size
from mpcflow.runtime.task.failures import When, WorkersDied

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


def inbox_refusal(planner: Planner, draft: Draft, inbox: Overload, *, written: bool) -> str:
    """The message for an inbox that would end a worker: where, by which keys, and what fits."""
    inbox, advice = _looked_into(planner, draft, inbox, written)
    lines = fatal_inbox_text(inbox, planner.executor.resources)
    return "\n  ".join([*lines, *(advice or ["Spread the rows, or use workers with more memory."])])


def death_notice(
    planner: Planner, draft: Draft, died: WorkersDied, advice: Sequence[str], *, written: bool
) -> str:
    """The message for workers that keep dying: in which stage, its keys, and the plan's advice."""
    inbox = Overload(died.stages if died.receives else (), 0, 0, False, (), died.when or When(1))
    inbox, more = _looked_into(planner, draft, inbox, written)
    where = place(replace(inbox, stages=died.stages))
    doing = "receive it" if died.receives else "send it" if died.stages else "compute it"
    lines = [f"{where}: workers keep dying as they {doing}, most often for want of memory."]
    if inbox.amount:
        lines += [f"Server {inbox.server} gets about {size(inbox.amount)}.", *key_lines(inbox)]
    resources = planner.executor.resources
    if resources.limited:
        least = Model(draft).peak(resources, written=written).least(resources)
        lines.append(
            f"The plan expected a worker to need {size(least)} of its {size(resources.memory)}."
        )
    lines += [*advice, *more] or [
        "A function may take more memory than that, or crash its process. "
        "Raise p, or give the workers more memory."
    ]
    return "\n  ".join(dict.fromkeys(lines))


def _looked_into(
    planner: Planner, draft: Draft, inbox: Overload, written: bool
) -> tuple[Overload, list[str]]:
    """The inbox with what predicting adds to it, and remedies. The plan may have no forecast."""
    advice: list[str] = []
    drafts = [draft]
    with suppress(MpcflowError):  # the workers may not be back yet
        again, _ = redraft(planner, draft, inbox)
        drafts.append(again)
        if all(is_known(heaviest(again.forecast)[name].load) for name in inbox.stages):
            advice = list(remedies(planner, again, written=written))
    for each in drafts if inbox.stages and not inbox.keys else ():
        loads = {name: heaviest(each.forecast)[name].load for name in inbox.stages}
        if all(is_known(load) and load.bytes is not None for load in loads.values()):
            predicted = heaviest_server(loads, "bytes", inbox.when)
            return (replace(inbox, keys=predicted.keys) if inbox.amount else predicted), advice
    return inbox, advice
