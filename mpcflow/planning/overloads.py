"""A server that gets too much, by a prediction or by a run's counts: where, and by which keys."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mpcflow.logical.schemas import traits_of
from mpcflow.physical.nodes import Map, upstream
from mpcflow.planning.draft import Draft
from mpcflow.planning.planner import Planner
from mpcflow.predict.forecast import Load
from mpcflow.predict.totals import amounts, summed
from mpcflow.report.wording import key_text, safe
from mpcflow.runtime.task.failures import InboxTooLarge, Overloaded, When

_KEYS_NAMED = 3
_WORTH_NAMING = 0.05  # of a server's rows


@dataclass(frozen=True)
class Key:
    """A key, in words, and its rows."""

    text: str
    rows: int
    exact: bool


@dataclass(frozen=True)
class Overload:
    """What a server gets in `stages` of a round; or with none, what it holds of the result."""

    stages: Sequence[str]
    server: int
    amount: int
    exact: bool
    keys: Sequence[Key]
    when: When | None


def heaviest_server(
    loads: Mapping[str, Load], unit: str, when: When | None, server: int | None = None
) -> Overload:
    """What `server`, or else the heaviest, gets of these known loads together."""
    total = summed(loads.values(), unit)
    assert total is not None
    server = int(total.argmax()) if server is None else server
    shares = {name: x[server] for name in loads if (x := amounts(loads[name], unit)) is not None}
    names = sorted(filter(shares.get, shares), key=lambda name: -shares[name])
    rows = summed(loads.values(), "rows")
    assert rows is not None
    keys = [
        Key(key_text(load.key_columns, heavy.key), heavy.rows, load.basis == "exact")
        for load in map(loads.__getitem__, names)
        for heavy in load.heavy_keys
        if heavy.server in (server, None) and heavy.rows >= _WORTH_NAMING * rows[server]
    ]
    exact = all(basis_in(loads[name], unit) == "exact" for name in names)
    return Overload(names if when else (), server, int(total[server]), exact, keys, when)


def measured_overload(draft: Draft, found: Overloaded, unit: str) -> Overload:
    """What the senders of a run have counted."""
    stages = {stage.name: stage for stage in draft.program.outline.stages}
    names = [name for name, load in found.loads.items() if name is not None and load]
    names.sort(key=lambda name: -found.loads[name])
    amount, exact = sum(found.loads.values()), not isinstance(found, InboxTooLarge)
    keys = [
        Key(key_text(traits_of(stages[name], draft.p).keys, key), rows, exact)
        for name, key, rows in found.keys
        if unit == "bytes" or rows >= _WORTH_NAMING * amount
    ]
    return Overload(names, found.server, amount, True, keys, found.when)


def basis_in(load: Load, unit: str) -> str:
    """The basis of the load's rows, or of its bytes."""
    return load.basis if unit == "rows" else load.bytes_basis


def spare_functions(planner: Planner, draft: Draft, over: Overload | None = None) -> None:
    """Keep the planner from calling a function that would get the inbox `over`; or else any."""
    names = over.stages if over and over.when and not over.when.turn else ()  # a loop comes back
    before = upstream(stage for stage in draft.program.outline.stages if stage.name in names)
    nodes = upstream([draft.logical.planned])
    functions = {node.step for node in nodes if isinstance(node, Map) and not node.kernel.builtin}
    planner.spared = functions - {node.step for node in before}


def place(over: Overload) -> str:
    """The round, turn and stages, as an error begins."""
    if not over.stages:
        return "the result"
    *others, last = (f'"{safe(name)}"' for name in over.stages)
    names = f"stages {', '.join(others)} and {last}" if others else f"stage {last}"
    return f"{over.when}, {names}"


def key_lines(over: Overload) -> Iterator[str]:
    """A sentence for each of the heaviest keys."""
    for key in sorted(over.keys, key=lambda key: -key.rows)[:_KEYS_NAMED]:
        yield f"{key.text} alone has {'' if key.exact else 'about '}{key.rows:,} rows."
