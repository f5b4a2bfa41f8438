"""The compiler's passes in order, and the program that they give."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from mpcflow.compiler.lowering import Lowering
from mpcflow.compiler.naming import name_stages
from mpcflow.compiler.pruning import prune
from mpcflow.compiler.record import Record
from mpcflow.compiler.segments import Repeat, Segment, slot_for, split
from mpcflow.compiler.stateless import forget
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Node, Shuffle, Source, rewrite, upstream
from mpcflow.physical.properties import Properties


@dataclass(frozen=True)
class Round:
    """The stages of one round. `turn` is that of the innermost loop around it."""

    stages: Sequence[Shuffle]
    turn: int | None = None


@dataclass(frozen=True)
class Outline:
    """A program with one turn of each loop written out: what a plan shows and predicts."""

    root: Node
    rounds: Sequence[Round]

    @property
    def stages(self) -> list[Shuffle]:
        return [stage for each in self.rounds for stage in each.stages]


@dataclass(frozen=True)
class Program:
    """A compiled flow. Its last piece is a segment with one output: the result."""

    pieces: Sequence[Segment | Repeat]
    record: Record
    properties: Properties

    @property
    def schema(self) -> pa.Schema:
        return schema_of(self.outline.root)

    @cached_property
    def outline(self) -> Outline:
        held: dict[Node, Node] = {}
        rounds = list(_write_out(self.pieces, held, None))
        (result,) = self.segments[-1].outputs
        return Outline(held[result], rounds)

    @property
    def segments(self) -> list[Segment]:
        return [piece for piece in _walk(self.pieces) if isinstance(piece, Segment)]

    @property
    def loops(self) -> list[Repeat]:
        return [piece for piece in _walk(self.pieces) if isinstance(piece, Repeat)]

    @cached_property
    def reads(self) -> list[Source]:
        """The nodes that read a source. In the stateless model, several may have one step."""
        nodes = upstream(node for segment in self.segments for node in segment.outputs.values())
        return [node for node in nodes if isinstance(node, Source)]

    @cached_property
    def sources(self) -> list[Source]:
        return list({node.step: node for node in self.reads}.values())


def compile_flow(root: Node, lowering: Lowering) -> Program:
    """The stateful program of a bound logical plan."""
    lowered, record = lowering.lower(root)
    named = name_stages(lowered, record.owners)
    (pruned,) = prune({named: schema_of(named).names})
    return Program(split({slot_for(pruned): pruned}), record, lowering.properties(lowered))


def without_state(program: Program) -> Program:
    """The same program for servers that keep nothing from round to round."""
    taken = {stage.name for stage in program.outline.stages}

    def rewritten(piece: Segment | Repeat) -> Segment | Repeat:
        if isinstance(piece, Repeat):
            return replace(piece, body=[rewritten(inner) for inner in piece.body])
        roots = forget(list(piece.outputs.values()), taken, final=piece is program.pieces[-1])
        wanted = {root: schema_of(root).names for root in roots}
        pruned = dict(zip(wanted, prune(wanted), strict=True))
        return Segment(
            {slot: pruned[root] for slot, root in zip(piece.outputs, roots, strict=True)}
        )

    return replace(program, pieces=[rewritten(piece) for piece in program.pieces])


def _walk(pieces: Sequence[Segment | Repeat]) -> Iterator[Segment | Repeat]:
    for piece in pieces:
        yield piece
        if isinstance(piece, Repeat):
            yield from _walk(piece.body)


def _write_out(
    pieces: Sequence[Segment | Repeat], held: dict[Node, Node], turn: int | None
) -> Iterator[Round]:
    """The rounds of `pieces`, with each slot swapped for what `held` says fills it."""
    for piece in pieces:
        if isinstance(piece, Repeat):
            held.update({each.state: held[each.first] for each in piece.variables})
            yield from _write_out(piece.body, held, 1)
            continue
        stages = [stage for each in piece.rounds for stage in each]
        nodes = rewrite([*piece.outputs.values(), *stages], given=held)
        held.update(zip(piece.outputs, nodes, strict=False))
        written = dict(zip(stages, nodes[len(piece.outputs) :], strict=True))
        for each in piece.rounds:
            yield Round([s for s in map(written.get, each) if isinstance(s, Shuffle)], turn)
