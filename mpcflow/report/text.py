"""A plan, a report or a scaling curve as text, within 100 columns."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from mpcflow.report import sentences
from mpcflow.report.layout import Row, paragraph, spark, table
from mpcflow.report.reading import (
    Figures,
    Fold,
    basis_of,
    best,
    folded,
    holder,
    is_overloaded,
    is_rehearsed,
    load_of,
    output_stage,
)
from mpcflow.report.sentences import at_least, marked
from mpcflow.report.wording import count, counted, safe, size

_MOST_WORKERS = 8
_PLOT_WIDTH = 32


def plan_text(figures: Figures) -> str:
    """The rounds and stages with their loads, the totals, and what to know about them."""
    heading = f"{sentences.title(figures)} ({sentences.setting(figures)})"
    blocks = [
        [*paragraph(heading), *paragraph(_input(figures), "IN = ")],
        _stage_table(figures),
        list(_totals(figures)),
        [
            *_labelled("Code", sentences.code_lines(figures)),
            *_labelled("Strategy", sentences.strategies(figures)),
            *_labelled("Note", sentences.notes(figures)),
            *_labelled("Warning", sentences.warnings(figures)),
            *_labelled("Advice", map(safe, figures.get("advice") or [])),
        ],
        list(_labelled("Memory", sentences.memory(figures))),
        [*_workers(figures), *paragraph(sentences.effort(figures))],
        *([scaling_text(scaling)] for scaling in figures.get("scaling") or []),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if any(block))


def _input(figures: Figures) -> str:
    names = [source["name"] for source in figures.get("sources") or []]
    amount = _amount(figures["input"]["rows"], figures["input"]["bytes"], "exact", "exact")
    return amount + (f" from {sentences.listed(names)}" if names else "")


def _amount(rows: float | None, n_bytes: float | None, basis: str, bytes_basis: str) -> str:
    text = marked(rows, basis, lambda n: counted(n, "row"))
    return text if n_bytes is None else f"{text} ({marked(n_bytes, bytes_basis, size)})"


def _stage_table(figures: Figures) -> list[str]:
    servers = f"servers 0–{figures['p'] - 1}" if figures["p"] > 1 else "server 0"
    servers = servers if holder(figures) == "server" else "partitions"
    rows: list[Row] = [["round, stage", "router", "mean rows", "max rows", servers, "basis"]]
    if figures["measured"]:
        rows = [
            ["", "", "mean", "predicted", "measured", "", ""],
            ["round, stage", "router", "rows", "max rows", "max rows", servers, "basis"],
        ]
    margin = len(str(len(figures["rounds"]))) + 1
    turn = None
    for item in folded(figures["rounds"]):
        if isinstance(item, Fold):
            rows.append(_fold_row(item, figures))
            continue
        if item.get("turn") != turn:
            turn = item.get("turn")
            rows.append([f"turn {turn}:" if turn else "after the loop:"])
        rows += _round_rows(item, margin, figures)
    output = output_stage(figures)
    rows += _stage_rows("output", output, figures)
    rows += filter(None, [sentences.excess(output, figures)])
    last = len(rows[0]) - 1
    return table(rows, left={0, 1, last - 1, last}, elastic=1)


def _round_rows(each: Figures, margin: int, figures: Figures) -> Iterator[Row]:
    joins = sentences.lopsided_joins(each, figures)
    for number, stage in enumerate(each["stages"]):
        name = f"{'' if number else each['index']:<{margin}}{safe(stage['name'])}"
        row, *remarks = _stage_rows(name, stage, figures)
        yield from filter(None, [row, joins.get(stage["name"]), *remarks])
    if len(each["stages"]) > 1:
        yield [f"{'':<{margin}}(together)", "", "", *_heaviest(each, figures)]
    if excess := sentences.excess(each, figures):
        yield excess


def _fold_row(fold: Fold, figures: Figures) -> Row:
    rounds, turns = sentences.fold_name(fold).lower().split(", ")
    most = _heaviest({side: fold.heaviest(side) for side in ("predicted", "measured")}, figures)
    return [turns, rounds, "", *most, spark(fold.loads, max(fold.loads)), "L by turn"]


def _stage_rows(name: str, stage: Figures, figures: Figures) -> Iterator[Row]:
    load = load_of(stage)
    mean = picture = ""
    if load and load.basis != "bound":
        mean = sentences.mean_text(load)
        # An even load is half high, so that only an overloaded server reaches the top.
        picture = spark(load.rows, max(load.heaviest, 2 * load.mean))
    router = safe(stage["router"]) + (", control" if stage["control"] else "")
    yield [name, router, mean, *_heaviest(stage, figures), picture, _basis(stage)]
    if is_overloaded(stage, figures):
        yield sentences.overload(stage, figures)


def _heaviest(entry: Figures, figures: Figures) -> list[str]:
    predicted = entry.get("predicted") or {}
    cells = [marked(predicted.get("L"), predicted.get("basis", "unknown"))]
    if figures["measured"]:
        cells.append(marked((entry.get("measured") or {}).get("L"), "measured"))
    return cells


def _basis(stage: Figures) -> str:
    predicted = stage["predicted"]
    if predicted["basis"] != "estimate":
        return safe(predicted["basis"])
    if is_rehearsed(predicted) and not stage.get("error"):
        return "rehearsed"
    if stage.get("error") is not None:
        return f"estimate {sentences.error_text(stage['error'])}"
    if stage["measured"] or None in (predicted.get("low"), predicted.get("high")):
        return "estimate"
    return f"estimate {count(predicted['low'])}–{count(predicted['high'])}"


def _totals(figures: Figures) -> Iterator[str]:
    sides = ("predicted", "measured") if figures["measured"] else ("predicted",)
    for side in sides:
        totals = figures[side]
        basis = totals.get("basis", "measured")
        bytes_basis = totals.get("bytes_basis", basis)
        output = (figures["output"][side] or {}).get("basis", "measured")
        text = _equations(
            totals,
            r="?" if totals["r"] is None else counted(totals["r"], "round"),
            L=_amount(totals["L"], totals["L_bytes"], basis, bytes_basis),
            C=_amount(totals["C"], totals["C_bytes"], basis, bytes_basis),
        )
        text += f", OUT = {marked(totals.get('OUT'), output)}"
        yield from paragraph(text.replace("= ≤", "≤ "), f"{side.capitalize():<11}")
    totals = best(figures)
    if totals["r_data"] != totals["r"] or totals["L_data"] != totals["L"]:
        r, load = marked(totals["r_data"], "exact"), marked(totals["L_data"], basis_of(figures))
        yield f"{'':<11}without control stages: {_equations(totals, r=r, L=load)}"
    if numbers := sentences.inequality(figures):
        yield from paragraph(numbers, "IN ≤ C ≤ r·p·L:  ")


def _equations(totals: Figures, **texts: str) -> str:
    equations = (f"{name} = {at_least(totals, text)}" for name, text in texts.items())
    return ", ".join(equations).replace("= ≥", "≥")


def _labelled(label: str, texts: Iterable[str]) -> Iterator[str]:
    for number, text in enumerate(texts):
        yield from paragraph(text, f"{'' if number else label:<11}")


def _workers(figures: Figures) -> list[str]:
    rows = sentences.worker_rows(figures)
    if len(rows) < 2:
        return []
    lines = table([sentences.WORKER_HEADER, *rows[:_MOST_WORKERS]], left={0})
    hidden = len(rows) - _MOST_WORKERS
    return [*lines, f"and {counted(hidden, 'worker')} with less"] if hidden > 0 else lines


def scaling_text(figures: Figures) -> str:
    """Each point of a speedup or a scaleup, and a plot of its ratio against the ideal."""
    speedup = figures["kind"] == "speedup"
    marks = [
        {"|": point["p"] if speedup else 1, "○": point["ratio_data"], "●": point["ratio"]}
        for point in figures["points"]
    ]
    ratios = [ratio for each in marks for ratio in each.values() if ratio]
    low, top = min([1 if speedup else 0.5, *ratios]), max([1, *ratios])
    plot = ["log scale", *(_plot_line(each, low, top) for each in marks)]
    rows = [[*row, line] for row, line in zip(sentences.scaling_rows(figures), plot, strict=True)]
    return "\n".join(
        [
            sentences.scaling_title(figures),
            "",
            *table(rows, left={7}, elastic=7),
            "",
            "● on L   ○ on L_data, without control stages   | the linear ideal",
            *paragraph(sentences.scaling_verdict(figures)),
        ]
    )


def _plot_line(marks: dict[str, float | None], low: float, top: float) -> str:
    """The marks on a logarithmic scale; a later one covers an earlier one."""
    span = math.log(top / low) or 1
    places = {
        round((_PLOT_WIDTH - 1) * math.log(value / low) / span): mark
        for mark, value in marks.items()
        if value
    }
    return "".join(places.get(place, "·") for place in range(max(places, default=0) + 1))
