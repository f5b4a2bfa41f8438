"""The base class of rules, and the registry that finds the rule of a node."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from mpcflow.physical.behaviour import Behaviour, Opaque, never_grows
from mpcflow.physical.nodes import Map, Node, Shuffle
from mpcflow.predict.estimators.matching import Side
from mpcflow.predict.facts import Facts
from mpcflow.predict.graph import has_opaque_router, is_function
from mpcflow.predict.sketch.sketch import Sketch, Unknown
from mpcflow.predict.sketch.target import Target, narrowed

B = TypeVar("B", bound=Behaviour)

# The mean bytes of a value, for the columns whose values differ in size.
Widths = Mapping[str, float]
# Makes an input's sketch a side of a join, which can look up the rows with some keys.
SideOf = Callable[[Node, Sketch, tuple[str, ...]], Side]

# For a value of which nothing is known.
USUAL_WIDTH = 20.0

_RULES: dict[type[Behaviour], type[Rule[Any]]] = {}


class Rule(Generic[B]):
    """All that the analyzer knows of one behaviour. The defaults assume nothing.

    `class SomeRule(Rule[Some], of=Some)` registers itself for `Some` and its subclasses.
    """

    keeps_count = False  # each server has as many rows as it has of the first input
    counts_without_values = False  # the number of rows follows from the inputs' numbers
    survives_rewrites = True  # the compiler neither adds such nodes nor merges them
    worth_counting = False  # a scan counts its rows, so as to check the size that a sample gave
    shrinks = False  # it gives few rows, however many it is given
    combines = False  # it builds a table of groups, so that no key is heavy in its output
    gives_statistics = False  # it sums up its input for a control stage

    def __init_subclass__(cls, *, of: type[Behaviour]) -> None:
        super().__init_subclass__()
        _RULES[of] = cls

    def __init__(self, behaviour: B) -> None:
        self.behaviour = behaviour

    @property
    def sample_by(self) -> tuple[str, ...]:
        """Columns such that rows of the output with equal values are best sampled together."""
        return ()

    @property
    def join_keys(self) -> Sequence[tuple[str, ...]]:
        """For a join, the key columns of each input. A scan does not run a join."""
        return ()

    @property
    def pairs_rows(self) -> bool:
        """Whether a join gives a row for each pair of rows with one key."""
        return False

    @property
    def only_pairs(self) -> bool:
        """Whether a join gives no other rows than those."""
        return False

    def facts(self, p: int, *inputs: Facts) -> Facts:
        """What metadata says of the output's rows."""
        first = inputs[0]
        if self.keeps_count:
            return first
        return Facts(first.caps, first.most) if never_grows(self.behaviour) else Facts()

    def columns_read(self, node: Map, wanted: set[str]) -> list[set[str]]:
        """The columns of each input that decide the wanted ones."""
        if self.counts_without_values and not wanted:
            return [set() for _ in node.inputs]
        return [set(needs) for needs in narrowed(node, wanted)[1]]

    def width(self, node: Map, name: str, *inputs: Widths) -> float:
        """The mean bytes of a value of the varying column `name`."""
        if same := [side[name] for side in inputs if name in side]:
            return sum(same) / len(same)
        if is_function(node):
            return USUAL_WIDTH
        read = zip(inputs, narrowed(node, {name})[1], strict=True)
        widths = (side[column] for side, needs in read for column in needs if column in side)
        return sum(widths) or USUAL_WIDTH

    def sketch(self, target: Target, inputs: Sequence[Sketch], side_of: SideOf) -> Sketch:
        """The output's sketch, from those of the inputs with the `columns_read`.

        Where a rule does not override this, the kernel is called on a few servers instead.
        """
        raise Unknown(f'only calls can tell what "{target.kernel.name}" gives')

    @property
    def can_sketch(self) -> bool:
        """Whether the rule has a `sketch` of its own."""
        return type(self).sketch is not Rule.sketch


def rule_of(node: Node) -> Rule[Any]:
    """The rule for the node's kernel. A node without one, or without a rule, gets the defaults."""
    _import_rules()
    behaviour = node.kernel.behaviour if isinstance(node, Map) else Opaque()
    return next((_RULES[kind] for kind in type(behaviour).__mro__ if kind in _RULES), Rule)(
        behaviour
    )


def is_opaque(node: Node) -> bool:
    """Whether `node` runs a user's function of which only calls can tell what it gives."""
    return is_function(node) and not rule_of(node).can_sketch


def declaration_for(node: Node) -> str:
    """A sentence, to follow another, on what the user could declare of `node`; else nothing."""
    if isinstance(node, Map) and is_opaque(node):
        return f'. Declaring rows= and keeps= for "{node.kernel.name}" would help'
    if isinstance(node, Shuffle) and has_opaque_router(node):
        return f". Setting places on {type(node.router).__name__} would help"
    return ""


@cache
def _import_rules() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")
