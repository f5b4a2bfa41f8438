"""The facts of each kind of node."""

from __future__ import annotations

import numpy as np

from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Map, Node, Shuffle, Source
from mpcflow.physical.routers import Traits
from mpcflow.predict.facts import LARGEST_BOUND, Facts, counted
from mpcflow.predict.rules.rule import rule_of


def facts_of(p: int, node: Node, *inputs: Facts) -> Facts:
    """The facts of `node`, given those of its inputs."""
    if isinstance(node, Source):
        return _of_source(node, p)
    if isinstance(node, Shuffle):
        return _of_stage(traits_of(node, p), inputs[0], p)
    return rule_of(node).facts(p, *inputs) if isinstance(node, Map) else Facts()


def _of_source(source: Source, p: int) -> Facts:
    reader = source.reader
    counts = reader.counts(p)
    if counts is not None:
        facts = counted(np.asarray(counts, np.int64))
    elif reader.rows is not None:
        facts = Facts(np.full(p, reader.rows), reader.rows, full=True)
    else:
        facts = Facts(guess=reader.estimated_rows)
    if not source.conditions:
        return facts
    if facts.caps is None or facts.most is None:
        return Facts()
    most = facts.most - reader.skipped(source.conditions)
    return Facts(np.minimum(facts.caps, most), most)


def _of_stage(traits: Traits, sent: Facts, p: int) -> Facts:
    if traits.stays:
        return sent
    if traits.copies is None:
        return Facts()
    if sent.most is None or sent.most * traits.copies > LARGEST_BOUND:
        return Facts(guess=None if sent.total is None else sent.total * traits.copies)
    caps = np.full(p, sent.most)
    if traits.to_one is not None:
        caps[np.arange(p) != traits.to_one] = 0
    fixed = traits.to_all or traits.to_one is not None or p == 1 or sent.most == 0
    return Facts(caps, sent.most * traits.copies, exact=fixed and sent.full, full=sent.full)
