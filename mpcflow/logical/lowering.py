"""What an operator is told at plan time, and what it answers: algorithms with their bounds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

import numpy as np

from mpcflow.base.errors import MpcflowError
from mpcflow.logical.nodes import Operator
from mpcflow.physical.nodes import Node
from mpcflow.physical.properties import Properties


class Handle:
    """A node as users and operators hold it. `Relation` adds the methods."""

    def __init__(self, node: Node) -> None:
        self._node = node


def node_of(flow: object, where: str = "a step", advice: str | None = None) -> Node:
    """The node behind a flow. `advice` says what to give in place of anything else."""
    if not isinstance(flow, Handle):
        advice = advice or _how_to_make_one(flow)
        raise MpcflowError(f"{where}: expected a Flow, not {type(flow).__name__}. {advice}")
    return flow._node


def _how_to_make_one(value: object) -> str:
    if isinstance(value, list | tuple) and any(isinstance(item, Handle) for item in value):
        return "Give one Flow: combine several with union or join."
    if value is None or isinstance(value, tuple) or np.isscalar(value):
        return "Give one Flow: a source such as mf.range(10), or what a flow's methods return."
    return "mf.from_data(...) makes one from a table."


@dataclass(frozen=True)
class Size:
    """How large a flow is thought to be. `most` rows cannot be exceeded. None is unknown."""

    rows: float | None = None
    bytes: float | None = None
    most: int | None = None


@dataclass(frozen=True)
class Context:
    """What an operator may shape itself by: `p`, and what is known of its inputs."""

    p: int
    _size: Callable[[Node], Size] = lambda node: Size()
    _properties: Callable[[Node], Properties] = lambda node: Properties()
    input_rows: int = 0  # of the whole flow's sources: the model's IN
    _even_keys: Callable[[Node, Sequence[str]], float | None] = lambda node, keys: None

    def size(self, flow: Handle) -> Size:
        """The size of an input, from its statistics."""
        return self._size(node_of(flow))

    def even_keys(self, flow: Handle, keys: Sequence[str]) -> float | None:
        """About how many values an input's `keys` have, if none is thought to be heavy."""
        return self._even_keys(node_of(flow), keys)

    def properties(self, flow: Handle) -> Properties:
        """Where an input's rows lie, and in which order."""
        return self._properties(node_of(flow))


@dataclass(frozen=True)
class Bound:
    """The load that theory promises. `load(p, inputs, output)` takes rows and gives rows.

    A `worst_case` bound is over all inputs of these sizes: a given input may need far less.
    """

    formula: str
    load: Callable[[int, Sequence[float], float], float]
    worst_case: bool = False


@dataclass(frozen=True)
class Algorithm:
    """One way to compute an operator. `details` are shown in the plan, and must be JSON.

    One that copies its input says about how many rows it `sends`: its job is that large.
    """

    strategy: str
    flow: Handle
    bound: Bound | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    sends: float = 0


@dataclass(frozen=True)
class Alternatives:
    """Algorithms with the same result, the simplest first.

    `default` is the strategy to take when loads cannot be predicted, for the given `reason`.
    If the user asked for it, it is `forced`, and the others only serve as advice. With
    `first_even`, the first that is predicted to spread evenly wins, and the rest are not tried.
    If the default is `settled` by estimates, none is tried.
    """

    algorithms: Sequence[Algorithm]
    default: str
    reason: str = ""
    forced: bool = False
    first_even: bool = False
    settled: bool = False

    @property
    def strategies(self) -> list[str]:
        """The strategies on offer."""
        return [each.strategy for each in self.algorithms]

    def named(self, strategy: str) -> Algorithm:
        """The algorithm of that strategy."""
        return self.algorithms[self.strategies.index(strategy)]


def only(offer: Handle | Algorithm | Alternatives) -> Alternatives:
    """Any answer of an operator, as alternatives."""
    if isinstance(offer, Handle):
        offer = Algorithm("", offer)
    if isinstance(offer, Algorithm):
        offer = Alternatives([offer], offer.strategy, forced=True)
    return offer


@singledispatch
def lower(node: Operator, context: Context) -> Alternatives:
    """The algorithms for an operator. `operators/` registers them, with `relation.lowers`."""
    raise NotImplementedError(f"no lowering is registered for {type(node).__name__}")
