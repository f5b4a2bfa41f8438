"""The rules for what a user declares with `rows=`.

A declaration says less than a built-in kernel does. A few calls on the sample show whether the
function acts like one that the analyzer knows. If not, it is estimated as if it declared nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.base.errors import MpcflowError
from mpcflow.compute.grouping.keys import factorize, null_keys
from mpcflow.compute.key_types import cast_keys
from mpcflow.compute.tables import concat, take
from mpcflow.logical.schemas import schema_of, trial_of
from mpcflow.physical.behaviour import Groups, Pairs
from mpcflow.physical.declarations.function import Declared
from mpcflow.physical.declarations.rows import Capped, Each, Joins, PerGroup, Rows, Same, Subset
from mpcflow.physical.declarations.values import matches
from mpcflow.physical.nodes import Map, Node, Source, upstream
from mpcflow.physical.server import Server
from mpcflow.predict.estimators.calls import on_sketches
from mpcflow.predict.estimators.cells import MOST_OUTPUT, by_cells
from mpcflow.predict.estimators.joins import Origins, joined
from mpcflow.predict.facts import LARGEST_BOUND, Facts, capped
from mpcflow.predict.rules.groups import GroupsRule
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.sketch import CAP, Sketch, are_literal
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade

R = TypeVar("R", bound=Rows)

_TRIED_ROWS = 512


class EachRule(Rule[R], of=Each):
    """A sample of the input gives a sample of the output."""

    worth_counting = True

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        sketch, *sides = inputs
        server, tables = _fullest(inputs)
        tried = _some(tables[0])
        growth = len(_function(target.node).call(target.server(server), tried, *tables[1:]))
        affordable = int(MOST_OUTPUT * max(1, len(tried)) / max(1, growth))
        if are_literal(inputs) and len(sketch) <= affordable:
            return target.on_each_server(inputs, Grade.LITERAL).thinned(target.rng)
        if not (are_literal(sides) and self._is_row_wise(target, server, tables)):
            return on_sketches(target, inputs)
        sketch = sketch.on_every_server().acted_on().thinned(target.rng, max(1, affordable))
        made = by_cells(target, sketch, sides)
        whole = sketch.design.whole
        return made.with_design(whole=whole if set(whole) <= _kept(target.node) else ())

    def _is_row_wise(self, target: Target, server: int, tables: Sequence[pa.Table]) -> bool:
        return True


class SubsetRule(EachRule[R], of=Subset):
    """As a filter, if the function is seen to keep each row by its own values."""

    def _is_row_wise(self, target: Target, server: int, tables: Sequence[pa.Table]) -> bool:
        part, *sides = tables
        pieces = [part.slice(0, 1 + len(part) // 3), part.slice(1 + len(part) // 3), part]
        return _function(target.node).is_independent(target.server(server), pieces, sides)


class SameRule(SubsetRule[Same], of=Same):
    """The counts stay, and so do the kept columns. The function is called only for others."""

    keeps_count = True
    counts_without_values = True
    worth_counting = False

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        if wanted <= _kept(node):
            return [wanted, *(set() for _ in node.inputs[1:])]
        return super().columns_read(node, wanted)

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        sketch, known = inputs[0], inputs[0].uncertainty
        if set(target.wanted) <= _kept(target.node):
            grade = min(known.grade, Grade.MULTISET) if target.wanted else known.grade
            return sketch.select(target.wanted).with_uncertainty(grade=grade)
        made = super().sketch(target, inputs, side_of)
        return replace(made, spread=sketch.spread).with_uncertainty(counted=known.counted)


class CappedRule(Rule[Capped], of=Capped):
    """A bound on each server's rows. Only calls tell more."""

    shrinks = True

    def facts(self, p: int, *inputs: Facts) -> Facts:
        most = self.behaviour.most
        return Facts() if most * p > LARGEST_BOUND else capped(Facts(), most, p)


class PerGroupRule(Rule[PerGroup], of=PerGroup):
    """As an aggregate, if each group gives one row. Otherwise whole groups are a sample."""

    combines = True

    @property
    def sample_by(self) -> tuple[str, ...]:
        return self.behaviour.keys if self.behaviour.gives_keys else ()

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        if wanted <= set(self.behaviour.keys) and self._on_first_rows(node):
            return [set(self.behaviour.keys)]
        return super().columns_read(node, wanted)

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        (sketch, *sides), keys = inputs, self.behaviour.keys
        groups = self._on_first_rows(target.node)
        if are_literal(inputs) and not (groups and set(target.wanted) <= set(keys)):
            return target.on_each_server(inputs, Grade.LITERAL).thinned(target.rng)
        if not (groups or sides):
            groups = self._as_aggregate(target.node, _fullest(inputs)[1][0])
        if groups:
            sketch = sketch.estimated(0, sketch.uncertainty.why or "from a sample")
            return GroupsRule(groups).sketch(target, [sketch], side_of)
        design = sketch.design
        all_there = design.rate >= 1 or (design.whole and set(design.whole) <= set(keys))
        if all_there and are_literal(sides) and np.allclose(sketch.weights, 1 / design.rate):
            return by_cells(target, sketch.on_every_server().acted_on(), sides, keys)
        return on_sketches(target, inputs)

    def _on_first_rows(self, node: Node) -> Groups | None:
        """Known before any sample is drawn, an aggregate of a large input needs only its keys."""
        if "aggregate" not in node.memo:
            node.memo["aggregate"] = None
            sources = (each for each in upstream([node]) if isinstance(each, Source))
            if len(node.inputs) == 1 and any(each.reader.estimated_rows > CAP for each in sources):
                with suppress(MpcflowError):  # rows that were not routed may fail
                    node.memo["aggregate"] = self._as_aggregate(node, trial_of(node.inputs[0]))
        return node.memo["aggregate"]

    def _as_aggregate(self, node: Node, part: pa.Table) -> Groups | None:
        """If the groups of `part` give a row each, with its key, and so does one large group."""
        keys = self.behaviour.keys
        if len(part) < 2 or not set(keys) <= _same_type(node, 0):
            return None
        call, rows = partial(_function(node).call, Server(0, 1)), _some(part)
        once, distinct = call(rows), take(rows.select(keys), factorize(rows.select(keys))[1])
        if len(once) != len(distinct) or not matches(distinct, once.select(keys))[1].all():
            return None
        if len(call(_with_keys(rows, take(distinct, np.zeros(len(rows), int))))) != 1:
            return None
        twice = call(concat([rows, rows], rows.schema))
        additive = tuple(name for name in once.column_names if _doubles(once[name], twice[name]))
        return Groups(keys, additive, combiner=not self.behaviour.whole)


