"""Leaving out rows that a later join would find no partner for, before they are sent."""

from __future__ import annotations

from mpcflow.logical import nodes
from mpcflow.logical.join_terms import RIGHT, Request
from mpcflow.logical.lowering import Algorithm, Context
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.distinct import Choose
from mpcflow.operators.join.local import LocalJoin
from mpcflow.physical.routers import Broadcast, Hash


@lowers(nodes.Prefilter)
def _prefilter(
    node: nodes.Prefilter, context: Context, flow: Relation, other: Relation
) -> Algorithm:
    """Two control rounds give every server the other flow's distinct keys. L = those keys."""
    names, known = node.keys[RIGHT], context.properties(other)
    keys = other.select(*names)
    if not known.is_unique(names):
        keys = keys.map_partitions(Choose(names, (), False, combiner=True))
        keys = keys.shuffle(Hash(*names), name="keys.distinct", control=True)
        keys = keys.map_partitions(Choose(names, (), False, combiner=False))
    keys = keys.shuffle(Broadcast(), name="keys.ahead", control=True)
    request = Request(node.keys, False, "semi", "_right", (False, False), False)
    terms = request.terms(flow.schema, keys.schema)
    return Algorithm("keys ahead", flow.map_partitions(LocalJoin(terms, RIGHT), keys))
