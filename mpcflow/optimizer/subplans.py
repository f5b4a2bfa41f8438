"""Computing once what is written twice."""

from __future__ import annotations

from mpcflow.logical.fingerprints import fingerprint
from mpcflow.logical.nodes import Filter, Projection, Union
from mpcflow.physical.nodes import Node, Source, rewrite

_STREAMS = (Source, Projection, Filter, Union)


def share_subplans(root: Node) -> Node:
    """Join(Aggregate(x), Aggregate(x))  ->  Join(a, a), where a = Aggregate(x)

    Rows that only stream from a source are read again, which is cheaper than holding them.
    """
    first: dict[bytes, Node] = {}
    streamed: set[Node] = set()

    def shared(node: Node) -> Node:
        if isinstance(node, _STREAMS) and streamed.issuperset(node.inputs):
            streamed.add(node)
            return node
        return first.setdefault(fingerprint(node), node)

    return rewrite([root], shared)[0]
