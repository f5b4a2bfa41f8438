"""The sentences under a plan's figures: what the compiler did, and what the loads mean."""

from __future__ import annotations

from collections.abc import Iterator

from mpcflow.base.overload import is_overload
from mpcflow.compiler.program import Program
from mpcflow.physical.behaviour import Groups, Opaque
from mpcflow.physical.nodes import Map, Shuffle, upstream
from mpcflow.planning.draft import Draft
from mpcflow.planning.figures import Json
from mpcflow.predict.forecast import Forecast, Load
from mpcflow.predict.totals import peak
from mpcflow.report.wording import count, counted, key_text, safe

_LEFT_OUT = {
    "bad_lines": "bad line",
    "comments": "comment line",
    "empty_rows": "empty row",
    "repeated_headers": "repeated header",
}


def plan_notes(draft: Draft) -> Iterator[str]:
    """What holds for the plan and for its runs alike."""
    for reader in dict.fromkeys(source.reader for source in draft.program.sources):
        yield from reader.notes
    if savings := draft.logical.savings:
        each = "; ".join(f"{count(rows)} by {change}" for change, rows in savings.items())
        yield f"The optimizer saves about this many rows of C: {each}."
    yield from _compiler_notes(draft.program)
    yield from _method_notes(draft)
    for stage in draft.program.outline.stages:
        yield from _key_notes(stage, _heaviest_turn(draft.forecast, stage), draft.p)


def _compiler_notes(program: Program) -> Iterator[str]:
    for stage in program.record.dropped:
        yield f'Shuffle "{stage.name}" is dropped: the rows already lie by {stage.router!r}.'


def _method_notes(draft: Draft) -> Iterator[str]:
    forecast = draft.forecast
    if forecast.rehearsed:
        known = all(load.why in ("", "rehearsed") for load in forecast.stages.values())
        extent = "whole" if known and not forecast.at_least else "as far as the limits allow"
        yield f"The input is small, so the flow was rehearsed {extent}, on all its rows."
    if forecast.failure:
        yield f"The rehearsal met an error, and so may the run: {safe(forecast.failure)}"
    if forecast.cut:
        turns = max(each.turn or 1 for each in forecast.rounds) if forecast.rounds else 1
        how_many = "The first turn is" if turns == 1 else f"The first {count(turns)} turns are"
        yield (
            f"{how_many} predicted, so r, L and C are at least what is shown: "
            f"{safe(forecast.cut).rstrip('.')}."
        )


def _heaviest_turn(forecast: Forecast, stage: Shuffle) -> Load:
    loads = [each.stages[stage.name] for each in forecast.rounds if stage.name in each.stages]
    return max(loads, key=lambda load: peak([[load]]) or 0)


def _key_notes(stage: Shuffle, load: Load, p: int) -> Iterator[str]:
    if load.rows is None:
        return
    if (
        load.distinct_keys
        and load.distinct_keys < p
        and (load.rows > 0).sum() <= load.distinct_keys
    ):
        yield (
            f'Stage "{stage.name}" has {counted(load.distinct_keys, "distinct key")}, so at most '
            f"{load.distinct_keys} of the {count(p)} servers get data."
        )
    placed = [heavy for heavy in load.heavy_keys if heavy.server is not None]
    top = max(placed, key=lambda heavy: heavy.rows, default=None)
    # Behind a combiner a key has a row from each server, and a smaller p does bring that down.
    least = p if _may_combine(stage) else 1
    if top is not None and top.rows > least and is_overload(top.rows, load.rows.mean()):
        yield (
            f'In stage "{stage.name}", no p brings L below the {counted(top.rows, "row")} of '
            f"{key_text(load.key_columns, top.key)}: they all go to one server."
        )


def _may_combine(stage: Shuffle) -> bool:
    maps = upstream([stage.data], lambda node: node.inputs if isinstance(node, Map) else ())
    return any(isinstance(n, Map) and isinstance(n.kernel.behaviour, Groups | Opaque) for n in maps)


def figure_notes(figures: Json) -> Iterator[str]:
    """What the sources left out, and why C is below IN, if it is."""
    for source in figures["sources"]:
        if skipped := source.get("skipped_rows"):
            yield (
                f"A filter skips {count(skipped)} of the {counted(source['rows'], 'row')} of "
                f"{source['name']}, by partitions and statistics. They are not part of IN."
            )
        if counts := source.get("left_out"):
            lines = ", ".join(counted(n, _LEFT_OUT[kind]) for kind, n in counts.items())
            hint = " keep_empty_rows=True keeps empty rows." if "empty_rows" in counts else ""
            yield f"Left out of {source['name']}: {lines}.{hint}"
    totals, rows = figures["measured"] or figures["predicted"], figures["input"]["rows"]
    if totals["r"] and None not in (rows, totals["C"]) and totals["C"] < rows:
        yield (
            "C is below IN because not all input is sent: a filter or a combiner shrinks it "
            "first, or a broadcast lets it stay where it is."
        )
