"""The nodes that run: sources, the two primitives, and loops."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa

from mpcflow.physical.kernel import Kernel
from mpcflow.physical.reader import Conditions, Reader
from mpcflow.physical.routers import Router


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Node:
    """A table spread over the servers.

    Nodes are immutable, and compare by identity. Binding gives each a `step`, which seeds its
    random numbers, and which it keeps through every rewrite. `line` is the user's that made it.
    """

    inputs: tuple[Node, ...] = ()
    step: int = 0
    line: str | None = None
    # What has been worked out about this node so far: its schema, its trial rows.
    memo: dict[str, Any] = field(default_factory=dict, init=False)

    def on(self, inputs: Iterable[Node]) -> Self:
        """The same step on other inputs."""
        inputs = tuple(inputs)
        return self if inputs == self.inputs else replace(self, inputs=inputs)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Source(Node):
    """Rows dealt to the servers in round 0. `columns` is None for all of them."""

    reader: Reader
    columns: tuple[str, ...] | None = None
    conditions: Conditions = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Slot(Node):
    """Stands for rows that the servers hold already, such as a loop's state."""

    schema: pa.Schema


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Map(Node):
    """A kernel, run on each server's parts of the inputs."""

    kernel: Kernel


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Shuffle(Node):
    """A stage. Its inputs are the rows, the router's side inputs, then `waits` nodes to follow.

    `columns` are those that are sent; None for all that the router does not use up.
    """

    router: Router
    name: str
    control: bool = False
    waits: int = 0
    columns: tuple[str, ...] | None = None
    bound: Callable[[float, int], float] | None = None  # the load promised for IN rows and p

    @property
    def data(self) -> Node:
        """The rows that are sent."""
        return self.inputs[0]

    @property
    def sides(self) -> tuple[Node, ...]:
        """What the router sees besides."""
        return self.inputs[1 : len(self.inputs) - self.waits]

    @property
    def after(self) -> tuple[Node, ...]:
        """Nodes whose rounds must be over first. Their rows are not read."""
        return self.inputs[len(self.inputs) - self.waits :]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Loop(Node):
    """Turns of a flow that reads `states`. Its rows are read only through `Final` nodes.

    Its inputs are the `first` flows, the `new` ones and, if the loop can end early, `done`.
    """

    states: Mapping[str, Slot]
    max_turns: int
    must_converge: bool  # it is an error if `done` is still false after `max_turns`

    @property
    def first(self) -> dict[str, Node]:
        """What each state holds in the first turn."""
        return dict(zip(self.states, self.inputs, strict=False))

    @property
    def new(self) -> dict[str, Node]:
        """What each state holds in the next turn."""
        return dict(zip(self.states, self.inputs[len(self.states) :], strict=False))

    @property
    def done(self) -> Node | None:
        """One boolean, which ends the loop."""
        return self.inputs[-1] if len(self.inputs) > 2 * len(self.states) else None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Final(Node):
    """The rows that a loop, the only input, leaves in its state number `index`."""

    index: int

    @property
    def first(self) -> Node:
        """What that state held in the first turn."""
        return self.inputs[0].inputs[self.index]


def derived_step(step: int, *salt: object) -> int:
    """A step number of its own for a node that comes from `step`, the same in every process."""
    digest = hashlib.blake2b(repr((step, salt)).encode(), digest_size=7).digest()
    return int.from_bytes(digest)


def upstream(
    roots: Iterable[Node], inputs: Callable[[Node], Sequence[Node]] = lambda node: node.inputs
) -> list[Node]:
    """`roots` and all that they depend on, inputs first. A long flow needs no deep stack."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((parent, False) for parent in reversed(inputs(node)))
    return order


def rewrite(
    roots: Sequence[Node],
    rule: Callable[[Node], Node] = lambda node: node,
    given: Mapping[Node, Node] | None = None,
) -> list[Node]:
    """Rebuild `roots` inputs first, with `given` nodes swapped and the others put to `rule`."""
    done = dict(given or {})
    for node in upstream(roots, lambda node: () if node in done else node.inputs):
        if node not in done:
            done[node] = rule(node.on(done[parent] for parent in node.inputs))
    return [done[root] for root in roots]


def consumers(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """For each of `nodes`, those among them that have it as an input, once for each use."""
    found: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in found:
        for parent in node.inputs:
            found[parent].append(node)
    return found
