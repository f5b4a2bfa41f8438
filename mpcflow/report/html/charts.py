"""The page's pictures of load: by round, by stage and server, and against `p`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from mpcflow.report import sentences
from mpcflow.report.html.markup import Markup, legend, tag
from mpcflow.report.reading import (
    Figures,
    Fold,
    ShownLoad,
    basis_of,
    best,
    buckets,
    folded,
    holder,
    is_overloaded,
    load_of,
    output_stage,
    over_budget,
    peaks,
)
from mpcflow.report.sentences import marked
from mpcflow.report.wording import count, counted, factor, size

MOST_COLUMNS = 128
_WIDTH, _HEIGHT = 480, 150
_LEFT, _TOP, _BOTTOM = 56, 10, 20


def round_bars(figures: Figures) -> list[Markup]:
    """Each round's heaviest server, predicted and measured, against the budget."""
    budget = figures.get("budget")
    in_bytes = budget is not None and budget["unit"] == "bytes"
    sides = ("predicted", "measured") if figures["measured"] else ("predicted",)
    entries = list(round_entries(figures))
    loads = [[_heaviest(entry.get(side), in_bytes) for side in sides] for _, entry in entries]
    top = max(budget["limit"] if budget else 0, 1, *(n or 0 for pair in loads for n in pair))
    limit = tag("i.limit", style=f"left:{budget['limit'] / top:.2%}") if budget else None
    rows = []
    for (label, entry), pair in zip(entries, loads, strict=True):
        hot = "hot" if over_budget(entry, figures) else ""
        bars = [
            tag(
                "div.lane",
                tag(f"i.{side}.{hot}", style=f"width:{(load or 0) / top:.2%}"),
                tag(
                    "b",
                    marked(
                        load,
                        (entry.get(side) or {}).get("basis", side),
                        size if in_bytes else count,
                    ),
                ),
            )
            for side, load in zip(sides, pair, strict=True)
        ]
        rows += [tag("div.label", label), tag("div.track", bars, limit)]
    line = budget and ("budget", f"budget: {sentences.in_budget_unit(budget['limit'], figures)}")
    return [tag("div.rounds", rows), legend(*((side, side) for side in sides), line)]


def round_entries(figures: Figures) -> Iterator[tuple[str, Figures]]:
    """Each round by name, the heaviest one for folded turns, then the output."""
    for item in folded(figures["rounds"]):
        if isinstance(item, Fold):
            rounds = [each for turn in item.turns for each in turn]
            heaviest = max(rounds, key=lambda each: best(each).get("L") or 0)
            yield f"{sentences.fold_name(item)} (the most)", heaviest
        else:
            yield sentences.round_name(item), item
    yield "Output", figures["output"]


def _heaviest(side: Figures | None, in_bytes: bool) -> float | None:
    if side and in_bytes:
        return side.get("L_bytes") or max(side.get("bytes") or [], default=None)
    return (side or {}).get("L")


def shown_stages(figures: Figures) -> list[tuple[str, Figures]]:
    """The stages that are not folded away, each with its round's name, then the output."""
    rounds = [item for item in folded(figures["rounds"]) if not isinstance(item, Fold)]
    stages = [(sentences.round_name(each), stage) for each in rounds for stage in each["stages"]]
    return [*stages, ("", output_stage(figures))]


def heat_map(figures: Figures) -> list[Markup]:
    """A row for each stage and a column for each server, all on one (square root) scale."""
    stages = shown_stages(figures)
    loads = [load_of(stage) for _, stage in stages]
    word = holder(figures)
    top = max([load.heaviest for load in loads if load and load.basis != "bound"] + [1])
    cells = []
    for (when, stage), load in zip(stages, loads, strict=True):
        heaviest = marked(best(stage).get("L"), basis_of(stage))
        strip = tag("div.blank", "only a bound is known" if load else "not predicted")
        if load and load.basis != "bound":
            strip = _strip(load, top, is_overloaded(stage, figures), word)
        label = tag(
            "div.label",
            tag("small", when.removeprefix("Round ").split(",")[0]),
            stage["name"],
            title=stage.get("code"),
        )
        cells += [label, strip, tag("b", heaviest)]
    is_even = all(len(load.rows) == figures["p"] for load in loads if load)
    last = str(figures["p"] - 1) if is_even else "last"
    axis = tag("div.axis", tag("span", f"{word} 0"), tag("span", last))
    key = legend(("ramp", f"0 to {counted(top, 'row')}"), ("hot", "overloaded"))
    return [tag("div.heat", cells, tag("div"), axis, tag("small", "heaviest")), key]


def _strip(load: ShownLoad, top: float, overloaded: bool, word: str) -> Markup:
    runs = buckets(len(load.rows), MOST_COLUMNS)
    cells = [
        tag(
            "rect.hot" if (hot := overloaded and _stands_out(peak, load)) else "rect.measured",
            tag("title", _tip(load, run, word)),
            x=column,
            width=1 - len(runs) / 500 if len(runs) <= 64 else 1,
            height=1,
            fill_opacity=1 if hot else 0.1 + 0.9 * math.sqrt(peak / top) if peak else 0,
        )
        for column, (run, peak) in enumerate(zip(runs, peaks(load.rows, MOST_COLUMNS), strict=True))
    ]
    return tag("svg.strip", cells, viewBox=f"0 0 {len(runs)} 1", preserveAspectRatio="none")


def _stands_out(rows: float, load: ShownLoad) -> bool:
    return rows >= (load.mean + load.heaviest) / 2


