"""What the text and the page both read off a plan's figures: loads, overloads and turns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

from mpcflow.base.overload import is_overload

# A plan's or a report's dict, or a part of one.
Figures = dict[str, Any]


@dataclass(frozen=True)
class ShownLoad:
    """What the servers get in a stage: measured if it has run, else predicted."""

    basis: str
    rows: Sequence[float]
    bytes: Sequence[float] | None

    @property
    def heaviest(self) -> float:
        return max(self.rows)

    @property
    def server(self) -> int:
        return self.rows.index(self.heaviest)

    @property
    def mean(self) -> float:
        return sum(self.rows) / len(self.rows)


def holder(figures: Figures) -> str:
    """The word for what receives rows. In a Dask job, their number differs from stage to stage."""
    return "partition" if figures.get("dask") else "server"


def load_of(stage: Figures) -> ShownLoad | None:
    """The best-known load of a stage or of the output."""
    side = best(stage)
    return ShownLoad(basis_of(stage), side["rows"], side["bytes"]) if side.get("rows") else None


def best(entry: Figures) -> Figures:
    """An entry's measured figures if it has any, else its predicted ones."""
    return entry.get("measured") or entry.get("predicted") or {}


def basis_of(entry: Figures) -> str:
    """The basis of `best(entry)`."""
    return "measured" if entry.get("measured") else best(entry).get("basis", "unknown")


def is_rehearsed(predicted: Figures) -> bool:
    """Whether the figures are those of a run of the whole flow, made while planning."""
    rehearsed = (predicted.get("why") or "").startswith("rehearsed")
    return (
        rehearsed
        and predicted["basis"] == "estimate"
        and predicted.get("low") == predicted.get("high")
    )


def output_stage(figures: Figures) -> Figures:
    """The output, in the shape of a stage."""
    own = {"name": "output", "router": "", "control": False, "code": None, "held": True}
    return {**figures["output"], **own}


def all_stages(figures: Figures) -> list[Figures]:
    """Every stage in order, then the output."""
    stages = [stage for each in figures["rounds"] for stage in each["stages"]]
    return [*stages, output_stage(figures)]


def is_overloaded(stage: Figures, figures: Figures) -> bool:
    """Whether one server is overloaded, and with enough rows to matter beside the plan's L."""
    load = load_of(stage)
    if load is None or load.basis == "bound" or stage["control"]:
        return False
    matters = load.heaviest >= (best(figures).get("L") or 0) / 4
    return matters and is_overload(load.heaviest, load.mean)


def over_budget(entry: Figures, figures: Figures) -> float | None:
    """The heaviest load of a round or of the output, in the budget's unit, if it is over."""
    budget, side = figures.get("budget"), best(entry)
    if not budget:
        return None
    basis = "basis" if budget["unit"] == "rows" else "bytes_basis"
    if any(best(stage).get(basis) == "bound" for stage in entry.get("stages", [entry])):
        return None
    if budget["unit"] == "rows":
        load = side.get("L")
    else:
        load = side.get("L_bytes") or max(side.get("bytes") or [0])
    return load if load and load > budget["limit"] else None


def buckets(servers: int, most: int) -> list[range]:
    """The servers in at most `most` even runs."""
    count = min(servers, most)
    return [range(*ends) for ends in pairwise(servers * i // count for i in range(count + 1))]


def peaks(values: Sequence[float], most: int) -> list[float]:
    """The largest value of each bucket, so that one heavy server among thousands still shows."""
    return [max(values[run.start : run.stop]) for run in buckets(len(values), most)]


@dataclass(frozen=True)
class Fold:
    """Turns of a loop that are not shown one by one. Each is a list of rounds."""

    turns: list[list[Figures]]

    @property
    def loads(self) -> list[float]:
        return [_turn_load(turn) for turn in self.turns]

    def heaviest(self, side: str) -> Figures:
        """The heaviest round's "predicted" or "measured" figures; none if a round lacks them."""
        sides = [each.get(side) or {} for turn in self.turns for each in turn]
        return max(sides, key=lambda each: each.get("L") or 0) if all(sides) else {}


def folded(rounds: list[Figures]) -> Iterator[Figures | Fold]:
    """The rounds, with every turn of a loop folded away but the first and the heaviest."""
    turns = [list(members) for _, members in groupby(rounds, key=lambda each: each.get("turn"))]
    # By their stages, so that a loop within a loop counts as one, however often it starts anew.
    loops: dict[tuple[str, ...], list[list[Figures]]] = {}
    for turn in turns:
        names = tuple(stage["name"] for each in turn for stage in each["stages"])
        loops.setdefault(names, []).append(turn)
    shown = {id(turn) for loop in loops.values() for turn in (loop[0], max(loop, key=_turn_load))}
    for is_shown, members in groupby(turns, key=lambda t: id(t) in shown or not t[0].get("turn")):
        run = list(members)
        if is_shown or len(run) == 1:
            yield from (each for turn in run for each in turn)
        else:
            yield Fold(run)


def _turn_load(turn: list[Figures]) -> float:
    return max(best(each).get("L") or 0 for each in turn)
