"""Advice on an overloaded operator. Each piece is checked by predicting the alternative."""

from __future__ import annotations

from collections.abc import Iterator

from mpcflow.base.errors import MpcflowError
from mpcflow.base.overload import is_overload
from mpcflow.compiler.program import Program
from mpcflow.compiler.record import Decision
from mpcflow.physical.functions import TypeLearned
from mpcflow.physical.nodes import upstream
from mpcflow.planning.draft import Draft, loads_by_round
from mpcflow.planning.planner import Planner
from mpcflow.predict.forecast import Forecast
from mpcflow.predict.totals import peak
from mpcflow.report.wording import count

WORTH_SAYING = 1.25  # times less load
_TRIFLE = 100  # rows
# An input larger than this is not scanned again just for advice.
SCAN_AGAIN_ROWS = 4_000_000


def second_look(draft: Draft, mode: str) -> str:
    """The `predict` mode in which to try alternatives to `draft`."""
    rows = sum(source.reader.estimated_rows for source in draft.program.sources)
    return "sample" if mode == "scan" and rows > SCAN_AGAIN_ROWS else mode


def advise(planner: Planner, draft: Draft, mode: str) -> Iterator[str]:
    """For each strategy that the user chose and that overloads a server, a better one, if any."""
    if mode in ("metadata", "choose"):
        return
    if (instead := planner.mode_for(draft.p, mode)) != mode:
        yield (
            f"At p={draft.p}, one server's part of the input is too large to read on a worker, so "
            f'this plan is predicted as with predict="{instead}". Raise p.'
        )
    for operator in draft.stateful.record.operators:
        if operator.forced and operator.others and _looks_overloaded(draft, operator):
            try:
                yield from _better(planner, draft, operator, second_look(draft, mode))
            except (MpcflowError, TypeLearned):  # then there is no alternative to vouch for
                continue


def _data_load(program: Program, forecast: Forecast, operator: Decision) -> int | None:
    own = [s for s in program.outline.stages if s.step in operator.stages and not s.control]
    return peak(loads_by_round(program, forecast, own))


def _looks_overloaded(draft: Draft, operator: Decision) -> bool:
    load = _data_load(draft.program, draft.forecast, operator)
    inputs = sum(draft.forecast.step_rows.get(step, 0) for step in operator.inputs)
    if load is None or load < _TRIFLE:
        return False
    result = draft.forecast.output.rows
    lopsided = result is not None and is_overload(result.max() - load, result.mean())
    return lopsided or is_overload(load, inputs / draft.p)


def _better(planner: Planner, draft: Draft, operator: Decision, mode: str) -> Iterator[str]:
    def loads(strategy: str) -> tuple[int, int] | None:
        """The operator's own L and its largest output. What follows it is not predicted."""
        program = planner.lower(draft.p, mode, draft.repicked(operator, strategy))
        own = program.record.operator(operator.step, strategy)
        if own is None:
            return None
        stages = [stage for stage in program.outline.stages if stage.step in own.stages]
        nodes = upstream([program.outline.root, *program.outline.stages])
        root = next((node for node in nodes if node.step == own.output), None)
        if root is None:
            return None
        forecast = planner.analyzer(draft.p, mode).predict(root, stages)
        load, output = _data_load(program, forecast, own), peak([[forecast.output]])
        if load is None or output is None:
            return None
        # Every strategy gives the same rows, and the draft may know better how many.
        known = draft.forecast.step_rows.get(operator.output)
        seen = forecast.step_rows.get(root.step)
        return load, round(output * known / seen) if known and seen else output

    is_last = draft.program.outline.root.step == operator.output
    own, output = (
        _data_load(draft.program, draft.forecast, operator),
        peak([[draft.forecast.output]]),
    )
    if not is_last or output is None:
        _, output = loads(operator.algorithm.strategy) or (None, None)
    if own is None or output is None:
        return
    now = own, output
    found = {strategy: each for strategy in operator.others if (each := loads(strategy))}
    if not found:
        return
    strategy = min(found, key=lambda name: sum(found[name]))
    load, output = found[strategy]
    if sum(now) >= WORTH_SAYING * (load + output) or (
        now[0] >= WORTH_SAYING * load and output <= WORTH_SAYING * now[1]
    ):
        yield (
            f'With strategy="{strategy}", the {operator.name}\'s L would be {count(load)} rows '
            f"(now {count(now[0])}), and its largest output {count(output)} (now {count(now[1])})."
        )