def _tip(load: ShownLoad, run: range, word: str) -> str:
    server = max(run, key=load.rows.__getitem__)
    among = f", the heaviest of {run[0]}–{run[-1]}" if len(run) > 1 else ""
    weight = f", {size(load.bytes[server])}" if load.bytes else ""
    return f"{word} {server}{among}: {counted(load.rows[server], 'row')}{weight}"


def server_bars(stage: Figures, load: ShownLoad, figures: Figures) -> Markup:
    """A stage's rows on each server, with the prediction, the mean and the budget as lines."""
    predicted = stage["predicted"]
    forecast = predicted["rows"] if stage["measured"] and predicted["basis"] != "bound" else None
    top = max(load.heaviest, *(forecast or []), 1.25 * load.mean, 1)
    budget = figures.get("budget")
    # A budget far above the bars would flatten them.
    limit = budget["limit"] if budget and budget["unit"] == "rows" else math.inf
    top = max(top, limit) if limit <= 3 * top else top

    def y(rows: float) -> float:
        return _HEIGHT - _BOTTOM - rows / top * (_HEIGHT - _TOP - _BOTTOM)

    def level(kind: str, rows: float) -> Markup:
        return tag(f"path.{kind}", d=f"M{_LEFT} {y(rows):.1f}H{_WIDTH}")

    return tag(
        "svg.chart",
        (
            [level("rule", rows), _label(count(rows), _LEFT - 6, y(rows) + 4, "end")]
            for rows in (0, load.heaviest)
        ),
        _bars(load, y, is_overloaded(stage, figures), holder(figures)),
        _steps(forecast, y) if forecast else None,
        level("mean", load.mean),
        level("budget", limit) if limit <= top else None,
        _label(f"{holder(figures)} 0", _LEFT, _HEIGHT - 4, "start"),
        _label(str(len(load.rows) - 1), _WIDTH, _HEIGHT - 4, "end"),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=f"Rows on each {holder(figures)} in {stage['name']}",
    )


def _bars(
    load: ShownLoad, y: Callable[[float], float], overloaded: bool, word: str
) -> Iterator[Markup]:
    runs = buckets(len(load.rows), MOST_COLUMNS)
    step = (_WIDTH - _LEFT) / len(runs)
    side = "measured" if load.basis == "measured" else "predicted"
    for column, (run, peak) in enumerate(zip(runs, peaks(load.rows, MOST_COLUMNS), strict=True)):
        height = max(1.0, y(0) - y(peak)) if peak else 0
        yield tag(
            "rect.hot" if overloaded and _stands_out(peak, load) else f"rect.{side}",
            tag("title", _tip(load, run, word)),
            x=_LEFT + (column + 0.08) * step,
            y=y(0) - height,
            width=0.84 * step,
            height=height,
        )


def _steps(rows: Sequence[float], y: Callable[[float], float]) -> Markup:
    tops = peaks(rows, MOST_COLUMNS)
    step = (_WIDTH - _LEFT) / len(tops)
    marks = (f"M{_LEFT + i * step:.1f} {y(peak):.1f}h{step:.1f}" for i, peak in enumerate(tops))
    return tag("path.forecast", d="".join(marks))


def _label(text: str, x: float, y: float, anchor: str) -> Markup:
    return tag("text.muted", text, x=x, y=y, text_anchor=anchor)


def scaling_curves(scaling: Figures) -> list[Markup]:
    """The ratio on L and on L_data beside the ideal, on logarithmic axes."""
    axis = "p" if scaling["kind"] == "speedup" else "t"
    points = sorted((each for each in scaling["points"] if each[axis]), key=lambda each: each[axis])
    curves = {
        "mean": [(each[axis], each[axis] if axis == "p" else 1) for each in points],
        "data": [(each[axis], each["ratio_data"]) for each in points if each["ratio_data"]],
        "all": [(each[axis], each["ratio"]) for each in points if each["ratio"]],
    }
    ratios = [ratio for curve in curves.values() for _, ratio in curve] + (
        [1] if axis == "p" else [0.5, 2]
    )
    low, high = math.floor(math.log2(min(ratios))), math.ceil(math.log2(max(ratios)))
    x = _log_scale([each[axis] for each in points] or [1], _LEFT + 8, _WIDTH - 20)
    y = _log_scale([2.0**low, 2.0**high], 260, _TOP)
    marks: list[Markup] = []
    for power in range(low, high + 1, (high - low) // 7 + 1):
        marks.append(tag("path.rule", d=f"M{_LEFT} {y(2.0**power):.1f}H{_WIDTH}"))
        marks.append(_label(factor(2.0**power), _LEFT - 6, y(2.0**power) + 4, "end"))
    for each in points[:: len(points) // 10 + 1]:
        marks.append(_label(f"{each[axis]:,g}", x(each[axis]), 278, "middle"))
    for kind, curve in curves.items():
        line = " ".join(f"{x(at):.1f},{y(ratio):.1f}" for at, ratio in curve)
        marks.append(tag(f"polyline.{kind}", points=line))
        marks += [
            tag(
                f"circle.{kind}",
                tag("title", f"{axis} = {at:g}: {factor(ratio)}"),
                cx=x(at),
                cy=y(ratio),
                r=3.5,
            )
            for at, ratio in curve
            if kind != "mean"
        ]
    marks.append(_label(axis, (_LEFT + _WIDTH) / 2, 294, "middle"))
    label = sentences.scaling_title(scaling)
    return [
        tag("svg.chart", marks, viewBox=f"0 0 {_WIDTH} 300", role="img", aria_label=label),
        legend(("measured", "on L"), ("data", "on L_data"), ("mean", "ideal")),
    ]


def _log_scale(values: Sequence[float], start: float, end: float) -> Callable[[float], float]:
    least = min(values)
    span = math.log(max(values) / least) or 1
    return lambda value: start + (end - start) * math.log(value / least) / span
