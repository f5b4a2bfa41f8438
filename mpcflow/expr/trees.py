"""Immutable trees that are equal by content. Nothing here recurses, so they may be of any depth."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc


class Tree:
    """A node over its `args`. Subclasses are frozen dataclasses, declared with `eq=False`."""

    args: tuple[Any, ...]
    fingerprint: str

    def _content(self) -> tuple[object, ...]:
        """What tells this node from another of its class that has the same `args`."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        digest = hashlib.blake2b(_encoded((type(self).__name__, *self._content())), digest_size=16)
        digest.update("".join([arg.fingerprint for arg in self.args]).encode())
        object.__setattr__(self, "fingerprint", digest.hexdigest())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __reduce__(self) -> tuple[Any, ...]:
        nodes = list(bottom_up(self))
        places = {id(node): place for place, node in enumerate(nodes)}
        flat = [(type(n), vars(n) | {"args": [places[id(a)] for a in n.args]}) for n in nodes]
        return _unflattened, (flat,)


T = TypeVar("T", bound=Tree)


def bottom_up(root: T, *, skip: Callable[[T], bool] = lambda node: False) -> Iterator[T]:
    """Each node once, after its arguments, from left to right. `skip` leaves out subtrees."""
    seen: set[int] = set()
    stack = [(root, False)]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif id(node) not in seen and not skip(node):
            seen.add(id(node))
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))


def _unflattened(flat: list[tuple[type[Tree], dict[str, Any]]]) -> Tree:
    nodes: list[Tree] = []
    for kind, fields in flat:
        node = object.__new__(kind)
        vars(node).update(fields, args=tuple(nodes[place] for place in fields["args"]))
        nodes.append(node)
    return nodes[-1]


def _encoded(value: object) -> bytes:
    """Bytes that no value of another type or content has."""
    if value is None or isinstance(value, str | int | float):
        body = ascii(value).encode()
    elif isinstance(value, tuple | list):
        body = b"".join(map(_encoded, value))
    elif isinstance(value, pa.DataType):
        body = pa.schema([("", value)]).serialize().to_pybytes()
    elif isinstance(value, pa.ExtensionScalar):
        body = _encoded((value.type, value.value))
    elif isinstance(value, pa.Scalar):
        body = _serialized(pa.repeat(value, 1))
    elif isinstance(value, pa.Array):
        body = _serialized(pa.concat_arrays([value]))  # a slice would bring its neighbours
    elif isinstance(value, pc.FunctionOptions):
        body = value.serialize().to_pybytes()
    else:
        try:
            body = pickle.dumps(value)
        except (pickle.PicklingError, TypeError, AttributeError):
            body = b"%d" % id(value)
    return b"%s %d %s" % (type(value).__name__.encode(), len(body), body)


def _serialized(array: pa.Array) -> bytes:
    batch, sink = pa.record_batch([array], names=[""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())
