"""Sketching a plan: from samples of its first nodes, through the rule of each later one."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.base.user_code import summary
from mpcflow.logical.schemas import schema_of
from mpcflow.physical.nodes import Node, Shuffle, Source, upstream
from mpcflow.predict.estimators.calls import on_sketches, on_statistics, on_true_inputs
from mpcflow.predict.estimators.stages import inboxes
from mpcflow.predict.facts import Facts
from mpcflow.predict.graph import Unpredictable, has_users_router, inputs_of, is_function
from mpcflow.predict.passes.reservoir import Draw, Drawn
from mpcflow.predict.properties.columns import Needed, columns_read, in_order, united
from mpcflow.predict.properties.lineage import has_own_lineage
from mpcflow.predict.rules.rule import is_opaque, rule_of
from mpcflow.predict.sketch.sketch import Sketch, Unknown, are_literal, of_drawn
from mpcflow.predict.sketch.spread import Spread
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade
from mpcflow.predict.sketching.draws import draws_for
from mpcflow.predict.sketching.look_ups import LookUps
from mpcflow.predict.sketching.methods import Ask, Methods
from mpcflow.predict.sketching.statistics import Statistics

# An estimate that may be off by more than this factor is none.
_HOPELESS = math.log(100)


class Sketcher:
    """Makes and keeps sketches. With a `sampler` to fall back on, it may scan any input."""

    def __init__(
        self,
        statistics: Statistics,
        facts: Callable[[Node], Facts],
        sampler: Sketcher | None = None,
    ) -> None:
        self._statistics, self._facts, self._sampler = statistics, facts, sampler
        self._scanner, self.ancestry = statistics.scanner, statistics.ancestry
        self._p, self._seed = statistics.scanner.p, statistics.scanner.seed
        self.methods = Methods(statistics, scans=sampler is not None)
        self.look_ups = LookUps(statistics, self.methods, self._inputs)
        self.made: dict[Node, Sketch] = {}
        self.failed: dict[Node, str] = {}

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
            if is_opaque(node) and not self.methods.is_drawn(node):
                columns = set(schema_of(node).names)
            held = needed[node] if node in needed else self._columns_made(node)
            if node not in self.failed and (held is None or not columns <= held):
                needed[node] = columns | (held or set())
                pending += self.methods.asks(node, needed[node])
        return needed

    def draws(self, needed: Needed) -> dict[Node, Draw]:
        """The samples that the workers must draw for `make`."""
        nodes = filter(self.methods.is_drawn, needed)
        return draws_for(nodes, needed, self._statistics, self._facts)

    def make(self, needed: Needed, drawn: Mapping[Node, Drawn]) -> None:
        """Sketch the needed nodes, inputs first."""
        for node in upstream(needed, lambda node: [n for n in inputs_of(node) if n in needed]):
            if (held := self._columns_made(node)) is not None and needed[node] <= held:
                continue
            target = Target(node, in_order(node, needed[node]), self._p, self._seed)
            try:
                sketch = (
                    self._of_drawn(target, drawn[node]) if node in drawn else self._derive(target)
                )
                if sketch.uncertainty.error > _HOPELESS and not self._gives_any_range(node):
                    raise Unknown("it rests on too many estimates")
                self._keep(node, _held_to(self._facts(node), sketch))
            except Unknown as error:
                self.failed[node] = str(error)
                self.made.pop(node, None)

    def _gives_any_range(self, node: Node) -> bool:
        """Whether a wide range is better than none: it decides nothing, and no call was guessed."""
        return self.methods.scans and not self.ancestry(node).functions

    def _keep(self, node: Node, sketch: Sketch) -> None:
        self.made[node] = sketch
        if has_own_lineage(node) and sketch.uncertainty.error <= _HOPELESS:
            self._statistics.kept[self._statistics.lineage(node)] = sketch, self.methods.scans

    def _recall(self, node: Node) -> None:
        """Take over a sketch of the same rows in another form of the plan, if it is as good."""
        sketch, scanned = self._statistics.kept.get(self._statistics.lineage(node), (None, False))
        if sketch is None or not has_own_lineage(node):
            return
        called = is_opaque(node) and not self.methods.is_drawn(node)
        if scanned or called or not self.methods.scans or sketch.uncertainty.grade > Grade.ESTIMATE:
            self.made[node] = sketch.select(in_order(node, sketch.table.column_names))

    def _columns_made(self, node: Node) -> set[str] | None:
        if node not in self.made:
            self._recall(node)
        return set(self.made[node].table.column_names) - {""} if node in self.made else None

    def _of_drawn(self, target: Target, drawn: Drawn) -> Sketch:
        sketch = of_drawn(drawn, target.rng)
        if self.ancestry(target.node).copied:
            spread = Spread.certain(np.full(self._p, drawn.counts[0]))
            return replace(sketch, everywhere=True, spread=spread)
        return sketch.with_design(whole=rule_of(target.node).sample_by)

    def _inputs(self, asks: Iterable[Ask]) -> list[Sketch]:
        inputs = []
        for parent, columns in asks:
            if parent in self.failed:
                raise Unknown(self.failed[parent])
            sketch = _held_to(self._facts(parent), self.made[parent])
            inputs.append(sketch.select(in_order(parent, columns)))
        return inputs

    def _derive(self, target: Target) -> Sketch:
        node = target.node
        if isinstance(node, Source):
            samples, whole = self._statistics.samples, self.methods.is_read_whole(node)
            return samples.whole(target) if whole else samples.sketch(target)
        if isinstance(node, Unpredictable):
            raise Unknown(node.why)
        if not inputs_of(node):
            raise Unknown("it depends on the turns of a loop")
        inputs = self._inputs(self.methods.asks(node, set(target.wanted)))
        if self.methods.is_called(node):
            sketch = self._called(target, inputs)
        else:
            sketch = _guarded(partial(self._by_rule, target, inputs), node, inputs)
        missed = max(each.uncertainty.missed for each in [sketch, *inputs])
        return _if_dry(sketch, inputs).with_uncertainty(missed=missed)

    def _by_rule(self, target: Target, inputs: list[Sketch]) -> Sketch:
        if isinstance(target.node, Shuffle):
            return inboxes(target, *inputs)
        rule = rule_of(target.node)
        if rule.can_sketch:
            return rule.sketch(target, inputs, self.look_ups.side)
        return on_statistics(target, *inputs)

    def _called(self, target: Target, counts: list[Sketch]) -> Sketch:
        """From true inputs if they can be had. Only otherwise are the inputs' values sketched."""
        node = target.node
        if self.methods.gets_true_inputs(node):
            sketch = on_true_inputs(target, counts, self._scanner)
            if sketch is not None:
                return sketch
        asks = list(zip(inputs_of(node), columns_read(node, set(target.wanted)), strict=True))
        source = self._sampler if self._sampler and self.methods.gets_samples(node) else self
        source.sketch(united(asks))
        inputs = list(map(_held_to, map(self._facts, inputs_of(node)), source._inputs(asks)))
        return _guarded(partial(on_sketches, target, inputs), node, inputs)


