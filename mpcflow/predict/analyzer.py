"""The analyzer: sizes and choices while a flow is lowered, then the forecast of its plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from mpcflow.compiler.lowering import Candidate
from mpcflow.logical.lowering import Size
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Node, Shuffle, Source, upstream
from mpcflow.predict.alternatives import least_load
from mpcflow.predict.choosing import can_rule_out_skew, choose, first_not_uneven
from mpcflow.predict.forecast import Forecast
from mpcflow.predict.forecaster import Forecaster
from mpcflow.predict.graph import Memo
from mpcflow.predict.passes.samples import SampleCache, Samples
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.properties.ancestry import LARGE, calls_user
from mpcflow.predict.properties.row_counts import facts_of
from mpcflow.predict.properties.widths import fixed_bytes, widths_of
from mpcflow.predict.sizes import high_total, is_misjudged
from mpcflow.predict.sketch.sketch import CAP, Sketch
from mpcflow.predict.sketching.candidates import CandidateKeys
from mpcflow.predict.sketching.draws import rows_to_draw
from mpcflow.predict.sketching.sketcher import Sketcher
from mpcflow.predict.sketching.statistics import WHOLE_SAMPLE, Statistics

_SAMPLE_ROWS = 50_000
_PILOT_ROWS = 8192


class Analyzer:
    """Predicts loads on the scanner's servers.

    `mode` is "scan", "sample", "metadata" or "choose". The last gives sizes and choices as "scan"
    does before it counts, but with no pass and no call of a user's code, and forecasts from
    metadata. Analyzers with one seed may share their `samples`.
    """

    def __init__(self, scanner: Scanner, mode: str, samples: SampleCache | None = None) -> None:
        cache, on_client = {} if samples is None else samples, mode == "choose"
        self.scanner, self.mode = scanner, mode
        self._chooses_as_scan = mode in ("scan", "choose")
        of_sources = Samples(scanner, _SAMPLE_ROWS, cache)
        self.sample = None if mode == "metadata" else of_sources.columns
        self._statistics = Statistics(
            scanner,
            of_sources,
            whole_rows=CAP if self._chooses_as_scan else WHOLE_SAMPLE,
            may_scan=mode == "scan",
            on_client=on_client,
        )
        self.ancestry = self._statistics.ancestry
        self._facts = Memo(partial(facts_of, scanner.p))
        self._widths = Memo(partial(widths_of, _nothing_seen))
        self._calls_user = Memo(calls_user)
        self._sampler = None if mode == "metadata" else Sketcher(self._statistics, self._facts)
        pilot = Statistics(scanner, Samples(scanner, _PILOT_ROWS, cache), on_client=on_client)
        self._pilot = Sketcher(pilot, self._facts)
        self._pilot_picks: dict[int, tuple[int, str]] = {}  # by lineage
        self._sampled: dict[int, float | None] = {}  # rows by lineage
        self._has_scanned = False
        self._has_provisional = False

    @property
    def rows_read(self) -> int:
        """The source rows read so far, counted again in each pass."""
        return self.scanner.rows_read

    def size(self, node: Node, expected: float | None = None) -> Size:
        """How large `node` is: from metadata, else as `expected`, else from a bounded sample."""
        facts = self._facts(node)
        rows = facts.total
        if expected is not None and not facts.full:
            rows = expected if facts.most is None else min(expected, facts.most)
        elif self._sampler is not None and not facts.full and self._may_sketch(node):
            lineage = self._statistics.lineage(node)
            if lineage not in self._sampled:
                self._sampler.sketch({node: ()})
                sketch = self._sampler.made.get(node)
                self._sampled[lineage] = rows if sketch is None else self._total(node, sketch)
            misjudged = self._is_misjudged(lineage)
            rows = self._statistics.totals[lineage] if misjudged else self._sampled[lineage]
        if rows is None:
            return Size(most=facts.most)
        width = fixed_bytes(schema_of(node)) + sum(self._widths(node).values())
        return Size(rows, rows * width, facts.most)

    def _total(self, node: Node, sketch: Sketch) -> float:
        """Where no scan will correct it, a size is the most that the sample allows."""
        rows, most = sketch.total, self._facts(node).most
        if self.mode != "scan":
            rows = high_total(sketch, self.ancestry(node).source_rows)
        return rows if most is None else min(rows, most)

    def _may_sketch(self, node: Node) -> bool:
        return self.mode != "choose" or not self._calls_user(node)

    def choose(
        self, candidates: Sequence[Candidate], inputs: Sequence[Node], first_even: bool
    ) -> tuple[int, str] | None:
        """The index of the best of an operator's algorithms and why, if samples can tell."""
        if self._sampler is None or not all(map(self._may_sketch, inputs)):
            return None
        if first_even and self._is_scanned(inputs):
            operator = self._statistics.lineage(candidates[-1][1]())
            if not self._has_scanned and operator not in self._pilot_picks:
                self._pilot_picks[operator] = first_not_uneven(self._pilot, candidates, inputs)
            if pick := self._pilot_picks.get(operator):
                is_final = pick[0] == len(candidates) - 1
                if is_final or not self._has_scanned:
                    self._has_provisional |= not is_final
                    return pick
        return choose(self._sampler, candidates, inputs, first_even)

    def least_load(
        self, alternatives: Mapping[str, Node], inputs: Sequence[Node]
    ) -> tuple[str, str] | None:
        """The name of the best of a user's alternatives and why, if samples can tell."""
        return least_load(self._sampler, alternatives, inputs) if self._sampler else None

    def is_contradicted(self) -> bool:
        """Whether to choose again, now that the scan decides.

        That is so if a choice was provisional, or the samples were wrong about a size.
        """
        if self.mode != "scan" or self._has_scanned:
            return False
        self._has_scanned = True
        return self._has_provisional or any(map(self._is_misjudged, self._sampled))

    def _is_misjudged(self, lineage: int) -> bool:
        sampled, counted = self._sampled[lineage], self._statistics.totals.get(lineage)
        return sampled is not None and counted is not None and is_misjudged(sampled, counted)

    def forget_stages(self) -> None:
        """Drop the sketches that later plans take over: their stages may route differently."""
        self._statistics.kept.clear()

    def _is_scanned(self, inputs: Sequence[Node]) -> bool:
        """Whether a scan would count where these large inputs go, and see enough to choose."""
        upstream, p = list(map(self.ancestry, inputs)), self.scanner.p
        rows = [each.source_rows for each in upstream]
        large = sum(rows) > LARGE and min(rows) > CAP and all(each.scannable for each in upstream)
        drawn = rows_to_draw(sum(rows), p)
        return self._chooses_as_scan and large and can_rule_out_skew(rows, drawn, p)

    def predict(
        self,
        root: Node,
        stages: Sequence[Shuffle],
        sources: Sequence[Source] | None = None,
        reach: Mapping[int, float] | None = None,
    ) -> Forecast:
        """The estimators' loads of `stages` and of the result `root`, and the size of `sources`.

        The scan also computes the steps in `reach`, which has their estimated rows.
        """
        statistics = self._statistics.reaching(reach) if reach else self._statistics
        if sources is None:
            sources = [node for node in upstream([*stages, root]) if isinstance(node, Source)]
        candidates = CandidateKeys(self._pilot, self.ancestry)
        sampler = None if self.mode == "choose" else self._sampler
        return Forecaster(root, stages, sources, statistics, sampler, candidates).forecast()


def _nothing_seen(node: Node) -> pa.Table | None:
    return None
