"""Estimating each node of a logical plan from its inputs, and the rows that it sends."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial, singledispatchmethod

from mpcflow.expr.nodes import Column, Term
from mpcflow.expr.terms import columns_of, conjunction, substituted
from mpcflow.logical import nodes
from mpcflow.logical.schemas import schema_of
from mpcflow.optimizer.estimates.sizes import (
    Estimate,
    Values,
    distinct,
    guessed_share,
    join_rows,
    key_space,
    sent_ahead,
    sent_by_join,
)
from mpcflow.optimizer.estimates.sources import Sampler, Sources
from mpcflow.optimizer.joins.conditions import PADDED
from mpcflow.optimizer.joins.sides import SIDES, own_columns
from mpcflow.physical.behaviour import never_grows
from mpcflow.physical.nodes import Map, Node, Shuffle, Source, upstream
from mpcflow.physical.reader import Reader

_Found = tuple[Estimate, float]  # and the rows that the node sends
_PICKED = 0.1  # the share of groups that a condition is taken to keep


@dataclass(frozen=True)
class _Stream:
    """A source's rows after row-wise steps: `terms` and `conditions` are in its columns.

    The `share` of them passes the conditions.
    """

    source: Source
    terms: dict[Term, Term]
    conditions: tuple[Term, ...] = ()
    share: float = 1


class Estimator:
    """Estimates for `p` servers. Behind a user's function or a loop there are none."""

    def __init__(self, p: int, sampler: Sampler | None) -> None:
        self.p, self.sources = p, Sources(sampler)
        self._found: dict[Node, _Found | None] = {}
        self._streams: dict[Node, _Stream] = {}

    def __call__(self, root: Node) -> Estimate | None:
        for node in upstream([root], lambda node: () if node in self._found else node.inputs):
            if node not in self._found:
                inputs = [self._found[parent] for parent in node.inputs]
                known = [each[0] for each in inputs if each]
                self._found[node] = self._of(node, *known) if all(inputs) else None
        found = self._found[root]
        return found and found[0]

    def sent(self, root: Node) -> float:
        """The rows that the plan's stages receive, as far as there are estimates."""
        return sum(map(self.sent_by, upstream([root])))

    def sent_by(self, node: Node) -> float:
        """The same for one node's own stages."""
        self(node)
        found = self._found[node]
        return found[1] if found else 0

    @singledispatchmethod
    def _of(self, node: Node, *inputs: Estimate) -> _Found | None:
        """An operator that keeps its first input's rows, and sends them once."""
        if not isinstance(node, nodes.Operator | Shuffle):
            return None
        moves = not isinstance(node, nodes.RowIndex | nodes.PrefixSum)
        kept = _like(node, inputs[0])
        return replace(kept, hashed=frozenset()), moves * sum(each.rows for each in inputs)

    @_of.register
    def _(self, node: Map, *inputs: Estimate) -> _Found | None:
        if not never_grows(node.kernel.behaviour):
            return None
        return _like(node, Estimate(inputs[0].rows, {})), 0

    @_of.register
    def _(self, node: Source) -> _Found:
        reader, rows = node.reader, max(node.reader.estimated_rows, 1)
        self._streams[node] = _Stream(node, {})
        return Estimate(rows, {n: self._read(reader, Column(n)) for n in schema_of(node).names}), 0

    def _read(self, reader: Reader, term: Term) -> Values:
        count = partial(self.sources.distinct, reader, term)
        return Values(count, max(reader.estimated_rows, 1), origin=(reader, term))

    def _computed(self, term: Term, rows: Estimate) -> Values:
        read = {name: rows.columns[name] for name in columns_of(term)}
        if len(read) != 1:
            return Values(lambda: distinct(list(read.values()), rows.rows), rows.rows)
        ((name, values),) = read.items()
        if values.origin is None:
            return values
        reader, inner = values.origin
        made = self._read(reader, substituted(term, {Column(name): inner}))
        return replace(made, most=values.most)

    @_of.register
    def _(self, node: nodes.Projection, rows: Estimate) -> _Found:
        outputs = node.outputs(schema_of(node.inputs[0]))
        if stream := self._streams.get(node.inputs[0]):
            terms: dict[Term, Term] = {
                Column(name): stream.terms.get(term, term)
                if isinstance(term, Column)
                else substituted(term, stream.terms)
                for name, term in outputs.items()
            }
            self._streams[node] = replace(stream, terms=terms)
        copies = rows.renamed({n: t.name for n, t in outputs.items() if isinstance(t, Column)})
        made = {n: self._computed(t, rows) for n, t in outputs.items() if n not in copies.columns}
        return replace(copies, columns={**copies.columns, **made}), 0

    @_of.register
    def _(self, node: nodes.Filter, rows: Estimate) -> _Found:
        if stream := self._streams.get(node.inputs[0]):
            conditions = (*stream.conditions, substituted(node.condition, stream.terms))
            share = self.sources.passing(stream.source.reader, conjunction(conditions))
            if share is not None:
                self._streams[node] = replace(stream, conditions=conditions, share=share)
                return rows.cut_to(rows.rows * min(share / stream.share, 1)), 0
        share = guessed_share(node.condition, lambda name: rows.groups([name]))
        if _picks_groups(node):
            share = min(share, _PICKED)
        return rows.cut_to(rows.rows * share), 0

    @_of.register
    def _(self, node: nodes.Union, *inputs: Estimate) -> _Found:
        rows, largest = sum(each.rows for each in inputs), max(inputs, key=lambda each: each.rows)
        return Estimate(
            rows, {n: replace(v, most=math.inf, origin=None) for n, v in largest.columns.items()}
        ), 0

    @_of.register
    def _(self, node: nodes.Limit | nodes.TopK, rows: Estimate) -> _Found:
        return rows.cut_to(min(rows.rows, node.rows)), min(rows.rows, node.rows * self.p)

    @_of.register
    def _(self, node: nodes.Aggregate | nodes.Distinct, rows: Estimate) -> _Found:
        every = isinstance(node, nodes.Distinct) and not node.keys
        keys = frozenset(rows.columns if every else node.keys)
        groups = rows.groups(keys)
        columns = {
            key: replace(rows.columns[key], most=min(rows.columns[key].most, rows.rows))
            for key in keys
        }
        if len(keys) == 1:  # the key is now unique
            (key,) = keys
            count = rows.columns[key].in_table
            columns = {key: Values(lambda: count, count, origin=rows.columns[key].origin)}
        in_place = [key for key in rows.hashed if key <= keys]
        result = _like(node, Estimate(groups, columns, frozenset(in_place or [keys])))
        combined = groups * self.p * -math.expm1(-rows.rows / groups / self.p)
        return result, 0 if in_place else combined

    @_of.register
    def _(self, node: nodes.Prefilter, rows: Estimate, keys: Estimate) -> _Found:
        count = keys.groups(node.keys[1])
        share = count / key_space([_keys(rows, node.keys[0]), _keys(keys, node.keys[1])])
        kept = rows.cut_to(rows.rows * min(share, 1))
        # The keys that are left all have partners, so the join must not count them out again.
        left = {
            own: replace(
                kept.columns[own],
                count=partial(min, kept.groups([own]), keys.groups([other])),
                table_rows=count,
            )
            for own, other in zip(*node.keys, strict=True)
        }
        if stream := self._streams.get(node.inputs[0]):
            self._streams[node] = stream
        sent = sent_ahead(count, frozenset(node.keys[1]) in keys.hashed, self.p)
        return replace(kept, columns={**kept.columns, **left}), sent

    @_of.register
    def _(self, node: nodes.Join, left: Estimate, right: Estimate) -> _Found:
        how, on, sides = node.request.how, node.request.on, (left, right)
        keys = [_keys(side, names) for side, names in zip(sides, on, strict=True)]
        space, share = key_space(keys), 1.0
        if node.condition is not None:
            paired = {
                name: sides[side].groups([old])
                for side in SIDES
                for name, old in own_columns(node, side, of_pairs=True).items()
                if name in columns_of(node.condition)
            }
            share = guessed_share(node.condition, paired.__getitem__)
        pairs = left.rows * right.rows / space * share
        rows = join_rows(how, left.rows, right.rows, pairs, distinct(*keys[1]) / space)
        in_place = [frozenset(names) in side.hashed for side, names in zip(sides, on, strict=True)]
        sent, stays = sent_by_join(how, [left.rows, right.rows], in_place, bool(on[0]), self.p)
        columns: dict[str, Values] = {}
        hashed: set[frozenset[str]] = set()
        for side, estimate in enumerate(sides):
            if stays != side:
                lying = [frozenset(on[side])] if stays is None else []
                estimate = replace(estimate, hashed=frozenset(lying))
            kept = estimate.cut_to(min(estimate.rows, rows)).renamed(own_columns(node, side))
            if side in PADDED.get(how, ()):  # with nulls that no sample shows
                columns |= {n: replace(v, origin=None) for n, v in kept.columns.items()}
            else:
                columns |= kept.columns
            hashed |= kept.hashed
        return _like(node, Estimate(rows, columns, frozenset(hashed))), sent


def _keys(estimate: Estimate, names: tuple[str, ...]) -> tuple[list[Values], float]:
    return [estimate.columns[name] for name in names], estimate.rows


def _like(node: Node, known: Estimate) -> Estimate:
    """`known` with the node's columns. One that it lacks may be different in every row."""
    unknown = Values.of(known.rows)
    columns = {name: known.columns.get(name, unknown) for name in schema_of(node).names}
    return replace(known, columns=columns)


def _picks_groups(node: nodes.Filter) -> bool:
    """Whether it holds one result of an aggregate against constants, as HAVING does."""
    below = node.inputs[0]
    while isinstance(below, nodes.Projection):
        below = below.inputs[0]
    return isinstance(below, nodes.GroupedAggregate) and len(columns_of(node.condition)) == 1
