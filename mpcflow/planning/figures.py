"""The figures of a plan or of a run, as plain JSON values. docs/reports.md has the format."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mpcflow.base.overload import is_overload
from mpcflow.compiler.program import Program
from mpcflow.compiler.record import Decision
from mpcflow.physical.nodes import Map, Node, Shuffle, Source, upstream
from mpcflow.predict.forecast import Forecast, HeavyKey, Load
from mpcflow.predict.totals import amounts, peak, totals, weakest
from mpcflow.runtime.metering.ledger import Ledger
from mpcflow.runtime.metering.meter import Counts

Json = dict[str, Any]
# A round: its turn, and each stage with its predicted and its measured load.
_Round = tuple[int | None, list[tuple[Shuffle, Load, Load | None]]]


def figures(program: Program, forecast: Forecast, p: int, ledger: Ledger | None = None) -> Json:
    """Everything that has a load: the predictions, and with a `ledger` the measurements too."""
    planned = _planned(program, forecast)
    rounds = planned if ledger is None else _as_run(program, forecast, ledger)
    result = None if ledger is None or ledger.result is None else _as_load(ledger.result)
    measured = None
    if result is not None:
        got = [[(x, s.control) for s, _, x in each if x is not None] for _, each in rounds]
        measured = totals(got, result, p)
    names = _source_names(program.sources)
    sources = [
        _source(source, names, ledger) | _left_out(source, program.sources, ledger)
        for source in program.sources
    ]
    return {
        "input": _input(program, forecast, ledger, sources),
        "sources": sources,
        "rounds": [_round(index, each, names) for index, each in enumerate(rounds, 1)],
        "output": load_figures(_feeders([program.outline.root], names), forecast.output, result),
        "predicted": _predicted_totals(planned, forecast, p),
        "measured": measured,
        "operators": [
            _operator(each, p, rounds, forecast, ledger) for each in program.record.operators
        ],
        "run": None if ledger is None else _workers(ledger),
    }


def _predicted_totals(planned: Sequence[_Round], forecast: Forecast, p: int) -> Json:
    rounds = [[(load, stage.control) for stage, load, _ in each] for _, each in planned]
    if forecast.at_least:
        rounds = _lower_limits(rounds, p)
    loads = [load for each in rounds for load, _ in each]
    doubt = ["estimate"] if forecast.at_least else []
    return {
        "basis": weakest([load.basis for load in loads] + doubt),
        "bytes_basis": weakest([load.bytes_basis for load in loads] + doubt),
        **totals(rounds, forecast.output, p),
        **({"at_least": True} if forecast.at_least else {}),
    }


def _lower_limits(rounds: list[list[tuple[Load, bool]]], p: int) -> list[list[tuple[Load, bool]]]:
    """A stage with no figure, or only a bound, receives at least nothing."""
    known = {id(x) for each in rounds for x, _ in each if x.basis in ("exact", "estimate")}
    nothing = Load("exact", np.zeros(p, int), "exact", np.zeros(p, int)) if known else Load()
    return [[(x if id(x) in known else nothing, control) for x, control in each] for each in rounds]


def _planned(program: Program, forecast: Forecast) -> list[_Round]:
    stages = {stage.name: stage for stage in program.outline.stages}
    return [
        (each.turn, [(stages[name], load, None) for name, load in each.stages.items()])
        for each in forecast.rounds
    ]


def _as_run(program: Program, forecast: Forecast, ledger: Ledger) -> list[_Round]:
    stages = {stage.name: stage for stage in program.outline.stages}
    # An inner loop has a turn of each number in every turn of the outer one.
    expected: dict[tuple[str, int | None], deque[Load]] = defaultdict(deque)
    for each in forecast.rounds:
        for name, load in each.stages.items():
            expected[name, each.turn].append(load)

    def predicted(name: str, turn: int | None) -> Load:
        loads = expected[name, turn]
        return loads.popleft() if loads else Load(why="this turn was not predicted")

    return [
        (
            each.turn,
            [(stages[n], predicted(n, each.turn), _as_load(got)) for n, got in each.stages.items()],
        )
        for each in ledger.rounds
    ]


def _as_load(counts: Counts) -> Load:
    return Load(rows=counts.rows, bytes=counts.bytes)


def _round(index: int, each: _Round, names: Mapping[int, str]) -> Json:
    turn, stages = each
    shown = [
        {
            "name": stage.name,
            "router": repr(stage.router),
            "control": stage.control,
            "code": stage.line,
            **load_figures(_feeders([stage.data, *stage.sides], names), load, got),
        }
        for stage, load, got in stages
    ]
    loads = round_figures([load for _, load, _ in stages], [got for _, _, got in stages if got])
    return {"index": index, "turn": turn, **loads, "stages": shown}


def round_figures(predicted: Sequence[Load], measured: Sequence[Load]) -> Json:
    """The heaviest server over all the stages of a round."""
    basis = weakest(load.basis for load in predicted)
    return {
        "predicted": None if basis == "unknown" else {"basis": basis, **_peaks(predicted)},
        "measured": _peaks(measured) if measured else None,
    }


def _peaks(loads: Sequence[Load]) -> Json:
    return {"L": peak([loads]), "L_bytes": peak([loads], "bytes")}


def load_figures(inputs: list[str], predicted: Load, measured: Load | None) -> Json:
    """The loads and the keys of a stage, or of the output."""
    expected, got = peak([[predicted]]), peak([[measured or Load()]])
    span = {"low": predicted.low, "high": predicted.high} if predicted.basis == "estimate" else {}
    return {
        "inputs": inputs,
        "predicted": {
            "basis": predicted.basis,
            "bytes_basis": predicted.bytes_basis,
            **_per_server(predicted),
            **{end: None if rows is None else int(rows) for end, rows in span.items()},
            "why": predicted.why,
        },
        "measured": measured and _per_server(measured),
        "error": None if expected is None or got is None else _error(expected, got),
        "key_columns": list(predicted.key_columns),
        "distinct_keys": None if predicted.distinct_keys is None else int(predicted.distinct_keys),
        "heavy_keys": [
            {
                "key": [_plain(value) for value in heavy.key],
                "rows": int(heavy.rows),
                "server": None if heavy.server is None else int(heavy.server),
            }
            for heavy in predicted.heavy_keys
        ],
        **_join(predicted),
    }


def _lopsided_key(load: Load) -> HeavyKey | None:
    """The key that overloads one server with pairs, in the join that a stage's rows go into."""
    if load.rows is None or load.pairing is None:
        return None
    if (top := load.pairing.top) is None or top.server is None:
        return None
    # A key that only passes its rows on is named where they arrive.
    matters = load.key_columns and top.rows > 1.5 * load.pairing.inbox
    return top if matters and is_overload(top.rows, load.pairing.pairs / len(load.rows)) else None


