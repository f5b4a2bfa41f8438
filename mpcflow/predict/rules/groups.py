"""The rule for a kernel that gives one row for each group."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpcflow.compute.tables import take
from mpcflow.physical.behaviour import Groups
from mpcflow.predict.estimators.distinct import group_weights, is_sorted, sightings, unseen_groups
from mpcflow.predict.facts import Facts, capped, counted
from mpcflow.predict.passes.reservoir import Finder
from mpcflow.predict.rules.rule import Rule, SideOf
from mpcflow.predict.sketch.sketch import Sketch, keys_on_servers
from mpcflow.predict.sketch.target import Target
from mpcflow.predict.sketch.uncertainty import Grade

# A combiner may skip a part of which it would leave more than this share.
_NEARLY_DISTINCT = 0.7


class GroupsRule(Rule[Groups], of=Groups):
    """The groups of the sample, and an estimate of how many more there are."""

    combines = True

    @property
    def sample_by(self) -> tuple[str, ...]:
        """A combiner's output is sampled by its keys, so that the groups are whole."""
        return self.behaviour.keys

    def facts(self, p: int, *inputs: Facts) -> Facts:
        (first,) = inputs
        if self.behaviour.keys:
            return super().facts(p, first)
        if self.behaviour.combiner:
            return capped(first, 1, p)
        gathered = first.caps is not None and not first.caps[1:].any()
        return counted(np.eye(1, p, dtype=np.int64)[0]) if gathered else capped(Facts(), 1, p)

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """One row for each group in the sample. The rarest stand for those that it has missed."""
        (sketch,), behaviour = inputs, self.behaviour
        just_keys = set(target.wanted) <= set(behaviour.keys)
        if sketch.uncertainty.grade is Grade.LITERAL:
            if behaviour.combiner or sketch.everywhere or not (just_keys and behaviour.keys):
                return target.on_each_server([sketch], Grade.LITERAL)
            return sketch.select(target.wanted).pick(sketch.groups(behaviour.keys)[1]).recounted()
        sketch = sketch.on_every_server()
        codes, first = sketch.groups(behaviour.keys)
        hits, design = sightings(sketch, codes), sketch.design
        all_there = design.rate >= 1 or (design.whole and set(design.whole) <= set(behaviour.keys))
        if all_there:
            weights, error = np.full(len(first), 1 / design.rate), 0.0
        else:
            weights, error = group_weights(sketch, codes, hits)
            weights = _within_all_keys(sketch, behaviour.keys, first, weights)
            if design.spaced and behaviour.keys and is_sorted(sketch.table[behaviour.keys[0]]):
                # Short runs of one key fall between the sampled rows, and look like single rows.
                error += 1.5 * float(np.mean(hits == 1))
        # Behind a join of samples, a row may stand for a small chance of one.
        weights = np.minimum(weights, np.bincount(codes, sketch.weights))
        result = sketch.select(target.wanted if just_keys else ()).pick(first, weights)
        result = replace(result, heavy=None).with_design(hits=None, clusters=None, runs=False)
        if not just_keys:
            result = _with_values(target, behaviour, sketch, result, codes, first)
        if behaviour.combiner:
            kept = weights.sum() / max(sketch.weights.sum(), 1)
            result = result.with_design(hits=hits).estimated(
                -math.log(kept) if kept > _NEARLY_DISTINCT else 0
            )
        elif not all_there:
            result = result.with_design(
                rate=min(1, len(first) / weights.sum()) if len(first) else design.rate
            )
        if error or not behaviour.keys or result.uncertainty.grade is Grade.ESTIMATE:
            result = result.estimated(
                error, sketch.uncertainty.why or "the order of the rows is not known"
            )
        return result.recounted(sketch.spread)


def _within_all_keys(
    sketch: Sketch, keys: Sequence[str], first: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """`weights`, cut where a server would have more groups than all servers have keys."""
    index = sketch.index(keys)
    if len(index.first) == len(first):
        return weights
    most = len(index.first) + sum(unseen_groups(sightings(sketch, index.codes), sketch.design.rate))
    servers = sketch.servers[first]
    seen, missed = np.bincount(servers), np.bincount(servers, weights - 1)
    return 1 + (weights - 1) * np.minimum(1, (most - seen) / np.maximum(missed, 1e-9))[servers]


def _with_values(
    target: Target,
    behaviour: Groups,
    sketch: Sketch,
    groups: Sketch,
    codes: np.ndarray,
    first: np.ndarray,
) -> Sketch:
    """`groups` with the columns that the real kernel computes from their sampled rows."""
    keyed = replace(target, wanted=list(dict.fromkeys([*behaviour.keys, *target.wanted])))
    made = keyed.on_each_server([sketch], Grade.ESTIMATE)
    wanted = take(keys_on_servers(sketch.table, behaviour.keys, sketch.servers), first)
    rows = Finder(keys_on_servers(made.table, behaviour.keys, made.servers))(wanted)
    table = made.select(target.wanted).pick(rows).table
    growth = np.bincount(codes, sketch.weights) / np.bincount(codes) / groups.weights
    additive = [name for name in behaviour.additive if name in target.wanted]
    for name in additive:
        at = table.schema.get_field_index(name)
        table = table.set_column(at, table.field(at), _scaled(table[name], growth))
    value_error = groups.uncertainty.value_error
    if not (behaviour.combiner or sketch.design.whole) and len(groups):
        # A group's total is off where the sample has only a few of its rows.
        noise = np.average(sightings(sketch, codes) ** -0.5, weights=groups.weights)
        value_error += float(noise) * -math.log(sketch.design.rate)
    return replace(groups.estimated(0.02), table=table).with_uncertainty(value_error=value_error)


def _scaled(column: pa.ChunkedArray, factors: np.ndarray) -> pa.ChunkedArray | pa.Array:
    kind = column.type
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if not numeric or np.allclose(factors, 1):
        return column
    values = column.cast(pa.float64(), safe=False).fill_null(0).to_numpy() * factors
    values = np.round(values) if pa.types.is_integer(kind) else values
    return pa.array(values, mask=column.is_null().to_numpy()).cast(kind, safe=False)
