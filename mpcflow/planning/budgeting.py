"""Holding a plan to a budget: finding the overload, and finding what would fit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from mpcflow.base.budget import Budget
from mpcflow.base.errors import MpcflowError
from mpcflow.compiler.record import Picks
from mpcflow.planning.advice import second_look
from mpcflow.planning.draft import Draft
from mpcflow.planning.overloads import (
    Overload,
    basis_in,
    heaviest_server,
    key_lines,
    measured_overload,
    place,
    spare_functions,
)
from mpcflow.planning.planner import Planner
from mpcflow.predict.forecast import Forecast, Load
from mpcflow.predict.totals import amounts, summed
from mpcflow.report.wording import size
from mpcflow.runtime.task.failures import Overloaded, When

_LARGEST_P_TRIED = 16_384
_TRIES = 8
_NEAR_ENOUGH = 1.1  # a p within this factor of one that fails is small enough
_WIDTH_DOUBT = 0.5  # sampled strings may be this much narrower than they seem


def predicted_overload(forecast: Forecast, p: int, budget: Budget) -> Overload | None:
    """The first place where an exact figure, or an estimate's low end, is over the budget."""
    rounds = enumerate(forecast.rounds, 1)
    places = [(When(index, each.turn), each.stages) for index, each in rounds]
    for when, loads in [*places, (None, {"": forecast.output})]:
        least = {name: _at_least(load, budget.unit, p) for name, load in loads.items()}
        total = sum(least.values(), np.zeros(p))
        server = int(total.argmax())
        if total[server] > budget.limit:
            guilty = {name: load for name, load in loads.items() if least[name][server]}
            return heaviest_server(guilty, budget.unit, when, server)
    return None


def run_refusal(planner: Planner, draft: Draft, budget: Budget, found: Overloaded) -> str:
    """The message for an overload that the run met. Finding what would fit takes a new look."""
    over, mode = measured_overload(draft, found, budget.unit), second_look(draft, "scan")
    if over.stages:
        spare_functions(planner, draft, over)
    again = planner.draft(draft.p, mode, draft.program.record.picks)
    return refusal(planner, again, budget, mode, over)


def _at_least(load: Load, unit: str, p: int) -> np.ndarray:
    values = amounts(load, unit)
    if values is None or load.rows is None or "bound" in (load.basis, basis_in(load, unit)):
        return np.zeros(p)
    if basis_in(load, unit) == "exact":
        return values
    low_end = 1.0 if load.basis == "exact" else (load.low or 0) / max(1, load.rows.max())
    return values * min(1.0, low_end) * (1 if unit == "rows" else _WIDTH_DOUBT)


def _most(draft: Draft, unit: str) -> int:
    """The largest predicted load of a round or of the result, leaving out what is unknown."""
    places = [*draft.rounds(), [draft.forecast.output]]
    known = [
        [load for load in each if basis_in(load, unit) in ("exact", "estimate")] for each in places
    ]
    return max(int(np.max(each)) for loads in known if (each := summed(loads, unit)) is not None)


def exceeds(draft: Draft, budget: Budget) -> bool:
    """Whether the best guess, and not just its low end, is over the budget."""
    return _most(draft, budget.unit) > budget.limit


