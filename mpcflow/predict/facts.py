"""What follows from metadata alone: row counts that no value can change, and bounds."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mpcflow.logical.schemas import traits_of
from mpcflow.physical.behaviour import (
    AtMost,
    Concatenates,
    Groups,
    KeepsRows,
    RowWise,
    never_grows,
)
from mpcflow.physical.nodes import Map, Node, Shuffle, Source
from mpcflow.physical.routers import Traits

# Beyond this, a bound says nothing, and a sum of bounds could overflow.
_LARGEST_BOUND = 1 << 44


@dataclass(frozen=True)
class Facts:
    """No server has more rows than its `caps`, and together they have no more than `most`.

    With `exact`, each has just its cap; with `full`, together they have just `most`.
    `guess` stands in for the total where only a scan could count it.
    """

    caps: np.ndarray | None = None
    most: int | None = None
    exact: bool = False
    full: bool = False
    guess: float | None = None

    @property
    def total(self) -> float | None:
        """The rows of all servers, as far as metadata tells."""
        return self.most if self.full else self.guess


def counted(rows: np.ndarray) -> Facts:
    """The facts of a node with just these rows on each server."""
    return Facts(rows, int(rows.sum()), exact=True, full=True)


def facts_of(p: int, node: Node, *inputs: Facts) -> Facts:
    """The facts of `node`, given those of its inputs."""
    if isinstance(node, Source):
        return _of_source(node, p)
    if isinstance(node, Shuffle):
        return _of_stage(traits_of(node, p), inputs[0], p)
    return _of_map(node, inputs, p) if isinstance(node, Map) else Facts()


def _of_source(source: Source, p: int) -> Facts:
    reader = source.reader
    counts = reader.counts(p)
    if counts is not None:
        facts = counted(np.asarray(counts, np.int64))
    elif reader.rows is not None:
        facts = Facts(np.full(p, reader.rows), reader.rows, full=True)
    else:
        facts = Facts(guess=reader.estimated_rows)
    return Facts(facts.caps, facts.most) if source.conditions else facts


def _of_stage(traits: Traits, sent: Facts, p: int) -> Facts:
    if traits.stays:
        return sent
    if traits.copies is None:
        return Facts()
    if sent.most is None or sent.most * traits.copies > _LARGEST_BOUND:
        return Facts(guess=None if sent.total is None else sent.total * traits.copies)
    caps = np.full(p, sent.most)
    if traits.to_one is not None:
        caps[np.arange(p) != traits.to_one] = 0
    fixed = traits.to_all or traits.to_one is not None or p == 1 or sent.most == 0
    return Facts(caps, sent.most * traits.copies, exact=fixed and sent.full, full=sent.full)


def _of_map(node: Map, inputs: tuple[Facts, ...], p: int) -> Facts:
    behaviour, first = node.kernel.behaviour, inputs[0]
    if isinstance(behaviour, RowWise | KeepsRows):
        return first
    if isinstance(behaviour, AtMost):
        return first if behaviour.rows > _LARGEST_BOUND else _capped(first, behaviour.rows, p)
    if isinstance(behaviour, Concatenates):
        return _added(inputs)
    if isinstance(behaviour, Groups) and not behaviour.keys:
        if behaviour.combiner:
            return _capped(first, 1, p)
        gathered = first.caps is not None and not first.caps[1:].any()
        return counted(np.eye(1, p, dtype=np.int64)[0]) if gathered else _capped(Facts(), 1, p)
    return Facts(first.caps, first.most) if never_grows(behaviour) else Facts()


def _capped(facts: Facts, rows: int, p: int) -> Facts:
    if facts.caps is None or facts.most is None:
        return Facts(np.full(p, rows), rows * p)
    caps = np.minimum(facts.caps, rows)
    return counted(caps) if facts.exact else Facts(caps, min(facts.most, int(caps.sum())))


def _added(inputs: tuple[Facts, ...]) -> Facts:
    totals = [facts.total for facts in inputs if facts.total is not None]
    guessed = Facts(guess=sum(totals) if len(totals) == len(inputs) else None)
    caps = [facts.caps for facts in inputs if facts.caps is not None]
    most = sum(facts.most or 0 for facts in inputs)
    if len(caps) < len(inputs) or most > _LARGEST_BOUND:
        return guessed
    return replace(
        guessed,
        caps=np.sum(caps, axis=0),
        most=most,
        exact=all(facts.exact for facts in inputs),
        full=all(facts.full for facts in inputs),
    )
