"""Sketching a plan: from samples of its first nodes, through one rule for each kind of node."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.base.user_code import summary
from mpcflow.logical.schemas import schema_of, traits_of
from mpcflow.physical import behaviour as does
from mpcflow.physical.nodes import Map, Node, Shuffle, Source, upstream
from mpcflow.predict.facts import Facts
from mpcflow.predict.front import (
    LARGE,
    Place,
    behaviour_of,
    has_own_lineage,
    is_function,
    lineage_of,
    place_of,
    sent_by,
    stays,
)
from mpcflow.predict.memo import Memo, feeds
from mpcflow.predict.needs import Needed, columns_read, in_order, united
from mpcflow.predict.passes.reservoir import Draw, Drawn, Finder
from mpcflow.predict.passes.samples import Samples
from mpcflow.predict.passes.scan import Scanner
from mpcflow.predict.rules import local, opaque
from mpcflow.predict.rules.groups import grouped
from mpcflow.predict.rules.matching import LookUp, Side
from mpcflow.predict.rules.pairs import joined
from mpcflow.predict.rules.stages import inboxes
from mpcflow.predict.rules.step import Step
from mpcflow.predict.sketch.sketch import CAP, Grade, Sketch, Unknown, of_drawn
from mpcflow.predict.sketch.spread import Spread

# In "sample" mode, a source of up to this many rows is read whole.
_WHOLE_SAMPLE = 100_000
# The rows that the sketches of a long plan may have together.
_ALL_SKETCHES = 1 << 25
# Of a large input, one row in so many is drawn, so that sketching costs a small part of a run.
_ONE_IN = 512
# More servers have smaller shares, and it takes more rows to see a key that would fill one.
_EACH_SERVER = 1024
# An estimate that may be off by more than this factor is none.
_HOPELESS = math.log(100)
# A function's true input takes a pass through all those before it, so a long chain gets samples.
_MOST_CHAINED = 16

# For a node and its key columns: some keys, and the node's rows that have them.
AtHand = dict[tuple[Node, tuple[str, ...]], tuple[pa.Table, Drawn]]


@dataclass
class Evidence:
    """What all sketchers of one plan share.

    `kept` has the latest sketch of each lineage, and whether it was made with leave to scan.
    `totals` has the rows of the lineages that a scan has counted. With `on_client`, no task runs.
    """

    scanner: Scanner
    may_scan: bool
    samples: Samples
    on_client: bool = False
    place: Memo[Place] = field(default_factory=lambda: Memo(place_of))
    lineage: Memo[int] = field(default_factory=lambda: Memo(lineage_of))
    kept: dict[int, tuple[Sketch, bool]] = field(default_factory=dict)
    totals: dict[int, int] = field(default_factory=dict)


class Sketcher:
    """Makes and keeps sketches. With a `rougher` one to fall back on, it may scan any input."""

    def __init__(
        self, evidence: Evidence, facts: Callable[[Node], Facts], rougher: Sketcher | None = None
    ) -> None:
        self._evidence, self._facts, self._rougher = evidence, facts, rougher
        self._scanner, self.place = evidence.scanner, evidence.place
        self._p, self._seed = evidence.scanner.p, evidence.scanner.seed
        self.made: dict[Node, Sketch] = {}
        self.failed: dict[Node, str] = {}
        self.spared: Collection[Node] = ()  # not to be run in full, though they are in the front
        self.at_hand: AtHand = {}

    def sketch(self, wanted: Mapping[Node, Collection[str]]) -> None:
        """Put each wanted node in `made`, with at least those columns, or else in `failed`."""
        needed = self.needs(wanted)
        self.make(needed, self._scanner.draw(self.draws(needed)))

    def needs(self, wanted: Mapping[Node, Collection[str]]) -> Needed:
        """The nodes that have yet to be sketched, with their columns."""
        needed: Needed = {}
        pending = [(node, set(columns)) for node, columns in wanted.items()]
        while pending:
            node, columns = pending.pop()
            if is_function(node) and not self._is_drawn(node):
                columns = set(schema_of(node).names)
            held = needed[node] if node in needed else self._columns_made(node)
            if node not in self.failed and (held is None or not columns <= held):
                needed[node] = columns | (held or set())
                pending += self._asks(node, needed[node])
        return needed

    def draws(self, needed: Needed) -> dict[Node, Draw]:
        """The samples that the workers must draw for `make`."""
        nodes = [n for n in needed if self._is_drawn(n) and (needed[n] or self._is_worth_a_pass(n))]
        most = max(CAP // 64, _ALL_SKETCHES // max(1, len(needed)))
        readers = frozenset().union(*(self.place(node).readers for node in nodes))
        usual = rows_to_draw(sum(reader.estimated_rows for reader in readers), self._p)
        caps = {n: CAP if self.place(n).source_rows <= CAP else usual for n in nodes}
        return {n: self._draw(n, in_order(n, needed[n]), min(most, caps[n])) for n in nodes}

    def make(self, needed: Needed, drawn: Mapping[Node, Drawn]) -> None:
        """Sketch the needed nodes, inputs first."""
        for node in upstream(needed, lambda node: [n for n in feeds(node) if n in needed]):
            if (held := self._columns_made(node)) is not None and needed[node] <= held:
                continue
            step = Step(node, in_order(node, needed[node]), self._p, self._seed)
            try:
                sketch = self._of_drawn(step, drawn[node]) if node in drawn else self._derive(step)
                if sketch.doubt > _HOPELESS:
                    raise Unknown("it rests on too many estimates")
                self._keep(node, _held_to(self._facts(node), sketch))
            except Unknown as error:
                self.failed[node] = str(error)
                self.made.pop(node, None)

    def _keep(self, node: Node, sketch: Sketch) -> None:
        self.made[node] = sketch
        if has_own_lineage(node):
            self._evidence.kept[self._evidence.lineage(node)] = sketch, self._rougher is not None

    def _recall(self, node: Node) -> None:
        """Take over a sketch of the same rows in another form of the plan, if it is as good."""
        sketch, scanned = self._evidence.kept.get(self._evidence.lineage(node), (None, False))
        if sketch is None or not has_own_lineage(node):
            return
        called = is_function(node) and not self._is_drawn(node)
        if scanned or called or self._rougher is None or sketch.grade > Grade.ESTIMATE:
            self.made[node] = sketch.select(in_order(node, sketch.table.column_names))

    def _columns_made(self, node: Node) -> set[str] | None:
        if node not in self.made:
            self._recall(node)
        return set(self.made[node].table.column_names) - {""} if node in self.made else None

    def _is_drawn(self, node: Node) -> bool:
        """Whether the workers sample this node, so that its inputs are not sketched."""
        place = self.place(node)
        if self._rougher is None:
            return self._is_read_whole(node) and not self._evidence.on_client
        copies = isinstance(node, Map) and place.copied
        return place.front and not (stays(node) or copies or node in self.spared)

    def _is_read_whole(self, node: Node) -> bool:
        most = CAP if self._evidence.may_scan else _WHOLE_SAMPLE
        return isinstance(node, Source) and self.place(node).source_rows <= most

    def _is_worth_a_pass(self, node: Node) -> bool:
        """Whether a draw of no columns would tell more than the metadata does."""
        large = isinstance(node, Source) and self.place(node).source_rows > CAP
        return not (large and self._facts(node).exact)

    def _draw(self, node: Node, columns: Sequence[str], most: int) -> Draw:
        place, facts = self.place(node), self._facts(node)
        cap = CAP if place.statistic else most
        behaviour, by = behaviour_of(node), _group_keys(node)
        # Each task keeps up to `cap` rows. The ceiling bounds what they all return together.
        rows = place.source_rows / 32
        if facts.total:
            rows = facts.total if facts.full else facts.total / 2
        shrinks = by or place.statistic or isinstance(behaviour, does.AtMost | does.Summarises)
        ceiling = 1.0 if shrinks else min(1.0, cap / max(rows, 1))
        return Draw(tuple(columns), cap, self._salt(node), ceiling, by)

    def _salt(self, node: Node, purpose: int = 0) -> int:
        return hash((self._seed, node.step, purpose)) % (1 << 31)

    def _of_drawn(self, step: Step, drawn: Drawn) -> Sketch:
        sketch = of_drawn(drawn, step.rng)
        if self.place(step.node).copied:
            spread = Spread.certain(np.full(self._p, drawn.counts[0]))
            return replace(sketch, everywhere=True, spread=spread)
        return replace(sketch, whole=_group_keys(step.node))

    def _asks(self, node: Node, wanted: set[str]) -> list[tuple[Node, set[str]]]:
        """The columns that the rule for `node` needs of each input."""
        if self._is_drawn(node) or not feeds(node):
            return []
        if self._is_opaque(node) and (self._is_near(node) or self._is_large(node)):
            return [(parent, set()) for parent in feeds(node)]
        return list(zip(feeds(node), columns_read(node, wanted), strict=True))

    def _inputs(self, asks: Iterable[tuple[Node, set[str]]]) -> list[Sketch]:
        inputs = []
        for parent, columns in asks:
            if parent in self.failed:
                raise Unknown(self.failed[parent])
            sketch = _held_to(self._facts(parent), self.made[parent])
            inputs.append(sketch.select(in_order(parent, columns)))
        return inputs

    def _derive(self, step: Step) -> Sketch:
        node = step.node
        if isinstance(node, Source):
            samples = self._evidence.samples
            return samples.whole(step) if self._is_read_whole(node) else samples.sketch(step)
        if not feeds(node):
            raise Unknown("it depends on the turns of a loop")
        inputs = self._inputs(self._asks(node, set(step.wanted)))
        if self._is_opaque(node):
            sketch = self._called(step, inputs)
        else:
            sketch = _guarded(partial(self._by_rule, step, inputs), node, inputs)
        return replace(sketch, missed=max(each.missed for each in [sketch, *inputs]))

    def _by_rule(self, step: Step, inputs: list[Sketch]) -> Sketch:
        node = step.node
        if not isinstance(node, Map):
            return inboxes(step, *inputs)
        match behaviour := node.kernel.behaviour:
            case does.RowWise():
                return local.row_wise(step, *inputs)
            case does.Filters():
                return local.filtered(step, *inputs)
            case does.KeepsRows():
                return local.reordered(step, *inputs)
            case does.AtMost():
                return local.at_most(step, behaviour, *inputs)
            case does.Concatenates():
                return local.concatenated(step, *inputs)
            case does.Summarises():
                return local.summarised(step, behaviour, *inputs)
            case does.Groups():
                return grouped(step, behaviour, *inputs)
            case does.Pairs():
                keys = behaviour.left_on, behaviour.right_on
                return joined(step, behaviour, *map(self._side, node.inputs, inputs, keys))
        return local.of_statistics(step, *inputs)

    def _side(self, node: Node, sketch: Sketch, on: tuple[str, ...]) -> Side:
        rows = node
        while isinstance(rows, Shuffle):
            rows = rows.data
        keys, _ = self.at_hand.get((sent_by(node), on), (None, None))
        return Side(sketch, on, self.place(rows).readers, self._look_up(node, sketch), keys)

    def _look_up(self, node: Node, sketch: Sketch) -> LookUp | None:
        """How to find all rows of `node` that have some keys, if a scan can."""
        while isinstance(node, Shuffle) and stays(node):
            node = node.data
        stage = node if isinstance(node, Shuffle) and not self._is_drawn(node) else None
        origin = node if stage is None else stage.data
        if self._rougher is None or not self._is_drawn(origin) or self.place(origin).copied:
            return None
        wanted = [name for name in sketch.table.column_names if name]

        def look_up(keys: pa.Table) -> Sketch:
            asks = self._asks(node, set(wanted)) or [(node, set(wanted))]
            draw = Draw(in_order(origin, asks[0][1]), 2 * CAP, self._salt(node, 1), among=keys)
            step = Step(node, wanted, self._p, self._seed)
            found = self._among(origin, draw, keys, step)
            return found if stage is None else inboxes(step, found, *self._inputs(asks[1:]))

        return look_up

    def _among(self, node: Node, draw: Draw, keys: pa.Table, step: Step) -> Sketch:
        """The rows with `keys`: from those at hand if they cover them, else by a pass."""
        held, drawn = self.at_hand.get((node, tuple(keys.column_names)), (None, None))
        covered = drawn and set(draw.columns) <= set(drawn.table.column_names)
        if drawn is None or not covered or (Finder(held)(keys) < 0).any():
            return of_drawn(self._scanner.draw({node: draw})[node], step.rng)
        found = of_drawn(drawn, step.rng).select(draw.columns).doubted(0)
        return found.pick(np.flatnonzero(Finder(keys)(found.table) >= 0)).recounted()

    def _is_opaque(self, node: Node) -> bool:
        """Whether only calls can tell. A built-in kernel on statistics is simply run."""
        if not isinstance(node, Map) or not isinstance(node.kernel.behaviour, does.Opaque):
            return False
        return not (node.kernel.builtin and self.place(node).statistic)

    def _is_near(self, node: Node) -> bool:
        """Whether a few servers' true inputs of `node` can be had, at a bounded cost."""
        places = [self.place(parent) for parent in feeds(node)]
        if self.place(node).statistic or not all(place.near for place in places):
            return False
        if self._evidence.on_client or self.place(node).functions > _MOST_CHAINED:
            return False
        if not self._evidence.may_scan:
            return self.place(node).source_rows <= _WHOLE_SAMPLE
        return self.place(node).source_rows <= LARGE or all(place.front for place in places)

    def _is_large(self, node: Node) -> bool:
        return self._rougher is not None and self.place(node).source_rows > LARGE

    def _called(self, step: Step, counts: list[Sketch]) -> Sketch:
        """From true inputs if they can be had. Only otherwise are the inputs' values sketched."""
        node = step.node
        sketch = opaque.on_true_inputs(step, counts, self._scanner) if self._is_near(node) else None
        if sketch is not None:
            return sketch
        asks = list(zip(feeds(node), columns_read(node, set(step.wanted)), strict=True))
        source = self._rougher if self._rougher and self._is_large(node) else self
        source.sketch(united(asks))
        inputs = list(map(_held_to, map(self._facts, feeds(node)), source._inputs(asks)))
        return _guarded(partial(opaque.on_sketches, step, inputs), node, inputs)


