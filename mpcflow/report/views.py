"""What plans, reports and scaling results share: one set of figures, as text, JSON or a page."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from mpcflow.report.html.page import notebook_html, plan_html, scaling_html
from mpcflow.report.text import plan_text, scaling_text


class View(ABC):
    """Prints as text, and shows as a page in a notebook."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The figures as JSON values."""

    def to_html(self) -> str:
        """One self-contained HTML page."""
        return plan_html(self.to_dict())

    def __repr__(self) -> str:
        return plan_text(self.to_dict())

    def _repr_html_(self) -> str:
        return notebook_html(self.to_html())


class Report(View):
    """The measured loads of a run, beside those that its plan predicted."""

    def __init__(self, figures: Callable[[], dict[str, Any]]) -> None:
        self._figures = figures

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON values. `mpcflow show` draws it again from a file."""
        return self._figures()


class Scaling(Report):
    """How L changes with `p`: a table, and a plot against the linear ideal."""

    def to_dict(self) -> dict[str, Any]:
        """The fitted `delta` and the `points`, as JSON values."""
        return self._figures()

    def to_html(self) -> str:
        """One self-contained HTML page, with the curves."""
        return scaling_html(self.to_dict())

    def __repr__(self) -> str:
        return scaling_text(self.to_dict())
