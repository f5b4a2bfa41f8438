"""Behaviours of kernels on sorted rows, whose runs of equal keys may span servers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpcflow.physical.behaviour import Behaviour, Groups, KeepsRows


@dataclass(frozen=True)
class Informs(Behaviour):
    """Tells other servers of the first input's rows. Column `to` names a row's receiver.

    `estimate(server, sample, rows, *others)` gives the receivers and how many rows each would
    get, for a part of `rows` rows of which `sample` is an even sample, in any order.
    """

    to: str
    estimate: Callable[..., tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class AddsFromRuns(KeepsRows):
    """Adds columns to the first input. Any other input tells of other servers' rows.

    `alone(rows)` is the output if these are all the rows, in any order.
    """

    alone: Callable[[pa.Table], pa.Table]


@dataclass(frozen=True)
class GroupsFromRuns(Groups):
    """A group's row is made by the first server that has any of it. Other inputs tell the rest.

    Given the first input alone, the kernel takes it for whole groups, in any order.
    """
