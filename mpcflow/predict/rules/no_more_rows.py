"""The rule for a kernel of which only a bound is known."""

from __future__ import annotations

from mpcflow.physical.behaviour import NoMoreRows
from mpcflow.predict.rules.rule import Rule


class NoMoreRowsRule(Rule[NoMoreRows], of=NoMoreRows):
    """The defaults hold: the first input's rows are a bound, and a sketch comes from calls."""
