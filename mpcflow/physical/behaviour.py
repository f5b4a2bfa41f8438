"""How a kernel's output follows from its input, in terms that the analyzer can reason about."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyarrow as pa

from mpcflow.compute.ordering.order import Order


class Behaviour:
    """The base of all behaviours. The analyzer has a rule for each, in `predict/rules/`."""


class NoMoreRows(Behaviour):
    """Each output row stands for a row of its own of the first input."""


@dataclass(frozen=True)
class Opaque(Behaviour):
    """Nothing is known: the analyzer has to call the kernel to learn what it gives."""


@dataclass(frozen=True)
class RowWise(NoMoreRows):
    """Output row i is computed from row i of the only input, and from nothing else."""


@dataclass(frozen=True)
class Filters(NoMoreRows):
    """Keeps some rows of the only input, each by its own values. Any column passes through."""


@dataclass(frozen=True)
class Expands(Behaviour):
    """Each row of the only input gives one for each item of its list in `column`."""

    column: str


@dataclass(frozen=True)
class Thins(NoMoreRows):
    """Keeps each row of the first input with a chance of `fraction`, whatever its values."""

    fraction: float


@dataclass(frozen=True)
class KeepsRows(NoMoreRows):
    """Keeps the first input's rows, but reorders them or adds columns that depend on order."""


@dataclass(frozen=True)
class AtMost(NoMoreRows):
    """Keeps `rows` rows of the only input, or all of them if there are fewer."""

    rows: int


@dataclass(frozen=True)
class Shares(NoMoreRows):
    """Of a broadcast in this `order`, each server keeps the run that a source would deal it."""

    order: Order


@dataclass(frozen=True)
class Concatenates(Behaviour):
    """Gives the rows of each input in turn."""


@dataclass(frozen=True)
class Groups(Behaviour):
    """One row for each distinct value of `keys` in the only input.

    With no keys that is one row. `additive` names the output columns that grow in proportion
    to a group's rows. A `combiner` is followed by a shuffle and another Groups on the same keys;
    it gives nothing for an empty part, and may leave a part of nearly distinct keys as it is.
    """

    keys: tuple[str, ...]
    additive: tuple[str, ...] = ()
    combiner: bool = False


@dataclass(frozen=True)
class Pairs(Behaviour):
    """A join of two inputs on equal keys; with no keys, every pair.

    `columns` gives, for each output column, the column of the left and of the right input that
    it comes from (None for neither; both for a key that the sides share).
    """

    left_on: tuple[str, ...]
    right_on: tuple[str, ...]
    how: str
    nulls_equal: bool
    columns: Mapping[str, tuple[str | None, str | None]]


@dataclass(frozen=True)
class Packs(NoMoreRows):
    """Gives one row for every `rows` rows of the only input, and one for the rest."""

    rows: int


@dataclass(frozen=True)
class Sieves(Pairs):
    """A semi join by a Bloom filter, the third input, which lets a few other rows pass too.

    The second input has the filter's keys, wherever they lie. Only the analyzer reads them.
    """


@dataclass(frozen=True)
class Summarises(Behaviour):
    """Statistics of the first input, for a control stage.

    `summarise(server, sample, rows, *others)` gives what the kernel would give for a part of
    `rows` rows, of which `sample` is an even sample. For the whole part, it is the kernel.
    """

    summarise: Callable[..., pa.Table]


def never_grows(behaviour: Behaviour) -> bool:
    """Whether a server's output has at most the rows of its first input."""
    if isinstance(behaviour, Groups):
        return bool(behaviour.keys) or behaviour.combiner
    if isinstance(behaviour, Pairs):
        return behaviour.how in ("semi", "anti")
    return isinstance(behaviour, NoMoreRows)
