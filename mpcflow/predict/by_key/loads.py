"""The loads of a flow, from what rehearsals on samples at several rates have seen."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from mpcflow.compiler.program import Program
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.nodes import Map, Node, Shuffle
from mpcflow.predict.by_key.servers import Scaled, scaled
from mpcflow.predict.findings import Findings
from mpcflow.predict.forecast import Load, whole_numbers
from mpcflow.predict.graph import has_opaque_router
from mpcflow.predict.rehearsal.rehearsal import Rehearsal
from mpcflow.predict.rehearsal.seen import Place, Seen, Turns
from mpcflow.predict.rehearsal.work import Failed, Stop
from mpcflow.predict.rules.rule import declaration_for, is_opaque

# The log of the factor by which each stage on the way may put an estimate off, and the most of it.
_STAGE_ERROR, _MOST_ERROR = 0.05, 0.7
# A range wider than this factor is no figure.
_HOPELESS = 100
# Two loads within this factor are the same load.
_STEADY = 1.3

_Round = tuple[Sequence[Shuffle], Turns]


class Extrapolation:
    """Puts together `rehearsals` on the samples at ascending `rates`."""

    def __init__(self, rehearsals: Sequence[Rehearsal], rates: Sequence[float], why: str) -> None:
        self._rehearsals, self._rates, self._why = rehearsals, rates, why
        self._top = rehearsals[-1]
        self._scaled: dict[Place, Scaled] = {}
        self._totals: dict[Place, np.ndarray] = {}
        self._depth: dict[Place, int] = {}
        self._opaque: dict[Place, Node | None] = {}  # the last code on the way that hides its rows
        self._earlier: dict[Hashable, list[Load]] = defaultdict(list)
        for seen in self._top.seen.values():
            self._add(seen)

    def findings(self, program: Program) -> Findings:
        """The loads of `program`, which is what was rehearsed."""
        rounds = self._rounds()
        places = [(stage, turns) for stages, turns in rounds for stage in stages]
        loads: dict[Place, Load] = {
            place: self._or_as_before(place[0], self._load(place)) for place in places
        }
        result = self._top.result
        output = Load(why=_reason(result)) if isinstance(result, Stop) else self._load(result.place)
        shown = _without_blank_turns(rounds, loads)
        cut = next(map(_reason, self._top.cuts), None)
        if any(loop.done is not None for loop in program.loops):
            cut = "a sample does not show when until is true"
        elif len(shown) < len(self._top.rounds):
            cut = "the samples have too few rows for the rest"
        varying = {node for (node, _), totals in self._totals.items() if np.ptp(totals)}
        totals = {place: each.total.rows for place, each in self._scaled.items()}
        return Findings(shown, loads, output, totals, {n for n, _ in totals} - varying, cut)

    def _add(self, seen: Seen) -> None:
        place, inputs = seen.place, [each.place for each in seen.inputs]
        is_stage = isinstance(seen.node, Shuffle)
        self._depth[place] = max(map(self._depth.__getitem__, inputs), default=0) + is_stage
        hides = is_opaque(seen.node) or has_opaque_router(seen.node)
        before = next(filter(None, map(self._opaque.get, inputs)), None)
        self._opaque[place] = seen.node if hides else before
        if any(place not in rehearsal.seen for rehearsal in self._rehearsals):
            return
        rows = np.array([rehearsal.seen[place].rows for rehearsal in self._rehearsals])
        totals = self._totals[place] = rows.sum(axis=1)
        known = [parent for parent in inputs if parent in self._scaled]
        same = [self._scaled[n] for n in known if np.array_equal(self._totals[n], totals)]
        found = scaled(rows, self._rates, same[0].clump if same else 1)
        if found is None:
            return
        total = same[0].total if same else found.total
        largest = max(known, key=lambda parent: self._totals[parent][-1], default=None)
        if largest is not None and not same:
            given = self._totals[largest]
            source, share = self._scaled[largest].total, totals[-1] / given[-1]
            total = total.given(source, share, shrinks=bool((totals <= given).all()))
        self._scaled[place] = found.with_total(total)

    def _rounds(self) -> list[_Round]:
        """Those that all samples had. If a larger sample takes fewer turns, so will the run."""
        had = [{turns for _, turns in rehearsal.rounds} for rehearsal in self._rehearsals]
        least, *_, most = (max((t[-1] + 1 for t in each if t), default=1) for each in had)
        further = math.log(self._rates[-1]) / math.log(self._rates[0] / self._rates[-1])
        limit = most * min(1, most / least) ** further
        return [
            (stages, turns)
            for stages, turns in self._top.rounds
            if not any(turns) or (turns[-1] < limit and all(turns in each for each in had))
        ]

    def _load(self, place: Place) -> Load:
        for rehearsal in self._rehearsals:
            if place in rehearsal.stopped:
                return Load(why=_reason(rehearsal.stopped[place]))
        found, node = self._scaled.get(place), self._opaque.get(place)
        advice = "" if node is None else declaration_for(node)
        if found is None:
            return Load(why=f"a sample by key has too few rows here{advice}")
        spread = found.spread
        factor = math.exp(min(_STAGE_ERROR * self._depth[place], _MOST_ERROR))
        low, high = spread.low / factor, spread.high * factor
        if high > _HOPELESS * max(low, 1):
            return Load(why=f"the samples do not show how its rows grow{advice}")
        # A router may go by a row's place in a part, and a sample's parts are shorter.
        if has_opaque_router(place[0]) or not found.is_settled:
            low = min(low, found.total.low / len(spread.rows) / factor)
        seen, rows = self._top.seen[place], whole_numbers(spread.rows)
        assert seen.bytes is not None
        sizes = whole_numbers(spread.rows * (seen.bytes.sum() / seen.rows.sum()))
        low, high = min(math.floor(low), rows.max()), max(math.ceil(high), rows.max())
        return Load("estimate", rows, "estimate", sizes, int(low), int(high), self._why)

    def _or_as_before(self, stage: Shuffle, load: Load) -> Load:
        """Each join thins a sample. Once it runs dry, a steady stage is taken to stay so."""
        feeder = stage.data.kernel.name if isinstance(stage.data, Map) else None
        keys = traits_of(stage, 1).keys
        earlier = self._earlier[stage.line, feeder, keys, *schema_of(stage).names]
        if load.rows is not None:
            earlier.append(load)
            return load
        peaks = [each.rows.max() for each in earlier[-2:] if each.rows is not None]
        if len(peaks) < 2 or max(peaks) > _STEADY * min(peaks):
            return load
        why = "as the last time, since the samples have no rows left"
        return replace(earlier[-1], low=0, high=2 * (earlier[-1].high or 0), why=why)


def _reason(stop: Stop) -> str:
    if isinstance(stop, Failed):
        return f"a try on a sample by key failed: {stop}. Declaring rows= and keeps= would help"
    return str(stop)


def _without_blank_turns(rounds: Sequence[_Round], loads: dict[Place, Load]) -> list[_Round]:
    """`rounds`, less the last turns of each loop if no data stage has a figure in them."""
    kept: list[_Round] = []
    blank: list[_Round] = []
    for turns, members in groupby(rounds, key=lambda each: each[1]):
        own = list(members)
        known = (
            loads[s, turns].rows is not None for stages, _ in own for s in stages if not s.control
        )
        if not any(turns):
            kept, blank = kept + own, []
        elif any(known):
            kept, blank = kept + blank + own, []
        else:
            blank += own
    return kept
