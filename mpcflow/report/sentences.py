"""The sentences that the text and the page share. Users' text in them has been made `safe`."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from mpcflow.report.reading import (
    Figures,
    Fold,
    ShownLoad,
    all_stages,
    basis_of,
    best,
    holder,
    load_of,
    over_budget,
)
from mpcflow.report.wording import count, counted, factor, key_text, safe, short_names, size

_MARKS = {"estimate": "~", "bound": "≤"}
_LISTED = 3
WORKER_HEADER = ("Dask worker", "servers", "rows received", "bytes", "from other workers")


def marked(value: float | None, basis: str, write: Callable[[float], str] = count) -> str:
    """A figure with the mark of its basis: "~" for an estimate, "≤" for a bound, "?" if unknown."""
    return "?" if value is None else _MARKS.get(basis, "") + write(value)


def at_least(totals: Figures, text: str) -> str:
    """`text`, marked as a lower limit if the totals leave turns of a loop out."""
    is_lower_limit = totals.get("at_least") and not text.startswith(("?", "≤"))
    return f"≥ {text}" if is_lower_limit else text


def error_text(error: float) -> str:
    """A prediction's error: "+3%"."""
    return f"{error:+,.0%}" if abs(error) >= 0.005 else "±0%"


def mean_text(load: ShownLoad) -> str:
    """The mean load."""
    return marked(load.mean, load.basis, _with_fraction)


def _with_fraction(rows: float) -> str:
    return f"{rows:.2g}" if rows < 9.95 else count(rows)


def key_rows(key: Figures, stage: Figures) -> str:
    """A heavy key's rows. They come from the prediction, in a report too."""
    return marked(key["rows"], "exact" if stage["predicted"]["basis"] == "exact" else "estimate")


def title(figures: Figures) -> str:
    """What this is, and for how many servers."""
    kind = "Report" if figures["measured"] else "Plan"
    if figures.get("dask"):
        return f"{kind} for a Dask job of up to {counted(figures['p'], 'partition')}"
    return f"{kind} for p = {counted(figures['p'], 'server')}"


def setting(figures: Figures) -> str:
    """The model, the budget, and why this `p`."""
    parts = [safe(figures["model"])]
    if dask := figures.get("dask"):
        methods = (f'shuffle method "{safe(method)}"' for method in dask["shuffle_methods"])
        parts = [f"Dask {safe(dask['version'])}", *methods]
    if figures.get("budget"):
        parts.append(f"budget {in_budget_unit(figures['budget']['limit'], figures)}")
    if figures.get("p_reason"):
        parts.append(f"p {safe(figures['p_reason'])}")
    return ", ".join(parts)


def in_budget_unit(amount: float, figures: Figures) -> str:
    """An amount of rows or of bytes, whichever the budget counts."""
    return counted(amount, "row") if figures["budget"]["unit"] == "rows" else size(amount)


def listed(names: list[str]) -> str:
    """A few of `names`, and how many more there are."""
    shown = ", ".join(short_names(names[:_LISTED], 32).values())
    return shown + (f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else "")


def round_name(each: Figures) -> str:
    """A round's heading."""
    return f"Round {each['index']}" + (f", turn {each['turn']}" if each.get("turn") else "")


def fold_name(fold: Fold) -> str:
    """The heading of folded turns."""
    first, last = fold.turns[0][0], fold.turns[-1][-1]
    turns = f"turns {first['turn']}–{last['turn']}"
    if last["turn"] - first["turn"] + 1 != len(fold.turns):  # of a loop within a loop
        turns = counted(len(fold.turns), "turn")
    return f"Rounds {first['index']}–{last['index']}, {turns}"


def overload(stage: Figures, figures: Figures) -> str:
    """Which server is overloaded, and by which keys."""
    load = load_of(stage)
    assert load is not None
    keys = [key for key in stage["heavy_keys"] if key.get("server") in (load.server, None)]
    # An estimate knows the heaviest load, but not whose it is unless a key pins it down.
    placed = load.basis != "estimate" or any(key.get("server") is not None for key in keys)
    word = holder(figures)
    text = (
        f"{f'{word} {load.server}' if placed else f'one {word}'} "
        f"{'holds' if stage.get('held') else 'gets'} {marked(load.heaviest, load.basis)} rows, "
        f"{factor(load.heaviest / load.mean)} the mean"
    )
    causes = [
        f"{key_text(stage.get('key_columns') or [], key['key'])} has {key_rows(key, stage)}"
        for key in keys[:_LISTED]
    ]
    return f"{text}: {', '.join(causes)}" if causes else text


