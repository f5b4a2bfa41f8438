"""The analyzer: sizes and choices while a flow is lowered, then the forecast of its plan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from mpcflow.logical.lowering import Size
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.nodes import Node, Shuffle
from mpcflow.predict.choosing import can_rule_out_skew, choose, first_not_uneven
from mpcflow.predict.facts import facts_of
from mpcflow.predict.forecast import Forecast
from mpcflow.predict.forecaster import Forecaster
from mpcflow.predict.front import LARGE, is_function
from mpcflow.predict.memo import Memo
from mpcflow.predict.passes.samples import SampleCache, Samples
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.passes.watching import Watch
from mpcflow.predict.sizes import high_total
from mpcflow.predict.sketch.sketch import CAP, Sketch
from mpcflow.predict.sketcher import Evidence, Sketcher, rows_to_draw
from mpcflow.predict.widths import fixed_bytes, widths_of

_SAMPLE_ROWS = 50_000
_GLANCE_ROWS = 8192
# A size that is off by less than this factor is no reason for another pass.
_MISJUDGED = 1.5


class Analyzer:
    """Predicts loads on the scanner's servers.

    `mode` is "scan", "sample", "metadata" or "choose". The last gives sizes and choices as "scan"
    does before it counts, but with no pass and no call of a user's code, and forecasts from
    metadata. Analyzers with one seed may share their `samples`.
    """

    def __init__(self, scanner: Scanner, mode: str, samples: SampleCache | None = None) -> None:
        cache, on_client = {} if samples is None else samples, mode == "choose"
        self._mode = mode
        self._evidence = Evidence(
            scanner, mode in ("scan", "choose"), Samples(scanner, _SAMPLE_ROWS, cache), on_client
        )
        self._facts = Memo(partial(facts_of, scanner.p))
        self._widths = Memo(partial(widths_of, _nothing_seen))
        self._calls_user = Memo(_calls_user)
        self._rough = None if mode == "metadata" else Sketcher(self._evidence, self._facts)
        self._glance = Sketcher(
            Evidence(scanner, False, Samples(scanner, _GLANCE_ROWS, cache), on_client), self._facts
        )
        self._glanced: dict[int, tuple[int, str]] = {}
        self._sampled: dict[int, float | None] = {}  # rows by lineage
        self._on_trust = True
        self._trusted = False

    @property
    def rows_read(self) -> int:
        """The source rows read so far, counted again in each pass."""
        return self._evidence.scanner.rows_read

    def size(self, node: Node) -> Size:
        """How large `node` is, from metadata or a bounded sample."""
        facts = self._facts(node)
        rows = facts.total
        if self._rough is not None and not facts.full and self._may_sketch(node):
            lineage = self._evidence.lineage(node)
            if lineage not in self._sampled:
                self._rough.sketch({node: ()})
                sketch = self._rough.made.get(node)
                self._sampled[lineage] = rows if sketch is None else self._total(node, sketch)
            misjudged = self._is_misjudged(lineage)
            rows = self._evidence.totals[lineage] if misjudged else self._sampled[lineage]
        if rows is None:
            return Size(most=facts.most)
        width = fixed_bytes(schema_of(node)) + sum(self._widths(node).values())
        return Size(rows, rows * width, facts.most)

    def _total(self, node: Node, sketch: Sketch) -> float:
        """Where no scan will correct it, a size is the most that the sample allows."""
        if self._mode == "scan":
            return sketch.total
        high = high_total(sketch, self._evidence.place(node).source_rows)
        most = self._facts(node).most
        return high if most is None else min(high, most)

    def _may_sketch(self, node: Node) -> bool:
        return self._mode != "choose" or not self._calls_user(node)

    def choose(
        self, candidates: Sequence[tuple[str, Node]], inputs: Sequence[Node], first_even: bool
    ) -> tuple[int, str] | None:
        """The index of the best of an operator's algorithms and why, if samples can tell."""
        if self._rough is None or not all(self._may_sketch(root) for _, root in candidates):
            return None
        if first_even and self._is_scanned(inputs):
            operator = self._evidence.lineage(candidates[-1][1])
            if self._on_trust and operator not in self._glanced:
                self._glanced[operator] = first_not_uneven(self._glance, candidates, inputs)
            if pick := self._glanced.get(operator):
                is_final = pick[0] == len(candidates) - 1
                if is_final or self._on_trust:
                    self._trusted |= not is_final
                    return pick
        return choose(self._rough, candidates, inputs, first_even)

    def is_contradicted(self) -> bool:
        """Whether to choose again, now that the scan decides.

        That is so if an algorithm was taken on trust, or the samples were wrong about a size.
        """
        again = (
            self._mode == "scan"
            and self._on_trust
            and (self._trusted or any(map(self._is_misjudged, self._sampled)))
        )
        self._on_trust = self._mode != "scan"
        return again

    def _is_misjudged(self, lineage: int) -> bool:
        sampled, counted = self._sampled[lineage], self._evidence.totals.get(lineage)
        if sampled is None or counted is None:
            return False
        return max(sampled, counted) > _MISJUDGED * min(sampled, counted)

    def forget_stages(self) -> None:
        """Drop the sketches that later plans take over: their stages may route differently."""
        self._evidence.kept.clear()

    def _is_scanned(self, inputs: Sequence[Node]) -> bool:
        """Whether `predict` will count where these large inputs go, and see enough to choose."""
        places, p = list(map(self._evidence.place, inputs)), self._evidence.scanner.p
        rows = [place.source_rows for place in places]
        large = sum(rows) > LARGE and min(rows) > CAP and all(place.front for place in places)
        drawn = rows_to_draw(sum(rows), p)
        return self._evidence.may_scan and large and can_rule_out_skew(rows, drawn, p)

    def predict(self, root: Node, stages: Sequence[Shuffle]) -> Forecast:
        """The loads of `stages`, and of the result `root`."""
        watch = Watch(self._glance, self._evidence.place)
        rough = None if self._mode == "choose" else self._rough
        return Forecaster(root, stages, self._evidence, rough, watch).forecast()


def _calls_user(node: Node, *inputs: bool) -> bool:
    users_router = isinstance(node, Shuffle) and not traits_of(node, 1).builtin
    return any(inputs) or is_function(node) or users_router


def _nothing_seen(node: Node) -> pa.Table | None:
    return None
