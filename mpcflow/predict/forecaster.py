"""One plan's forecast: counts where they can be had, else estimates, else bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.compute.sizes import fixed_width, row_bytes
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.nodes import Node, Shuffle, Source, upstream
from mpcflow.physical.reader import Reader
from mpcflow.predict.estimators.heavy import StageKeys, stage_keys
from mpcflow.predict.facts import Facts, counted
from mpcflow.predict.forecast import Forecast, Load, Pairing, whole_numbers
from mpcflow.predict.graph import Memo, has_opaque_router, inputs_of, is_function, stays
from mpcflow.predict.passes.reservoir import Draw, Drawn, Finder
from mpcflow.predict.passes.scan import Count
from mpcflow.predict.properties.columns import Needed
from mpcflow.predict.properties.row_counts import facts_of
from mpcflow.predict.properties.widths import fixed_bytes, may_change_type, varying, widths_of
from mpcflow.predict.rules.rule import rule_of
from mpcflow.predict.sketch.sketch import Sketch
from mpcflow.predict.sketch.uncertainty import Grade
from mpcflow.predict.sketching.candidates import CandidateKeys
from mpcflow.predict.sketching.sketcher import Sketcher
from mpcflow.predict.sketching.statistics import Statistics

# Sixteen folds can agree by luck.
_LEAST_ERROR = 0.01
# A range this wide says all that a wider one would.
_MOST_ERROR = math.log(1e6)


class Forecaster:
    """Predicts the `stages` and the result of one plan. Without `sampler`, from metadata alone.

    The `sources` are its input.
    """

    def __init__(
        self,
        root: Node,
        stages: Sequence[Shuffle],
        sources: Sequence[Source],
        statistics: Statistics,
        sampler: Sketcher | None,
        candidates: CandidateKeys,
    ) -> None:
        self._root, self._stages, self._sources = root, stages, sources
        self._statistics, self._candidates = statistics, candidates
        self._key_rows: dict[Shuffle, tuple[pa.Table, np.ndarray]] = {}
        self._p = statistics.scanner.p
        self._nodes = upstream([*stages, root, *sources])
        self._counts: dict[Shuffle, Count] = {}
        self._rows: dict[Node, np.ndarray] = {}
        self._facts = Memo(self._facts_of)
        self._widths = Memo(lambda node, *inputs: widths_of(self._seen, node, *inputs))
        self._sketcher = sampler
        if sampler is not None and statistics.may_scan:
            self._sketcher = Sketcher(statistics, lambda node: self._facts(node), sampler)

    def forecast(self) -> Forecast:
        """Read what the mode allows, and predict."""
        if self._sketcher is not None:
            self._read(self._sketcher)
        loads = self._with_keys({stage: self._load(stage) for stage in self._stages})
        root = self._root
        output = loads[root] if isinstance(root, Shuffle) and root in loads else self._load(root)
        if (
            (sketch := self._sketch(root)) is not None
            and sketch.heavy is not None
            and self._shows_keys(root, sketch)
        ):
            heavy = sketch.heavy
            output = replace(output, key_columns=heavy.columns, heavy_keys=heavy.keys)
        by_name = {stage.name: load for stage, load in loads.items()}
        return Forecast(by_name, output, *self._input(), self._step_rows())

    def _facts_of(self, node: Node, *inputs: Facts) -> Facts:
        if node in self._rows:
            return counted(self._rows[node])
        return facts_of(self._p, node, *inputs)

    def _sketch(self, node: Node) -> Sketch | None:
        return None if self._sketcher is None else self._sketcher.made.get(node)

    def _seen(self, node: Node) -> pa.Table | None:
        sketch = self._sketch(node)
        if isinstance(node, Source) and self._sketcher is not None:
            return self._statistics.samples.specimen(node, None if sketch is None else sketch.table)
        return node.memo.get("trial") if sketch is None else sketch.table

    def _read(self, sketcher: Sketcher) -> None:
        """Count the scannable nodes and draw the samples in one pass, then sketch the rest."""
        stages = [stage for stage in self._stages if self._needs_count(stage)]
        sketcher.methods.spared = spared = self._behind_a_last_function()
        nodes = [node for node in self._nodes if node not in spared and self._needs_total(node)]
        # Stand-ins for the counts show which other figures will follow from them.
        self._rows = dict.fromkeys([*stages, *nodes], np.ones(self._p, np.int64))
        self._facts = Memo(self._facts_of)
        inexact = [node for node in [*self._stages, self._root] if not self._facts(node).exact]
        wanted: dict[Node, Sequence[str]] = dict.fromkeys(inexact, ())
        wanted |= {stage: keys for stage in self._stages if (keys := self._key_columns(stage))}
        self._rows, self._facts = {}, Memo(self._facts_of)
        needed = sketcher.needs(wanted)
        samples = sketcher.draws(needed)
        draws = {node: Draw((), 0, 0) for node in nodes} | samples
        drawn = self._survey(sketcher, stages, draws, needed)
        self._rows = {stage: count.rows for stage, count in self._counts.items()}
        self._rows |= {node: drawn[node].counts for node in nodes}
        self._statistics.totals |= {
            self._statistics.lineage(n): int(self._rows[n].sum()) for n in nodes
        }
        self._facts = Memo(self._facts_of)
        sketcher.make(needed, {node: drawn[node] for node in samples})

    def _survey(
        self, sketcher: Sketcher, stages: Sequence[Shuffle], draws: dict[Node, Draw], needed: Needed
    ) -> dict[Node, Drawn]:
        """Count `stages` and make the `draws`, and count the candidate heavy keys too."""
        key_draws = {
            s: d for s in stages if (d := self._candidates.to_count(s, self._key_columns(s)))
        }
        partners = list(self._candidates.partners(needed)) if self._statistics.may_scan else []
        asks = [
            *((stage.data, draw) for stage, draw in key_draws.items()),
            *partners,
            *draws.items(),
        ]
        self._counts, found = self._statistics.scanner.survey(stages, asks)
        for stage, draw in key_draws.items():
            self._key_rows[stage] = draw.among, found.pop(0).key_rows
        for node, draw in partners:
            assert draw.among is not None
            key = node, tuple(draw.among.column_names)
            sketcher.look_ups.prefetched[key] = draw.among, found.pop(0)
        return dict(zip(draws, found, strict=True))

    def _behind_a_last_function(self) -> set[Node]:
        """To run a function that feeds no stage on every server would be to run the flow."""
        feeding = set(upstream(self._stages))
        found: set[Node] = set()
        for node in self._nodes:
            if node not in feeding and (is_function(node) or found.intersection(node.inputs)):
                found.add(node)
        return found

    def _needs_count(self, stage: Shuffle) -> bool:
        ancestry = self._statistics.ancestry
        scannable = ancestry(stage).scannable or all(
            ancestry(parent).scannable for parent in inputs_of(stage)
        )
        sized = stage.control and varying(schema_of(stage))
        return (
            self._statistics.may_scan and scannable and bool(sized or not self._facts(stage).exact)
        )

    def _needs_total(self, node: Node) -> bool:
        """Whether to count a node that is no stage: the result, a source or a filter."""
        statistics = self._statistics
        if not statistics.may_scan or statistics.reach or isinstance(node, Shuffle):
            return False
        if isinstance(node, Source) and node.conditions:
            return False
        matters = node is self._root or rule_of(node).worth_counting or isinstance(node, Source)
        return matters and statistics.ancestry(node).scannable and not self._facts(node).exact

    def _key_columns(self, stage: Shuffle) -> tuple[str, ...]:
        return () if stage.control else traits_of(stage, self._p).keys

    def _load(self, node: Node) -> Load:
        facts, sketch = self._facts(node), self._sketch(node)
        if facts.exact:
            load = Load("exact", facts.caps)
        elif sketch is not None and sketch.uncertainty.counted:
            load = Load("exact", whole_numbers(sketch.spread.rows))
        elif sketch is not None:
            load = _estimate(sketch, facts, by_place=has_opaque_router(node))
        else:
            load = self._from_metadata(node, facts)
        return load if load.rows is None else self._with_bytes(node, load, load.rows)

    def _from_metadata(self, node: Node, facts: Facts) -> Load:
        why = "no rows were read" if self._sketcher is None else self._sketcher.failed.get(node, "")
        while _keeps_count(node):
            node = node.inputs[0]
        traits = traits_of(node, self._p) if isinstance(node, Shuffle) else None
        if facts.total is not None and (isinstance(node, Source) or (traits and traits.even)):
            mean, slack = facts.total / self._p, 1.0 if facts.full else 2.0
            high = min(slack * (1.25 * mean + 4 * math.sqrt(mean) + self._p), slack * facts.total)
            rows = whole_numbers(np.full(self._p, mean))
            why = "the rows are spread evenly"
            return Load("estimate", rows, low=int(mean / slack), high=math.ceil(high), why=why)
        return Load(why=why) if facts.caps is None else Load("bound", facts.caps, why=why)

    def _with_bytes(self, node: Node, load: Load, rows: np.ndarray) -> Load:
        schema = schema_of(node)
        sizes, unsized = rows * float(fixed_bytes(schema)), varying(schema)
        measured, sized = self._measured(node)
        if load.basis == "exact" and sized:
            sizes, unsized = sizes + measured, [name for name in unsized if name not in sized]
        sure = not rows.any() or not (unsized or may_change_type(schema))
        if load.basis == "bound" and not sure:
            return load
        if unsized:
            sizes = sizes + rows * sum(self._widths(node)[name] for name in unsized)
        basis = load.basis if sure and sizes.max() < 2**53 else "estimate"
        return replace(load, bytes_basis=basis, bytes=whole_numbers(sizes))

    def _measured(self, node: Node) -> tuple[np.ndarray | int, Sequence[str]]:
        """Each server's bytes in those varying columns that were counted."""
        if isinstance(node, Shuffle) and node in self._counts:
            return self._counts[node].bytes, self._counts[node].sized
        sketch = self._sketch(node)
        if sketch is None or sketch.uncertainty.grade is Grade.ESTIMATE:
            return 0, ()
        sized = [name for name in varying(schema_of(node)) if name in sketch.table.column_names]
        sizes = sketch.weights * row_bytes(sketch.table.select(sized))
        sums = np.bincount(sketch.servers, sizes, self._p)
        return np.full(self._p, sums[0]) if sketch.everywhere else sums, sized

    def _with_keys(self, loads: dict[Shuffle, Load]) -> dict[Shuffle, Load]:
        """`loads` with their heavy keys, which are counted in full where the stage was."""
        joins = [node for node in self._nodes if rule_of(node).join_keys]
        outputs = {side: self._sketch(join) for join in joins for side in join.inputs}
        pairings = {
            side: self._pairing(join, sketch)
            for join in joins
            if rule_of(join).pairs_rows and (sketch := self._sketch(join)) is not None
            for side in join.inputs
        }
        found: dict[Shuffle, StageKeys] = {}
        for stage in self._stages:
            columns, sketch = self._key_columns(stage), self._sketch(stage)
            if columns and sketch is not None and self._shows_keys(stage, sketch):
                copies = traits_of(stage, self._p).copies or 1
                found[stage] = stage_keys(sketch, columns, copies, outputs.get(stage))
        sampled = {s: k.table for s, k in found.items() if s in self._counts and k.are_estimates}
        for stage, rows in self._count_keys(sampled).items():
            found[stage] = found[stage].counted(rows, int(self._counts[stage].rows.sum()))
        for stage, keys in found.items():
            loads[stage] = replace(keys.added_to(loads[stage]), pairing=pairings.get(stage))
        return loads

    def _pairing(self, join: Node, result: Sketch) -> Pairing:
        sides = (side for side in map(self._sketch, join.inputs) if side is not None)
        inbox = max((side.spread.rows.max() for side in sides), default=0)
        top = result.heavy.keys[0] if result.heavy else None
        return Pairing(round(result.total), round(inbox), top)

    def _shows_keys(self, stage: Node, sketch: Sketch) -> bool:
        """What a function makes of a sample, or of a few servers, does not count a key's rows."""
        counted = stage in self._counts or sketch.uncertainty.grade > Grade.ESTIMATE
        return counted or not self._statistics.ancestry(stage).functions

    def _count_keys(self, keys: dict[Shuffle, pa.Table]) -> dict[Shuffle, np.ndarray]:
        """Each stage's rows with each of its `keys`. Those that were no candidates take a pass."""
        found = {}
        for stage, (candidates, rows) in self._key_rows.items():
            if stage in keys and (at := Finder(candidates)(keys[stage])).min() >= 0:
                found[stage] = rows[at]
        rest = [stage for stage in keys if stage not in found]
        asks = [(stage.data, Draw((), 0, 0, among=keys[stage])) for stage in rest]
        drawn = self._statistics.scanner.survey([], asks)[1]
        return found | {stage: each.key_rows for stage, each in zip(rest, drawn, strict=True)}

    def _input(self) -> tuple[int | None, int | None]:
        sources: dict[Reader, list[Source]] = {}
        for node in self._sources:
            sources.setdefault(node.reader, []).append(node)
        rows, size = 0, 0.0
        for reader, nodes in sources.items():
            totals = [self._total(node) for node in nodes if not node.conditions]
            count = reader.rows if reader.rows is not None else next(iter(totals), None)
            if count is None:
                count = reader.estimated_rows
            widths = {
                field.name: self._widths(node).get(field.name, fixed_width(field.type) or 0)
                for node in nodes
                for field in schema_of(node)
            }
            rows, size = rows + round(count), size + count * sum(widths.values())
        return rows, round(size)

    def _total(self, node: Node) -> float | None:
        facts, sketch = self._facts(node), self._sketch(node)
        return facts.total if facts.full or sketch is None else sketch.total

    def _step_rows(self) -> dict[int, float]:
        totals: dict[Node, float | None] = {}
        for node in self._nodes:
            totals[node] = self._total(node)
            if totals[node] is None and _keeps_count(node):
                totals[node] = totals[node.inputs[0]]
        return {node.step: total for node, total in totals.items() if total is not None}


def _estimate(sketch: Sketch, facts: Facts, *, by_place: bool) -> Load:
    """A router that may go `by_place` in a part may spread true parts better than short samples."""
    error = min(max(sketch.uncertainty.error, _LEAST_ERROR), _MOST_ERROR)
    spread, factor = sketch.spread, math.exp(error)
    rows, low, high = spread.rows, spread.low / factor, spread.high * factor + 1
    if by_place and not sketch.complete:
        low = min(low, sketch.total / sketch.p / factor)
    if facts.full and facts.most is not None:
        low = max(low, facts.most / sketch.p)
    if facts.caps is not None:
        rows, high = np.minimum(rows, facts.caps), min(high, facts.caps.max())
    rows = whole_numbers(rows)
    heaviest = int(rows.max())
    low, high = min(max(0, math.floor(low)), heaviest), max(math.ceil(high), heaviest)
    return Load("estimate", rows, low=low, high=high, why=sketch.uncertainty.why or "from a sample")


def _keeps_count(node: Node) -> bool:
    return stays(node) or rule_of(node).keeps_count