def lopsided_joins(each: Figures, figures: Figures) -> dict[str, str]:
    """For a round's joins in which one key makes too many pairs, a sentence by the first stage."""
    told: dict[str, str] = {}
    seen = []
    for stage in each["stages"]:
        if (join := stage.get("join")) and join not in seen:
            seen.append(join)
            told[stage["name"]] = (
                f"{key_text(stage.get('key_columns') or [], join['key'])} makes "
                f"~{count(join['key_pairs'])} of the join's ~{counted(join['pairs'], 'pair')}"
                + ("" if join.get("server") is None else f", on {holder(figures)} {join['server']}")
            )
    return told


def excess(entry: Figures, figures: Figures) -> str | None:
    """By how much a round, or the output, is over the budget."""
    load = over_budget(entry, figures)
    if load is None:
        return None
    amount = marked(load, basis_of(entry), lambda n: in_budget_unit(n, figures))
    limit = in_budget_unit(figures["budget"]["limit"], figures)
    return f"over budget: {amount} on one {holder(figures)}, where {limit} are allowed"


def inequality(figures: Figures) -> str | None:
    """The numbers of IN ≤ C ≤ r·p·L, if they are known."""
    totals, rows = best(figures), figures["input"]["rows"]
    if not totals.get("r") or None in (rows, totals["C"], totals.get("rpL")):
        return None
    if totals.get("at_least"):
        return None
    sent, most = (f"{round(totals[name]):,}" for name in ("C", "rpL"))
    if basis_of(figures) == "estimate":
        sent, most = f"~{sent}", f"~{most}"
    if totals["C"] < rows:
        return f"{round(rows):,} > {sent} ≤ {most}"
    caveat = " (C and L are bounds)" if basis_of(figures) == "bound" else ""
    return f"{round(rows):,} ≤ {sent} ≤ {most}{caveat}"


def code_lines(figures: Figures) -> Iterator[str]:
    """One sentence, if any, with each line of the user's code and the stages that it made."""
    by_operator: dict[str, dict[str, str | None]] = {}
    for each in figures["rounds"]:
        for stage in each["stages"]:
            operator = stage["name"].split(".")[0]
            by_operator.setdefault(operator, {})[stage["name"]] = stage.get("code")
    made: dict[str | None, list[str]] = {}
    for operator, codes in by_operator.items():
        lines = set(codes.values())
        as_one = len(codes) > 1 and len(lines) == 1
        for name, code in ({operator: lines.pop()} if as_one else codes).items():
            made.setdefault(code, []).append(name)
    if places := [f"{code} {', '.join(names)}" for code, names in made.items() if code]:
        yield safe("; ".join(places))


def strategy(operator: Figures) -> str:
    """An operator's algorithm, and how its load compares with the algorithm's bound."""
    details = "; ".join(f"{name}: {_detail(value)}" for name, value in operator["details"].items())
    # The stages of a flow's second join are called "join#2.left" and so on.
    names = (stage.split(".")[0] for stage in operator.get("stages") or [])
    name = next(
        (each for each in names if each.startswith(f"{operator['name']}#")), operator["name"]
    )
    text = f"{name}: {operator['strategy']}" + (f" ({details})" if details else "")
    if bound := operator["bound"]:
        kind, known = "worst-case bound" if bound["worst_case"] else "bound", best(bound)
        if known.get("ratio") is None:
            text += f", {kind} {bound['formula']}"
        else:
            text += (
                f", load {factor(known['ratio'])} the {kind} "
                f"{bound['formula']} = {_with_fraction(known['load'])}"
            )
    reason = operator["reason"].rstrip(".")
    return safe(f"{text}. {reason[0].upper()}{reason[1:]}." if reason else f"{text}.")


