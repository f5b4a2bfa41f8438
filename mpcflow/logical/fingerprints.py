"""Naming a node of a bound plan by its content: two with one name have the same rows."""

from __future__ import annotations

import hashlib

from mpcflow.expr.nodes import Term
from mpcflow.logical.nodes import Operator
from mpcflow.physical.functions import Function
from mpcflow.physical.nodes import Map, Node, Source, upstream


def fingerprint(root: Node) -> bytes:
    """A digest of what the node computes, and from what. It holds within one process."""
    for node in upstream([root], lambda node: () if "fingerprint" in node.memo else node.inputs):
        if "fingerprint" not in node.memo:
            inputs = [parent.memo["fingerprint"] for parent in node.inputs]
            text = repr((type(node), _content(node), inputs))
            node.memo["fingerprint"] = hashlib.blake2b(text.encode(), digest_size=16).digest()
    return root.memo["fingerprint"]


def _content(node: Node) -> object:
    """A user's shuffle, and a function that may draw random numbers, are like no other node."""
    if isinstance(node, Operator):
        return _plain(tuple(node.arguments()))
    if isinstance(node, Source):
        return node.reader.identity, node.columns, node.conditions
    if isinstance(node, Map) and isinstance(node.kernel, Function) and not node.kernel.takes_server:
        return node.kernel.identity
    return node.step


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.fingerprint if isinstance(value, Term) else value
