"""Holding a plan to a budget: finding the overload, and finding what would fit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mpcflow.base.budget import Budget
from mpcflow.base.errors import MpcflowError
from mpcflow.compiler.record import Picks
from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Map, upstream
from mpcflow.planning.advice import second_look
from mpcflow.planning.draft import Draft
from mpcflow.planning.planner import Planner
from mpcflow.predict.forecast import HeavyKey, Load
from mpcflow.predict.totals import amounts, summed
from mpcflow.report.wording import key_text, safe, size
from mpcflow.runtime.task.failures import Overloaded

_LARGEST_P_TRIED = 16_384
_TRIES = 8
_NEAR_ENOUGH = 1.1  # a p within this factor of one that fails is small enough
_WIDTH_DOUBT = 0.5  # sampled strings may be this much narrower than they seem


@dataclass(frozen=True)
class Overload:
    """A server that is over the budget: in `stages` of a round, or with none, in the result."""

    stages: Sequence[str]
    server: int
    amount: int
    exact: bool
    keys: Sequence[tuple[Sequence[str], HeavyKey]]


def predicted_overload(draft: Draft, budget: Budget) -> Overload | None:
    """The first place where an exact figure, or an estimate's low end, is over the budget."""
    places = [[stage.name for stage in each.stages] for each in draft.program.outline.rounds]
    for names in [*places, []]:
        loads = {name: draft.forecast.stages[name] for name in names} or {"": draft.forecast.output}
        least = {name: _at_least(load, budget.unit, draft.p) for name, load in loads.items()}
        total = np.sum(list(least.values()), axis=0)
        server = int(total.argmax())
        if total[server] > budget.limit:
            guilty = [name for name in loads if least[name][server]]
            guilty.sort(key=lambda name: -least[name][server])
            expected = summed([loads[name] for name in guilty], budget.unit)
            assert expected is not None
            keys = [
                (loads[name].key_columns, heavy)
                for name in guilty
                for heavy in loads[name].heavy_keys
                if heavy.server in (server, None)
            ]
            exact = all(_basis(loads[name], budget.unit) == "exact" for name in guilty)
            return Overload(guilty if names else [], server, int(expected[server]), exact, keys)
    return None


def run_refusal(planner: Planner, draft: Draft, budget: Budget, found: Overloaded) -> str:
    """The message for an overload that the run met. Finding what would fit takes a new look."""
    over, mode = _measured_overload(draft, found), second_look(draft, "scan")
    if over.stages:  # no function gets the inboxes that were refused
        before = upstream(
            stage for stage in draft.program.outline.stages if stage.name in over.stages
        )
        functions = [
            n for n in upstream([draft.optimized]) if isinstance(n, Map) and not n.kernel.builtin
        ]
        planner.spared = {node.step for node in functions} - {node.step for node in before}
    return refusal(
        planner, planner.draft(draft.p, mode, draft.program.record.picks), budget, mode, over
    )


def _measured_overload(draft: Draft, found: Overloaded) -> Overload:
    stages = {stage.name: stage for stage in draft.program.outline.stages}
    names = [name for name, load in found.loads.items() if name is not None and load]
    names.sort(key=lambda name: -found.loads[name])
    keys = [
        (traits_of(stages[name], draft.p).keys, HeavyKey(key, rows, found.server))
        for name, key, rows in found.keys
    ]
    return Overload(names, found.server, sum(found.loads.values()), True, keys)


def _basis(load: Load, unit: str) -> str:
    return load.basis if unit == "rows" else load.bytes_basis


def _at_least(load: Load, unit: str, p: int) -> np.ndarray:
    values = amounts(load, unit)
    if values is None or load.rows is None or "bound" in (load.basis, _basis(load, unit)):
        return np.zeros(p)
    if _basis(load, unit) == "exact":
        return values
    low_end = 1.0 if load.basis == "exact" else (load.low or 0) / max(1, load.rows.max())
    return values * min(1.0, low_end) * (1 if unit == "rows" else _WIDTH_DOUBT)


def _most(draft: Draft, unit: str) -> int:
    """The largest predicted load of a round or of the result, leaving out what is unknown."""
    places = [*draft.rounds(), [draft.forecast.output]]
    known = [
        [load for load in each if _basis(load, unit) in ("exact", "estimate")] for each in places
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
    for load in [*draft.forecast.stages.values(), draft.forecast.output]:
        values = amounts(load, budget.unit)
        for heavy in load.heavy_keys:
            if heavy.server is not None and values is not None and load.rows is not None:
                share = heavy.rows / max(1, load.rows[heavy.server])
                if share * values[heavy.server] > budget.limit:
                    return True
    return False


def refusal(planner: Planner, draft: Draft, budget: Budget, mode: str, over: Overload) -> str:
    """The message of a BudgetExceeded: where, by which keys, and what would fit."""
    lines = [_headline(draft, budget, over)]
    for columns, heavy in sorted(over.keys, key=lambda each: -each[1].rows)[:3]:
        if heavy.rows * 20 >= over.amount or budget.unit == "bytes":
            lines.append(f"{key_text(columns, heavy.key)} alone has {heavy.rows:,} rows.")
    lines += _remedies(planner, draft, budget, mode)
    return "\n  ".join(dict.fromkeys(lines))


def _amount(value: int, budget: Budget) -> str:
    return f"{value:,} rows" if budget.unit == "rows" else size(value)


def _headline(draft: Draft, budget: Budget, over: Overload) -> str:
    load = f"{'' if over.exact else 'about '}{_amount(over.amount, budget)}"
    limit = f"(budget {_amount(budget.limit, budget)})"
    output = amounts(draft.forecast.output, "rows")
    about = "" if draft.forecast.output.basis == "exact" else "about "
    whole = ""
    if output is not None and draft.forecast.output.basis != "bound":
        whole = f" The whole result has {about}{int(output.sum()):,} rows."
    if not over.stages:
        return f"the result: server {over.server} would hold {load} {limit}.{whole}"
    rounds = [[stage.name for stage in each.stages] for each in draft.program.outline.rounds]
    index = next(i for i, names in enumerate(rounds, 1) if over.stages[0] in names)
    *others, last = (f'"{safe(name)}"' for name in over.stages)
    names = f"stages {', '.join(others)} and {last}" if others else f"stage {last}"
    also = whole if output is not None and output.sum() > draft.p * over.amount else ""
    return f"round {index}, {names}: server {over.server} would receive {load} {limit}.{also}"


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