def _join(load: Load) -> Json:
    if (top := _lopsided_key(load)) is None or load.pairing is None:
        return {}
    key = [_plain(value) for value in top.key]
    return {
        "join": {
            "pairs": load.pairing.pairs,
            "key": key,
            "key_pairs": top.rows,
            "server": top.server,
        }
    }


def _error(predicted: int, measured: int) -> float | None:
    if not measured:
        return None if predicted else 0.0
    return predicted / measured - 1


def _per_server(load: Load) -> Json:
    rows, size = amounts(load, "rows"), amounts(load, "bytes")
    return {
        "rows": None if rows is None else rows.tolist(),
        "bytes": None if size is None else size.tolist(),
        "L": None if rows is None else int(rows.max()),
        "ideal": None if rows is None else float(rows.mean()),
    }


def _plain(value: object) -> object:
    """A key's value as JSON has it; dates, decimals, NaN and the like become text."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value).replace("nan", "NaN")
    return value if value is None or isinstance(value, int | str) else str(value)


def _source_names(sources: Sequence[Source]) -> dict[int, str]:
    """Each source's name by its step, numbered where several have the same."""
    names = {}
    uses: Counter[str] = Counter()
    for source in sources:
        name = source.reader.name
        uses[name] += 1
        names[source.step] = name if uses[name] == 1 else f"{name}#{uses[name]}"
    return names