def _guarded(rule: Callable[[], Sketch], node: Node, inputs: Sequence[Sketch]) -> Sketch:
    """`rule()`. Rows that were made up can fail where true ones will not, so that is no error."""
    try:
        return rule()
    except Exception as error:
        expected = isinstance(error, MpcflowError | pa.ArrowException) or has_users_router(node)
        if not expected or (are_literal(inputs) and is_function(node)):
            raise
        reason = str(error) if isinstance(error, MpcflowError) else summary(error)
        first_line = reason.partition("\n")[0]
        raise Unknown(f"a try on a sample failed: {first_line}") from None


def _if_dry(sketch: Sketch, inputs: Sequence[Sketch]) -> Sketch:
    """A sample with no rows left may have as many as its inputs' samples could have missed."""
    if len(sketch) or sketch.uncertainty.grade > Grade.ESTIMATE:
        return sketch
    high = max(each.unseen if len(each) else each.spread.high for each in [sketch, *inputs])
    return replace(sketch, spread=replace(sketch.spread, high=high))


def _held_to(facts: Facts, sketch: Sketch) -> Sketch:
    """`sketch` with the counts that are known for certain."""
    if facts.exact and facts.caps is not None:
        return replace(sketch, spread=Spread.certain(facts.caps)).with_uncertainty(counted=True)
    if facts.full and facts.most and sketch.total and not sketch.uncertainty.counted:
        return replace(sketch, spread=sketch.spread * (facts.most / sketch.total))
    return sketch
