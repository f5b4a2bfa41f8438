"""The loads of a small flow, from a rehearsal on all its rows."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mpcflow.compiler.program import Program
from mpcflow.compute.tables import concat
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.nodes import Shuffle
from mpcflow.predict.estimators.heavy import StageKeys, stage_keys
from mpcflow.predict.findings import Findings
from mpcflow.predict.forecast import Load
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.rehearsal.rehearsal import Rehearsal
from mpcflow.predict.rehearsal.seen import Held, Place, Seen, Trust
from mpcflow.predict.rehearsal.work import Stop, Work
from mpcflow.predict.sketch.sketch import CAP, of_rows
from mpcflow.predict.sketch.spread import Spread
from mpcflow.predict.sketch.uncertainty import Grade

WORK = 1 << 28
# The keys of a larger stage are counted on its heaviest servers only.
_KEY_ROWS = 1 << 20
# No key can be heavy in a stage whose heaviest server is within this factor of the mean.
_EVEN = 1.1
# What chance in a user's code may do to a load, beyond the noise of counting.
_LUCK = 1.25


def rehearse_whole(
    program: Program, scanner: Scanner, room: float, spared: Collection[int]
) -> tuple[Findings, Rehearsal]:
    """What a rehearsal on the sources' true rows finds, and that rehearsal."""
    keys: dict[Place, StageKeys] = {}

    def count_keys(inboxes: Held) -> None:
        if (found := _keys(inboxes)) is not None:
            keys[inboxes.seen.place] = found

    def load(seen: Seen) -> Load:
        return keys[seen.place].added_to(_load(seen)) if seen.place in keys else _load(seen)

    rehearsal = Rehearsal(
        program, scanner, Work(WORK, room), spared=spared, observe=count_keys, checks=True
    ).run(scanner.read(program.reads))
    seen, result = rehearsal.seen, rehearsal.result
    loads = {place: Load(why=str(stop)) for place, stop in rehearsal.stopped.items()}
    loads |= {place: load(each) for place, each in seen.items() if isinstance(place[0], Shuffle)}
    findings = Findings(
        rehearsal.rounds,
        loads,
        Load(why=str(result)) if isinstance(result, Stop) else load(result),
        {place: float(each.rows.sum()) for place, each in seen.items()},
        firm=set() if rehearsal.cuts else {node for node, _ in seen},
        cut=next(map(str, rehearsal.cuts), None),
        failure=next(iter(rehearsal.failures), None),
    )
    return findings, rehearsal


def _load(seen: Seen) -> Load:
    counted = Load("exact", seen.rows, "exact", seen.bytes, pairing=seen.pairing)
    return no_surer_than(seen.trust, counted)


def no_surer_than(trust: Trust, load: Load) -> Load:
    """`load`, which was worked out from rows that deserve so much `trust`."""
    if trust is Trust.EXACT or load.rows is None:
        return load
    if load.basis == "bound":
        return Load(why=load.why)
    heaviest = int(load.rows.max())
    if load.basis == "exact":
        load = replace(load, basis="estimate", low=heaviest, high=heaviest, why="rehearsed")
    load = load if load.bytes is None else replace(load, bytes_basis="estimate")
    if trust is Trust.REPEATS:
        return load
    noise = 4 * math.sqrt(heaviest) + 4
    return replace(
        load,
        low=max(0, math.floor((load.low or 0) / _LUCK - noise)),
        high=math.ceil((load.high or 0) * _LUCK + noise),
        why=f"{load.why}, but a function or router gave other rows when it was called again",
    )


def _keys(inboxes: Held) -> StageKeys | None:
    stage, rows = inboxes.seen.node, inboxes.seen.rows
    assert isinstance(stage, Shuffle)
    traits, schema = traits_of(stage, len(rows)), schema_of(stage)
    if stage.control or not traits.keys or not set(traits.keys) <= set(schema.names):
        return None
    is_even = len(rows) > 1 and rows.max() <= _EVEN * rows.mean()
    if is_even and (any(inboxes.seen.turns) or rows.sum() > CAP):
        return StageKeys(inboxes.parts[0].select(traits.keys)[:0], [], None)
    order = np.argsort(-rows, stable=True)
    servers = np.sort(order[: max(1, np.searchsorted(np.cumsum(rows[order]), _KEY_ROWS, "right"))])
    table = concat([inboxes.parts[index] for index in servers], schema).select(traits.keys)
    sketch = of_rows(
        table, servers.astype(np.int32).repeat(rows[servers]), len(rows), Grade.LITERAL
    )
    sketch = replace(sketch, spread=Spread.certain(rows))
    found = stage_keys(sketch, traits.keys, traits.copies or 1, None)
    return found if len(table) == rows.sum() else replace(found, distinct=None)
