"""The forecast of a whole program: which methods it gets, and their figures put together."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from mpcflow.compiler.program import Program
from mpcflow.logical.schemas import schema_of, source_bytes
from mpcflow.physical.nodes import Node, Shuffle, Source, rewrite, upstream
from mpcflow.predict.analyzer import Analyzer
from mpcflow.predict.by_key.sampling import KeySampler
from mpcflow.predict.findings import Findings
from mpcflow.predict.forecast import VAGUE, Forecast, Load, Peak, PredictedRound, narrower
from mpcflow.predict.graph import Unpredictable, has_opaque_router, is_function
from mpcflow.predict.properties.ancestry import SMALL
from mpcflow.predict.rehearsal.reached import as_node
from mpcflow.predict.rehearsal.rehearsal import Rehearsal
from mpcflow.predict.rehearsal.seen import Held, Trust
from mpcflow.predict.rehearsal.whole import no_surer_than, rehearse_whole
from mpcflow.predict.rehearsal.work import MOST_BYTES, MOST_ROWS, Exploded, Failed, Stop
from mpcflow.predict.rules.rule import is_opaque
from mpcflow.predict.sketching.statistics import WHOLE_SAMPLE
from mpcflow.runtime.executors.executor import Executor

# The sources of a small flow have no more rows than this together, nor a third of the room.
SMALL_FLOW = 1 << 22
# A vague estimate is worth a rehearsal. So is a less wide one behind a declared function, which
# must not be predicted worse than an undeclared one.
_VAGUE_BEHIND_FUNCTION = 1.1
# A function that makes more than so many rows of one leaves too few rows for a sample.
_MOST_GROWTH = 1000


def forecast_program(program: Program, analyzer: Analyzer, spared: Collection[int]) -> Forecast:
    """The loads of every round of `program`. The functions of the `spared` steps are not called."""
    return _Methods(program, analyzer, spared).forecast()


def small_flow(executor: Executor) -> tuple[float, float]:
    """The most rows and bytes that the sources of a small flow have."""
    return SMALL_FLOW, _room_of(executor) / 3


def _room_of(executor: Executor) -> float:
    """The bytes that a rehearsal may hold. To and from a worker they are copied."""
    return min(MOST_BYTES, executor.resources.most_bytes / (1 if executor.shares_memory else 3))


class _Methods:
    def __init__(self, program: Program, analyzer: Analyzer, spared: Collection[int]) -> None:
        self._program, self._analyzer, self._spared = program, analyzer, spared
        self._outline, self._scanner = program.outline, analyzer.scanner
        self._nodes = upstream([*self._outline.stages, self._outline.root])
        self._feeding = set(upstream(self._outline.stages))
        self._uncalled = dict.fromkeys(spared, "")  # with the reason, by step

    @property
    def _room(self) -> float:
        return _room_of(self._scanner.executor)

    def forecast(self) -> Forecast:
        """The estimators come first where they may do, as they cost the least."""
        stages, small = self._outline.stages, self._is_small()
        may_sample = self._analyzer.mode == "scan" and not small
        if small and (self._program.loops or any(map(self._is_uncounted, self._nodes))):
            return self._rehearsed()
        ancestry = self._analyzer.ancestry
        functions = {node: ancestry(node) for node in self._nodes if is_opaque(node)}
        is_deep = any(each.functions > 1 and not each.before_data for each in functions.values())
        if may_sample and (self._program.loops or is_deep):
            for node, each in functions.items():
                if each.source_rows > SMALL or not each.scannable:
                    self._uncalled[node.step] = ""
            return self._merged(self._by_key(), self._estimated(stages))
        estimated = self._estimated(stages)
        vague = self._vague(estimated) if self._analyzer.mode == "scan" else []
        if small and vague and max(estimated.step_rows.values(), default=0) <= MOST_ROWS:
            return self._rehearsed()
        if may_sample and sum(map(is_function, upstream(vague))) > 1:
            return self._merged(self._by_key(), estimated)
        return self._first_turns(estimated)

    def _is_small(self) -> bool:
        rows = [reader.estimated_rows for reader in {s.reader for s in self._program.reads}]
        fits = {"scan": sum(rows) <= SMALL_FLOW, "sample": max(rows) <= WHOLE_SAMPLE}
        reads = self._program.reads
        return fits.get(self._analyzer.mode, False) and source_bytes(reads) <= self._room / 3

    def _is_uncounted(self, node: Node) -> bool:
        """Whether the estimators would only try a user's code on a few servers, or on a sample."""
        ancestry = self._analyzer.ancestry
        if has_opaque_router(node):
            return not all(ancestry(parent).scannable for parent in node.inputs)
        if not is_opaque(node):
            return False
        is_counted = self._analyzer.mode == "scan" and ancestry(node).scannable
        return not ancestry(node).before_data or (node in self._feeding and not is_counted)

    def _vague(self, estimated: Forecast) -> list[Shuffle]:
        """The data stages with no figure, or with a wide range."""
        declared = any(map(is_function, self._feeding))
        widest = _VAGUE_BEHIND_FUNCTION if declared and self._is_small() else VAGUE
        stages = (stage for stage in self._outline.stages if not stage.control)
        return [stage for stage in stages if estimated.stages[stage.name].width > widest]

    def _rehearsed(self) -> Forecast:
        """The estimators go on from where the rehearsal stops, or samples by key start over."""
        found, rehearsal = rehearse_whole(self._program, self._scanner, self._room, self._spared)
        stops = {place: stop for place, stop in rehearsal.stopped.items() if not any(place[1])}
        self._uncalled |= {n.step: str(s) for (n, _), s in stops.items() if self._is_final(n, s)}
        if self._may_sample_instead(rehearsal):
            found = _filled_in(found, self._by_key())
        left = {node.name for node, _ in stops if isinstance(node, Shuffle)}
        stages = [stage for stage in self._outline.stages if stage.name in left]
        reached = [held for held in rehearsal.reached if not any(held.seen.turns)]
        estimated = self._estimated(stages, reached, with_result=found.output.rows is None)
        trust = min((held.seen.trust for held in reached), default=Trust.EXACT)
        loads = {name: no_surer_than(trust, load) for name, load in estimated.stages.items()}
        estimated = replace(estimated, stages=loads, output=no_surer_than(trust, estimated.output))
        return replace(self._merged(found, estimated), rehearsed=True)

    def _is_final(self, node: Node, stop: Stop) -> bool:
        """Whether the estimators are to leave alone a user's code that a rehearsal stopped at."""
        if isinstance(stop, Failed):  # they raise a function's error, and only tell of a router's
            return has_opaque_router(node) and self._is_uncounted(node)
        return is_opaque(node) and not (isinstance(stop, Exploded) and not is_opaque(stop.node))

    def _may_sample_instead(self, rehearsal: Rehearsal) -> bool:
        """Whether a function gave too many rows, but a sample of its input would not."""
        stops = (stop for (_, turns), stop in rehearsal.stopped.items() if not any(turns))
        exploded = [s for s in stops if isinstance(s, Exploded) and is_opaque(s.node)]
        modest = all(stop.growth <= _MOST_GROWTH for stop in exploded)
        return self._analyzer.mode == "scan" and bool(exploded) and modest

    def _by_key(self) -> Findings:
        return KeySampler(self._program, self._scanner, self._room, self._spared).findings()

    def _estimated(
        self, stages: Sequence[Shuffle], reached: Sequence[Held] = (), *, with_result: bool = True
    ) -> Forecast:
        """The estimators' figures for `stages` and the result, in the first turn of each loop."""
        given: dict[Node, Node] = {}
        rows = {held.seen.node.step: held for held in reached}
        for node in self._nodes:
            held = None if isinstance(node, Source) else rows.get(node.step)
            if held is not None and schema_of(held.seen.node).equals(schema_of(node)):
                given[node] = as_node(held)
            elif node.step in self._uncalled:
                given[node] = _unpredictable(node, self._uncalled[node.step])
        root = self._outline.root if with_result else _unpredictable(self._outline.root, "")
        names = [stage.name for stage in stages]
        root, *rest = rewrite([root, *stages], given=given)
        stages = [stage for stage in rest if isinstance(stage, Shuffle)]
        forecast = self._analyzer.predict(root, stages, self._program.reads)
        return replace(forecast, stages=dict.fromkeys(names, Load()) | dict(forecast.stages))

    def _first_turns(self, estimated: Forecast) -> Forecast:
        rounds = [
            PredictedRound({s.name: estimated.stages[s.name] for s in each.stages}, each.turn)
            for each in self._outline.rounds
        ]
        more = any(loop.max_turns > 1 for loop in self._program.loops)
        cut = 'later turns take predict="scan"' if more else None
        return replace(estimated, rounds=rounds, cut=cut)

    def _merged(self, found: Findings, estimated: Forecast) -> Forecast:
        """`found`, but for the figures of first turns that the estimators know better."""
        first: dict[str, Load] = {}
        rounds = []
        for stages, turns in found.rounds:
            loads = {stage.name: found.loads[stage, turns] for stage in stages}
            for name in loads.keys() - first.keys():
                other = estimated.stages.get(name, Load())
                first[name] = loads[name] = narrower(loads[name], other)
            rounds.append(PredictedRound(loads, turns[-1] + 1 if turns else None))
        totals = {node.step: rows for (node, turns), rows in found.totals.items() if not any(turns)}
        return replace(
            estimated,
            stages={stage.name: first[stage.name] for stage in self._outline.stages},
            output=narrower(found.output, estimated.output),
            step_rows={**totals, **estimated.step_rows},
            rounds=rounds,
            cut=found.cut,
            failure=found.failure,
            peaks=_peaks(found),
        )


def _unpredictable(node: Node, why: str) -> Unpredictable:
    return Unpredictable(schema=schema_of(node), step=-node.step, why=why)


def _filled_in(whole: Findings, sampled: Findings) -> Findings:
    """The findings of a rehearsal that stopped, and those of samples for the rest."""
    counted = {place: load for place, load in whole.loads.items() if load.rows is not None}
    output = sampled.output if whole.output.rows is None else whole.output
    loads, totals = {**sampled.loads, **counted}, {**sampled.totals, **whole.totals}
    return replace(sampled, loads=loads, output=output, totals=totals, failure=whole.failure)


def _peaks(found: Findings) -> Mapping[int, Peak]:
    peaks: dict[int, Peak] = {}
    for (node, _), rows in found.totals.items():
        if node.step not in peaks or rows > peaks[node.step].rows:
            peaks[node.step] = Peak(rows, node in found.firm)
    return peaks
