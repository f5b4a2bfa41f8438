"""The rule for a kernel of which nothing is known."""

from __future__ import annotations

from mpcflow.physical.behaviour import Opaque
from mpcflow.predict.rules.rule import Rule


class OpaqueRule(Rule[Opaque], of=Opaque):
    """The defaults hold: no bound on the rows, and a sketch from calls of the kernel."""
