"""The rows and bytes that each server has of each node, filled in between the predicted loads."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpcflow.compiler.segments import Repeat, Segment
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical.behaviour import AtMost, Concatenates, Groups, Packs, Summarises
from mpcflow.physical.nodes import Map, Node, Shuffle, Slot, Source, upstream
from mpcflow.planning.draft import Draft
from mpcflow.predict.forecast import Forecast, Load, Pairing
from mpcflow.predict.properties.widths import fixed_bytes, widths_of
from mpcflow.runtime.task.failures import When


@dataclass(frozen=True)
class Volume:
    """A node's `rows` on each server, in the turn in which it has the most.

    A row has `fixed` bytes, and `widths` more in the columns whose values differ in size.
    """

    rows: np.ndarray
    fixed: int
    widths: Mapping[str, float]

    @property
    def width(self) -> float:
        return self.fixed + sum(self.widths.values())

    @property
    def bytes(self) -> np.ndarray:
        return self.rows * self.width

    def of_columns(self, schema: pa.Schema) -> Volume:
        widths = {name: width for name, width in self.widths.items() if name in schema.names}
        return Volume(self.rows, fixed_bytes(schema), widths)


@dataclass(frozen=True)
class Occurrence:
    """A stage's load in one round."""

    load: Load
    when: When


def is_known(load: Load) -> bool:
    """Whether a load says where rows go. A bound lets every server have them all."""
    return load.basis in ("exact", "estimate")


def heaviest(forecast: Forecast) -> dict[str, Occurrence]:
    """For each stage, the round in which it gives a server the most."""
    found: dict[str, Occurrence] = {}
    for index, each in enumerate(forecast.rounds, 1):
        for name, load in each.stages.items():
            if name not in found or _most(load) > _most(found[name].load):
                found[name] = Occurrence(load, When(index, each.turn))
    return found


def _most(load: Load) -> float:
    return load.rows.max() if is_known(load) and load.rows is not None else -1


def volumes(draft: Draft) -> dict[Node, Volume]:
    """The volume of every node of the draft's segments."""
    found: dict[Node, Volume] = {}
    loads = {name: each.load for name, each in heaviest(draft.forecast).items()}
    (result,) = draft.program.segments[-1].outputs.values()

    def load_of(node: Node) -> Load:
        if isinstance(node, Shuffle):
            return loads.get(node.name, Load())
        return draft.forecast.output if node is result else Load()

    def fill(pieces: Sequence[Segment | Repeat]) -> None:
        for piece in pieces:
            if isinstance(piece, Repeat):
                found.update({each.state: found[each.first] for each in piece.variables})
                fill(piece.body)
                for each in piece.variables:  # a later turn starts from what one has made
                    both = found[each.first], found[each.new]
                    found[each.state] = max(both, key=lambda volume: volume.bytes.max())
                fill(piece.body)
                found.update({each.result: found[each.new] for each in piece.variables})
                continue
            for node in upstream(piece.outputs.values()):
                if not isinstance(node, Slot):
                    found[node] = _volume(draft, node, [found[n] for n in node.inputs], load_of)
            found.update({slot: found[node] for slot, node in piece.outputs.items()})

    fill(draft.program.pieces)
    return found


def _volume(
    draft: Draft, node: Node, inputs: Sequence[Volume], load_of: Callable[[Node], Load]
) -> Volume:
    widths = widths_of(lambda node: node.memo.get("trial"), node, *(v.widths for v in inputs))
    fixed, load = fixed_bytes(schema_of(node)), load_of(node)
    if is_known(load) and load.rows is not None:
        rows = load.rows.astype(float)
        if load.bytes is not None and rows.any() and (guess := sum(widths.values())):
            varying = max(0.0, load.bytes.sum(dtype=float) / rows.sum() - fixed)
            widths = {name: width * varying / guess for name, width in widths.items()}
    elif isinstance(node, Source):
        rows = _dealt(node, draft.p)
    elif isinstance(node, Shuffle):
        rows = _routed(node, inputs[0].rows)
    else:
        assert isinstance(node, Map)
        rows, peak = _computed(node, inputs), draft.forecast.peaks.get(node.step)
        total = peak.rows if peak else draft.forecast.step_rows.get(node.step)
        total = draft.estimated_rows.get(node.step) if total is None else total
        if total is not None and rows.any():
            rows = _scaled(rows, total, load_of(node.inputs[0]).pairing)
    return Volume(rows, fixed, widths)


def _scaled(rows: np.ndarray, total: float, pairing: Pairing | None) -> np.ndarray:
    """`total` rows, spread as `rows` are; but a join's heaviest key has its pairs on one server."""
    top = pairing.top if pairing else None
    if not top or top.server is None:
        return rows * (total / rows.sum())
    scaled = rows * (max(0.0, total - top.rows) / rows.sum())
    scaled[top.server] += min(total, top.rows)
    return scaled


def _dealt(source: Source, p: int) -> np.ndarray:
    reader = source.reader
    counts = reader.counts(p)
    rows = np.full(p, reader.estimated_rows / p) if counts is None else counts.astype(float)
    if skipped := reader.skipped(source.conditions):  # what is left may lie on few servers
        rows *= np.cumsum(rows) - rows < rows.sum() - skipped
    return rows


def _routed(stage: Shuffle, sent: np.ndarray) -> np.ndarray:
    """With no prediction, rows spread as evenly as the router lets them."""
    p = len(sent)
    traits = traits_of(stage, p)
    if traits.stays:
        return sent
    if traits.to_one is not None:
        return np.where(np.arange(p) == traits.to_one, sent.sum(), 0.0)
    return np.full(p, sent.sum() * (1 if traits.to_all else (traits.copies or 1) / p))


def _computed(node: Map, inputs: Sequence[Volume]) -> np.ndarray:
    """With no prediction, a kernel gives about as many rows as its largest input has.

    A control stage beside its first input only informs it.
    """
    behaviour, given = node.kernel.behaviour, [each.rows for each in inputs]
    if isinstance(behaviour, Concatenates):
        return np.sum(given, axis=0)
    if isinstance(behaviour, AtMost):
        return np.minimum(given[0], behaviour.rows)
    if isinstance(behaviour, Groups) and not behaviour.keys:
        return np.minimum(given[0], 1)
    if isinstance(behaviour, Packs):
        return np.ceil(given[0] / behaviour.rows)
    if isinstance(behaviour, Summarises):
        return np.sqrt(given[0])
    sides = zip(node.inputs[1:], given[1:], strict=True)
    data = [rows for side, rows in sides if not (isinstance(side, Shuffle) and side.control)]
    return np.max([given[0], *data], axis=0)