def rows_to_draw(rows: int, p: int) -> int:
    """The size of the samples that a scan takes from sources with so many `rows` in all."""
    return CAP if rows <= LARGE else min(CAP, max(CAP // 4, rows // _ONE_IN, _EACH_SERVER * p))


def _guarded(rule: Callable[[], Sketch], node: Node, inputs: Sequence[Sketch]) -> Sketch:
    """`rule()`. Rows that were made up can fail where true ones will not, so that is no error."""
    try:
        return rule()
    except Exception as error:
        literal = all(sketch.grade is Grade.LITERAL for sketch in inputs)
        users_router = isinstance(node, Shuffle) and not traits_of(node, 1).builtin
        expected = isinstance(error, MpcflowError | pa.ArrowException) or users_router
        if not expected or (literal and is_function(node)):
            raise
        reason = str(error) if isinstance(error, MpcflowError) else summary(error)
        first_line = reason.partition("\n")[0]
        raise Unknown(f"a try on a sample failed: {first_line}") from None


def _group_keys(node: Node) -> tuple[str, ...]:
    """The keys to sample a combiner's output by, so that the groups in the sample are whole."""
    behaviour = behaviour_of(node)
    return behaviour.keys if isinstance(behaviour, does.Groups) else ()


def _held_to(facts: Facts, sketch: Sketch) -> Sketch:
    """`sketch` with the counts that are known for certain."""
    if facts.exact and facts.caps is not None:
        return replace(sketch, spread=Spread.certain(facts.caps), counted=True)
    if facts.full and facts.most and sketch.total and not sketch.counted:
        return replace(sketch, spread=sketch.spread * (facts.most / sketch.total))
    return sketch