def small_p_that_fits(
    planner: Planner, draft: Draft, budget: Budget, mode: str, picks: Picks | None = None
) -> Draft | None:
    """A draft for a small `p` above this one's that is predicted to fit, if one is found.

    L is not monotone in p, so every p that is named has been predicted.
    """

    def attempt(p: int) -> tuple[Draft, int]:
        planner.forget()
        tried = planner.draft(p, mode, picks)
        return tried, _most(tried, budget.unit)

    failed, most = draft.p, max(_most(draft, budget.unit), budget.limit + 1)
    try:
        for _ in range(_TRIES):
            p = min(_LARGEST_P_TRIED, math.ceil(failed * max(1.05, most / budget.limit)))
            if p <= failed or _key_too_heavy(draft, budget):
                return None
            draft, less = attempt(p)
            if less <= budget.limit:
                break
            if less >= most and p >= 2 * failed:
                return None
            failed, most = p, less
        else:
            return None
        # If L fell faster than 1/p, a smaller p may do.
        while draft.p > _NEAR_ENOUGH * failed + 1 and less * _NEAR_ENOUGH < budget.limit:
            middle, load = attempt(round(math.sqrt(failed * draft.p)))
            if load <= budget.limit:
                draft, less = middle, load
            else:
                failed = middle.p
    except MpcflowError:  # the flow cannot be built for that p
        return None
    return draft


def _key_too_heavy(draft: Draft, budget: Budget) -> bool:
    """Whether one key, sent to one server, is over the budget by itself."""
    for load in chain(*draft.rounds(), [draft.forecast.output]):
        values = amounts(load, budget.unit)
        for heavy in load.heavy_keys:
            if heavy.server is not None and values is not None and load.rows is not None:
                share = heavy.rows / max(1, load.rows[heavy.server])
                if share * values[heavy.server] > budget.limit:
                    return True
    return False


def refusal(planner: Planner, draft: Draft, budget: Budget, mode: str, over: Overload) -> str:
    """The message of a BudgetExceeded: where, by which keys, and what would fit."""
    lines = [headline(draft.forecast.output, budget, over), *key_lines(over)]
    lines += _remedies(planner, draft, budget, mode)
    return "\n  ".join(dict.fromkeys(lines))


def _amount(value: int, budget: Budget) -> str:
    return f"{value:,} rows" if budget.unit == "rows" else size(value)


def headline(result: Load, budget: Budget, over: Overload, holder: str = "server") -> str:
    """Which `holder` is over the budget, where, and by how much."""
    load = f"{'' if over.exact else 'about '}{_amount(over.amount, budget)}"
    limit = f"(budget {_amount(budget.limit, budget)})"
    output = amounts(result, "rows")
    about = "" if result.basis == "exact" else "about "
    whole = ""
    if output is not None and result.basis != "bound":
        whole = f" The whole result has {about}{int(output.sum()):,} rows."
    if not over.stages:
        return f"the result: {holder} {over.server} would hold {load} {limit}.{whole}"
    also = whole if output is not None and output.sum() > len(output) * over.amount else ""
    return f"{place(over)}: {holder} {over.server} would receive {load} {limit}.{also}"


def _remedies(planner: Planner, draft: Draft, budget: Budget, mode: str) -> Iterator[str]:
    if not exceeds(draft, budget):
        yield "The prediction fell short of this, so it cannot tell what would fit."
        return
    larger = small_p_that_fits(planner, draft, budget, mode)
    if larger is not None:
        yield f"With p={larger.p}, the most would be {_amount(_most(larger, budget.unit), budget)}."
    elif _key_too_heavy(draft, budget):
        yield "One key is over the budget by itself, so no p fits while it goes to one server."
    fits = larger is not None
    for operator in draft.stateful.record.operators:
        for strategy in operator.others if operator.forced else ():
            planner.forget()
            picks = draft.repicked(operator, strategy)
            try:
                other: Draft | None = planner.draft(draft.p, mode, picks)
            except MpcflowError:  # an alternative that fails must not hide the refusal
                continue
            if other and exceeds(other, budget):
                other = None if fits else small_p_that_fits(planner, other, budget, mode, picks)
            if other and other.stateful.record.operator(operator.step, strategy):
                fits = True
                more = "" if other.p == draft.p else f" and p={other.p}"
                most = _amount(_most(other, budget.unit), budget)
                change = f'strategy="{strategy}" for the {operator.name}{more}'
                yield f"With {change}, the most would be {most}."
    if not fits:
        yield "Nothing that was tried fits. Raise the budget, or filter or combine the rows first."
