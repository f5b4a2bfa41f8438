"""How far a sketch may be from the truth, beyond the noise of sampling."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum


class Grade(IntEnum):
    """How true a sketch is."""

    ESTIMATE = 0
    MULTISET = 1  # each server has just these values, as often as their weights say
    LITERAL = 2  # these are the rows, in their order


@dataclass(frozen=True)
class Uncertainty:
    """An error is the log of a factor by which the assumptions behind a count may be off."""

    grade: Grade = Grade.ESTIMATE
    counted: bool = False  # each server's number of rows is exact
    error: float = 0.0
    value_error: float = 0.0  # is added if a step acts on values that were made from too few rows
    missed: float = 0.0  # a share of the sources that the sample did not visit, and may be here
    why: str = ""
