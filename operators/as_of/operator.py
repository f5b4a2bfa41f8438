"""The as-of join: by broadcast, by hash, or by sorting both sides together."""

from __future__ import annotations

from mpcflow.logical.join_terms import LEFT, RIGHT
from mpcflow.logical.lowering import Algorithm, Alternatives, Context
from mpcflow.logical.nodes.joins import AsOfJoin
from mpcflow.logical.verbs.relation import Relation, lowers
from mpcflow.operators.as_of.local import LocalAsOf, Search
from mpcflow.operators.as_of.sorting import sorted_join
from mpcflow.operators.join.bounds import HASH_BOUND, broadcast_bound, is_small
from mpcflow.physical.routers import Broadcast, Hash


@lowers(AsOfJoin)
def _as_of(node: AsOfJoin, context: Context, left: Relation, right: Relation) -> Alternatives:
    terms = node.terms(left.schema, right.schema)
    search = Search.of(node, left.schema, right.schema)
    kernel, p = LocalAsOf(terms, search), context.p
    sizes = own, other = context.size(left), context.size(right)

    offers, default, reason = [], "sort", "it is balanced whatever the keys"
    if is_small(other.most, own.rows, p):
        default, reason = "broadcast", f"the right side has at most {other.most:,} rows"
    if "broadcast" in (default, node.strategy) or is_small(other.rows, own.rows, p):
        joined = left.map_partitions(kernel, right.shuffle(Broadcast(), name="join_asof.right"))
        offers.append(Algorithm("broadcast", joined, broadcast_bound(RIGHT)))
    if terms.on[LEFT]:
        probes = left.shuffle(Hash(*terms.on[LEFT]), name="join_asof.left")
        held = right.shuffle(Hash(*terms.on[RIGHT]), name="join_asof.right")
        offers.append(Algorithm("hash", probes.map_partitions(kernel, held), HASH_BOUND))
    offers.append(Algorithm("sort", sorted_join(left, right, terms, search, p, sizes), HASH_BOUND))
    if node.strategy != "auto":
        return Alternatives(offers, node.strategy, forced=True)
    return Alternatives(offers, default, reason, first_even=True)
