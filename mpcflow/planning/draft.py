"""A draft: a flow compiled and predicted for one `p` and one choice of strategies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from mpcflow.compiler.program import Program
from mpcflow.compiler.record import Decision, Picks
from mpcflow.compiler.segments import result_step
from mpcflow.logical.fingerprints import fingerprint
from mpcflow.logical.lowering import Size
from mpcflow.logical.nodes import Join
from mpcflow.logical.schemas import schema_of, source_bytes
from mpcflow.optimizer.optimize import Optimized
from mpcflow.physical.nodes import Final, Node, Shuffle, upstream
from mpcflow.predict.forecast import Forecast, Load, Peak
from mpcflow.predict.properties.widths import row_width
from mpcflow.predict.sizes import is_misjudged
from mpcflow.predict.totals import summed

# An estimate is wrong if it is off by this factor, and matters from so many rows on.
_FAR_OFF, _MANY_ROWS = 10, 10_000


@dataclass(frozen=True)
class Draft:
    """`program` is what would run. `stateful` is the same before any stateless rewrite."""

    p: int
    logical: Optimized
    program: Program
    stateful: Program
    forecast: Forecast

    def rounds(self) -> list[list[Load]]:
        """The loads of each predicted round, in every predicted turn."""
        return [list(each.stages.values()) for each in self.forecast.rounds]

    def repicked(self, operator: Decision, strategy: str) -> Picks:
        """The draft's strategies, but `strategy` for `operator`."""
        return {**self.stateful.record.picks, operator.step: (strategy, "")}

    def sizes_shown(self) -> dict[bytes, Size]:
        """By fingerprint, the sizes that lowering went by and that predicting has shown better."""
        record, sizes = self.stateful.record, {}
        for side, estimated, rows in self._misestimated():
            if rows < estimated:  # a sample may have missed some, and broadcasting many is costly
                rows += estimated / _FAR_OFF**3
                sizes[fingerprint(side)] = Size(rows, rows * row_width(schema_of(side)))
        for node in upstream([self.logical.planned]) if self.forecast.peaks else ():
            step = record.outputs[node.step]
            if isinstance(node, Final):
                step = result_step(node.inputs[0], node.index)
            assumed, peak = record.sizes.get(fingerprint(node)), self.forecast.peaks.get(step)
            if assumed is not None and peak is not None and _tells_more(peak, assumed):
                size = peak.rows * row_width(schema_of(node))
                most = round(peak.rows) if peak.firm else assumed.most
                sizes[fingerprint(node)] = Size(peak.rows, size, most)
        return sizes

    def belies_estimates(self) -> bool:
        """Whether a join went by estimates, but a side is predicted to be far larger."""
        return any(rows > assumed for _, assumed, rows in self._misestimated())

    def _misestimated(self) -> Iterator[tuple[Node, float, float]]:
        """The sides of joins whose estimates are far from their predictions, with both."""
        outputs, estimates = self.stateful.record.outputs, self.logical.estimates
        for join in upstream([self.logical.planned]):
            if isinstance(join, Join) and all(map(estimates.rows, join.inputs)):
                for side in join.inputs:
                    assumed = estimates.rows(side) or 0
                    rows = self.forecast.step_rows.get(outputs[side.step], assumed)
                    if max(assumed, rows) > max(_FAR_OFF * min(assumed, rows), _MANY_ROWS):
                        yield side, assumed, rows

    @cached_property
    def estimated_rows(self) -> dict[int, float]:
        """By physical step, the optimizer's estimates, if they hold for all of several joins."""
        planned, outputs = upstream([self.logical.planned]), self.stateful.record.outputs
        rows = {node: self.logical.estimates.rows(node) for node in planned}
        joins = [rows[node] for node in planned if isinstance(node, Join)]
        return {outputs[n.step]: r for n, r in rows.items() if r} if joins and all(joins) else {}

    @property
    def rows(self) -> float:
        """The most rows that an operator is predicted to give, or to send in copies."""
        operators, known = self.program.record.operators, self.forecast.step_rows
        return max((max(known.get(o.output, 0), o.algorithm.sends) for o in operators), default=0)

    @property
    def bytes(self) -> float:
        """About the most that the servers have to deal with at once."""
        rounds = (summed(loads, "bytes") for loads in self.rounds() if _is_firm(loads))
        moved = (float(each.sum()) for each in rounds if each is not None)
        return max(source_bytes(self.program.sources), *moved, 0)


def _tells_more(peak: Peak, assumed: Size) -> bool:
    if assumed.rows is None or (peak.firm and assumed.most is None):
        return True
    return is_misjudged(assumed.rows, peak.rows)


def _is_firm(loads: Sequence[Load]) -> bool:
    return all(load.basis != "bound" for load in loads)


def loads_by_round(
    program: Program, forecast: Forecast, stages: Iterable[Shuffle] | None = None
) -> list[list[Load]]:
    """The loads that `forecast` gives for `stages` of `program` (all, if None), by round.

    A loop has its first turn only.
    """
    names = forecast.stages.keys() if stages is None else {stage.name for stage in stages}
    return [
        [forecast.stages[stage.name] for stage in each.stages if stage.name in names]
        for each in program.outline.rounds
    ]