def _detail(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={_detail(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_detail, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def strategies(figures: Figures) -> list[str]:
    """A sentence for each operator that has an algorithm, none of them twice."""
    operators = [each for each in figures.get("operators") or [] if each["strategy"]]
    return list(dict.fromkeys(map(strategy, operators)))


def notes(figures: Figures) -> Iterator[str]:
    """The plan's notes. Figures that an earlier release saved lack those that they imply."""
    written = [safe(note) for note in figures.get("notes") or []]
    yield from written
    yield from (note for note in implied_notes(figures) if note not in written)


def implied_notes(figures: Figures) -> Iterator[str]:
    """Why some predictions are not exact, and what being stateless costs."""
    reasons: dict[tuple[str, str], dict[str, None]] = {}
    # That a run took turns which its plan had left out needs no second note.
    rounds = [r for r in figures["rounds"] if r.get("turn") in (None, 1) or not figures["measured"]]
    for stage in all_stages({**figures, "rounds": rounds}):
        predicted = stage["predicted"]
        if predicted["basis"] in ("unknown", "bound") and predicted.get("why"):
            reasons.setdefault((predicted["basis"], predicted["why"]), {})[stage["name"]] = None
    for (basis, why), names in reasons.items():
        kind = "Only a bound for" if basis == "bound" else "No prediction for"
        yield f"{kind} {listed(list(names))}: {safe(why).rstrip('.')}."
    stateful = figures.get("stateful")
    if stateful and None not in stateful.values():
        yield (
            f"The stateful plan has r = {stateful['r']} and L = {count(stateful['L'])}, so the "
            f"stateless L is at most IN/p + r·L = {count(stateful['limit'])}."
        )


def memory(figures: Figures) -> Iterator[str]:
    """What a worker needs and where, beside what it has; and the workers that would do."""
    if not (need := figures.get("memory")):
        return
    text = f"{'This process' if need.get('in_process') else 'A worker'} needs "
    text += f"~{size(need['per_worker'])}"
    if need.get("stage") is not None:
        when = round_name({"index": need.get("round"), "turn": need.get("turn")}).lower()
        text += f' at stage "{need["stage"]}"' + (f" in {when}" if need.get("round") else "")
    parts = [f"{text}." if need["limit"] is None else f"{text}, and has {size(need['limit'])}."]
    if not need.get("in_process") and _is_much_less(need.get("unspillable"), need):
        parts.append(f"Dask can spill all but ~{size(need['unspillable'])}.")
    if _is_much_less(need.get("if_written"), need):
        parts.append(f"A run that writes its result needs ~{size(need['if_written'])}.")
    if need.get("why"):
        parts.append(f"This is a guess: {need['why']}.")
    yield safe(" ".join(parts))
    if choices := need.get("would_do"):
        yield " ".join(map(_would_do, choices))


def _is_much_less(amount: float | None, need: Figures) -> bool:
    return amount is not None and amount < 0.8 * need["per_worker"]


def _would_do(choice: Figures) -> str:
    kind = size(choice["limit"])
    kind += f" and {choice['threads']} threads" if choice["threads"] > 1 else ""
    if choice["workers"] is None:
        return f"No number of workers of {kind} holds it all at this p."
    return f"{counted(choice['workers'], 'worker')} of {kind} would do, with nothing spilled."


def warnings(figures: Figures) -> list[str]:
    """That the run may not fit in memory, if so."""
    warning = (figures.get("memory") or {}).get("warning")
    return [safe(warning)] if warning else []


def effort(figures: Figures) -> str:
    """What predicting cost, and how long the run took."""
    parts = []
    if planning := figures.get("planning"):
        parts.append(
            f"Predicted by {safe(figures['predict'])} in {planning['seconds']:.2f} s, "
            f"reading {counted(planning['rows_read'], 'row')}."
        )
    if run := figures.get("run"):
        crossed = f"; {size(run['crossed_bytes'])} crossed between workers"
        parts.append(f"Ran in {run['seconds']:.2f} s{crossed if len(run['workers']) > 1 else ''}.")
    return " ".join(parts)


def scaling_title(scaling: Figures) -> str:
    """The definition of the curve."""
    if scaling["kind"] == "speedup":
        return "Speedup f(p) = L(IN, 1) / L(IN, p)"
    return "Scaleup g(t) = L(IN, p) / L(t·IN, t·p)"


def scaling_verdict(scaling: Figures) -> str:
    """The curve's basis and its fitted exponent."""
    basis = safe(scaling["basis"])
    text = "Measured." if basis == "measured" else f"Predicted ({basis})."
    if scaling.get("at_least"):
        return (
            f"{text} A loop's later turns are left out, so L is a lower limit, and δ is not fitted."
        )
    if scaling["delta"] is None:
        return text
    return f"{text} δ = {scaling['delta']:.2f} in L = O(IN / p^δ), fitted on L_data; 1 is ideal."


def scaling_rows(scaling: Figures) -> list[list[str]]:
    """A header, then the figures of each point."""
    speedup = scaling["kind"] == "speedup"
    name = "f" if speedup else "g"
    header = ["p" if speedup else "t, p", "IN", "L", "L_data", name, f"{name}_data", "ideal"]
    return [header] + [
        [
            count(point["p"]) if speedup else f"{point['t']:g}, {count(point['p'])}",
            marked(point["IN"], "exact"),
            *(at_least(point, marked(point[load], scaling["basis"])) for load in ("L", "L_data")),
            *(marked(point[ratio], "exact", factor) for ratio in ("ratio", "ratio_data")),
            factor(point["p"] if speedup else 1),
        ]
        for point in scaling["points"]
    ]


def worker_rows(figures: Figures) -> list[list[str]]:
    """What each Dask worker received, the busiest first, under `WORKER_HEADER`."""
    workers = (figures.get("run") or {}).get("workers") or []
    return [
        [
            safe(worker["name"]),
            *(count(worker[name]) for name in ("servers", "rows")),
            *(size(worker[name]) for name in ("bytes", "crossed_bytes")),
        ]
        for worker in sorted(workers, key=lambda worker: -worker["bytes"])
    ]