class JoinsRule(Rule[Joins], of=Joins):
    """As a built-in join, for the columns that are kept or that are seen to be copied."""

    @property
    def join_keys(self) -> Sequence[tuple[str, ...]]:
        return self.behaviour.keys, self.behaviour.keys

    @property
    def pairs_rows(self) -> bool:
        return True

    @property
    def only_pairs(self) -> bool:
        return True

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        if not wanted <= set(_function(node).keeps):
            return super().columns_read(node, wanted)
        names = (schema_of(parent).names for parent in node.inputs)
        return [{*self.behaviour.keys, *wanted.intersection(each)} for each in names]

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        keys, kept = self.behaviour.keys, _function(target.node).keeps
        left = inputs[0].table.column_names
        origins: dict[str, Origins] = {n: (n, None) if n in left else (None, n) for n in kept}
        guessed = not set(target.wanted) <= set(kept)
        if guessed:
            origins = self._copied(target, *(sketch.table for sketch in inputs)) | origins
        if not set(target.wanted) <= set(origins):
            return on_sketches(target, inputs)
        sides = map(side_of, target.node.inputs, inputs, self.join_keys)
        made = joined(target, Pairs(keys, keys, "inner", False, origins), *sides)
        # The run checks how many rows there are, but not how often each kept value comes.
        if not target.wanted:
            return made
        counted = made.uncertainty.counted
        made = made.estimated(0, made.uncertainty.why or "from a sample of the pairs")
        return made.with_uncertainty(counted=counted)

    def _copied(self, target: Target, left: pa.Table, right: pa.Table) -> dict[str, Origins]:
        """The columns that come out as they went in, when some rows are given one partner each."""
        keys = self.behaviour.keys
        first = factorize(left.select(keys))[1]
        first = first[~null_keys(take(left.select(keys), first))][: min(_TRIED_ROWS, len(right))]
        if not len(first):
            return {}
        left = take(left, first)
        right = _with_keys(right.slice(0, len(left)), left.select(keys))
        result = _function(target.node).call(target.server(0), left, right)

        def is_copy(name: str, side: pa.Table) -> bool:
            return name in side.column_names and bool(
                matches(side.select([name]), result.select([name]))[1].all()
            )

        return {
            name: (name, None) if is_copy(name, left) else (None, name)
            for name in result.column_names
            if is_copy(name, left) or is_copy(name, right)
        }


def _function(node: Node) -> Declared:
    assert isinstance(node, Map) and isinstance(node.kernel, Declared)
    return node.kernel


def _same_type(node: Node, side: int) -> set[str]:
    """The columns that the output shares with an input, by name and type."""
    given = {(field.name, field.type) for field in schema_of(node.inputs[side])}
    return {field.name for field in schema_of(node) if (field.name, field.type) in given}


def _kept(node: Node) -> set[str]:
    return _same_type(node, 0).intersection(_function(node).keeps)


def _fullest(inputs: Sequence[Sketch]) -> tuple[int, list[pa.Table]]:
    """The server with the most sampled rows, and its parts."""
    server = int(np.diff(inputs[0].starts).argmax())
    return server, [sketch.part(server) for sketch in inputs]


def _some(part: pa.Table) -> pa.Table:
    return take(part, np.arange(0, len(part), 1 + len(part) // _TRIED_ROWS))


def _with_keys(rows: pa.Table, keys: pa.Table) -> pa.Table:
    for name in keys.column_names:
        at = rows.schema.get_field_index(name)
        rows = rows.set_column(at, name, cast_keys(keys[name], rows.field(at).type))
    return rows


def _doubles(once: pa.ChunkedArray, twice: pa.ChunkedArray) -> bool:
    if not any(test(once.type) for test in (pa.types.is_integer, pa.types.is_floating)):
        return False
    a, b = (pc.sum(pc.abs(x.cast(pa.float64(), safe=False))).as_py() or 0 for x in (once, twice))
    return bool(a and np.isclose(2 * a, b))
