"""The flows of which an aggregation is made: each computes the measures of one method."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from toolz import groupby

from mpcflow.compute.tables import fresh_name
from mpcflow.expr.builder import col
from mpcflow.logical.nodes import Measure
from mpcflow.logical.verbs.relation import Relation
from mpcflow.operators.aggregate.functions import bind
from mpcflow.operators.aggregate.kernels import Combine, Finish
from mpcflow.operators.combining import HashGroups
from mpcflow.physical.routers import Router


@dataclass(frozen=True)
class Meeting:
    """Groups with equal `keys`, which meet in a `stage`."""

    keys: tuple[str, ...]
    router: Router
    stage: str

    def combined(self, flow: Relation, measures: Sequence[Measure]) -> Relation:
        """A row for each group, from each server's states."""
        aggregates = [bind(each, flow.schema) for each in measures]
        states = flow.map_partitions(Combine.of(self.keys, aggregates))
        together = states.shuffle(self.router, name=self.stage)
        return together.map_partitions(Finish(self.keys, aggregates))

    def split_by(self, columns: Sequence[str]) -> Meeting:
        """A group for each value of `columns` in each of these."""
        keys = tuple(dict.fromkeys([*self.keys, *columns]))
        return Meeting(keys, HashGroups(*keys), f"{self.stage}.distinct")


def branches(
    flow: Relation, groups: Meeting, by_method: Mapping[str, list[Measure]]
) -> Iterator[Relation]:
    """Flows that hold the same groups on the same servers, each with some of the measures."""
    if "combine" in by_method or not by_method:
        yield groups.combined(flow, by_method.get("combine", []))
    for alike in groupby(lambda each: each.columns, by_method.get("distinct", [])).values():
        yield _of_distinct_values(flow, groups, alike)
    for each in by_method.get("mode", []):
        yield _mode(flow, groups, each)


def _of_distinct_values(flow: Relation, groups: Meeting, measures: Sequence[Measure]) -> Relation:
    """Measures of the same columns. A value is sent once, with the filters that it ever met."""
    columns = measures[0].columns
    filters = dict.fromkeys(each.where for each in measures if each.where is not None)
    met = {where: fresh_name(f"{where} (ever)", flow.schema) for where in filters}
    flags = [Measure(name, "any", (where,)) for where, name in met.items()]
    values = groups.split_by(columns).combined(flow, flags)

    def of_values(measure: Measure) -> Measure:
        counts_rows = measure.function == "count" and len(columns) > 1
        where = None if measure.where is None else met[measure.where]
        return replace(measure, columns=() if counts_rows else columns, where=where)

    return groups.combined(values, [*map(of_values, measures)])


def _mode(flow: Relation, groups: Meeting, measure: Measure) -> Relation:
    """The most frequent value and, of several such, the one that occurs first."""
    row, first, times = (fresh_name(name, flow.schema) for name in ("row", "first", "times"))
    tally = [
        Measure(first, "min", (row,), where=measure.where),
        Measure(times, "count", (), where=measure.where),
    ]
    values = groups.split_by(measure.columns).combined(flow.with_row_index(row), tally)
    values = values.with_columns(**{first: -col(first)})
    by = (first,) if measure.distinct else (times, first)
    return groups.combined(values, [Measure(measure.name, "arg_max", (*measure.columns, *by))])