def _feeders(nodes: Sequence[Node], names: Mapping[int, str]) -> list[str]:
    nearest = upstream(nodes, lambda node: node.inputs if isinstance(node, Map) else ())
    return [
        node.name if isinstance(node, Shuffle) else names[node.step]
        for node in nearest
        if isinstance(node, Shuffle | Source)
    ]


def _source(source: Source, names: Mapping[int, str], ledger: Ledger | None) -> Json:
    rows = source.reader.rows
    if rows is None and ledger is not None:
        rows = ledger.step_rows.get(source.step)
    skipped = source.reader.skipped(source.conditions)
    return {"name": names[source.step], "rows": rows} | (
        {"skipped_rows": skipped} if skipped else {}
    )


def _left_out(source: Source, sources: Sequence[Source], ledger: Ledger | None) -> Json:
    """The lines that gave no rows. Of the sources that share a reader, the first has them."""
    steps = [each.step for each in sources if each.reader is source.reader]
    counts = source.reader.left_out
    if counts is None and ledger is not None:
        blocks = {key: n for step in steps for key, n in ledger.left_out.get(step, {}).items()}
        counts = sum(map(Counter, blocks.values()), Counter[str]())
    return {"left_out": dict(sorted(counts.items()))} if counts and source.step == steps[0] else {}


def _input(
    program: Program, forecast: Forecast, ledger: Ledger | None, sources: Sequence[Json]
) -> Json:
    """IN: the sources' rows, but for those that their readers skip. A run counts what it read."""
    skipped = [entry.get("skipped_rows", 0) for entry in sources]
    if ledger is not None and ledger.result is not None:
        got = sum(sum(ledger.column_bytes.get(each.step, {}).values()) for each in program.sources)
        return {"rows": sum(entry["rows"] or 0 for entry in sources) - sum(skipped), "bytes": got}
    rows, size = forecast.input_rows, forecast.input_bytes
    if rows is None:
        return {"rows": None, "bytes": None if size is None else int(size)}
    read = int(rows) - sum(skipped)
    return {
        "rows": read,
        "bytes": None if size is None else int(size * read / rows if rows else size),
    }


def _operator(
    operator: Decision, p: int, rounds: Sequence[_Round], forecast: Forecast, ledger: Ledger | None
) -> Json:
    own = [[entry for entry in each if entry[0].step in operator.stages] for _, each in rounds]
    stages = [stage for each in own for stage, _, _ in each]
    # A bound is on the data stages, if the operator has any.
    control = all(stage.control for stage in stages)
    counted = [[entry for entry in each if entry[0].control == control] for each in own]
    # Turns that a run took beyond those predicted have no say in the predicted ratio.
    names = {stage.name for each in counted for stage, _, _ in each}
    predicted = [[x for n, x in each.stages.items() if n in names] for each in forecast.rounds]
    measured = [[load for _, _, load in each if load is not None] for each in counted]

    def against_bound(load: int | None, rows: Mapping[int, float]) -> Json | None:
        sizes = [rows.get(step) for step in (*operator.inputs, operator.output)]
        if bound is None or load is None or None in sizes:
            return None
        *inputs, output = (float(size or 0) for size in sizes)
        promised = float(bound.load(p, inputs, output))
        return {"load": promised, "ratio": load / promised if promised else None}

    bound = operator.algorithm.bound
    return {
        "name": operator.name,
        "strategy": operator.algorithm.strategy,
        "reason": operator.reason,
        "details": dict(operator.algorithm.details),
        "stages": list(dict.fromkeys(stage.name for stage in stages)),
        "bound": bound
        and {
            "formula": bound.formula,
            "worst_case": bound.worst_case,
            "predicted": against_bound(peak(predicted), forecast.step_rows),
            "measured": ledger and against_bound(peak(measured), ledger.step_rows),
        },
    }


def _workers(ledger: Ledger) -> Json:
    workers = [
        {
            "name": name,
            "servers": len(load.servers),
            "rows": load.rows,
            "bytes": load.bytes,
            "crossed_bytes": load.crossed_bytes,
        }
        for name, load in sorted(ledger.workers.items())
    ]
    crossed = sum(load.crossed_bytes for load in ledger.workers.values())
    return {"seconds": ledger.seconds, "crossed_bytes": crossed, "workers": workers}
