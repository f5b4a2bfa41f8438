"""The flow that does the work of one of Dask's operators, and splits its heavy keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dask.dataframe.dask_expr import new_collection

from mpcflow.dask_jobs.plan.expressions import DESTINATION, Expr, unshuffled
from mpcflow.dask_jobs.plan.job import SIDES, Operator, merge_keys


@dataclass(frozen=True, eq=False)
class Port:
    """A flow's `method`, with these arguments, on the `inputs` of an operator."""

    inputs: list[Expr]
    method: str
    arguments: tuple[str, ...]
    options: dict[str, Any]

    @property
    def code(self) -> str:
        first, *others = (f"mf.from_dask({n})" for n in (SIDES if self.inputs[1:] else ["df"]))
        options = (f"{name}={value!r}" for name, value in self.options.items())
        return (
            f"{first}.{self.method}({', '.join([*others, *map(repr, self.arguments), *options])})"
        )

    @property
    def frames(self) -> list[Any] | None:
        """The inputs as Dask's frames, unless it would take a shuffle to compute them."""
        if not all(each._name in unshuffled(each) for each in self.inputs):
            return None
        frames = map(new_collection, self.inputs)
        return [frame[[x for x in frame.columns if x != DESTINATION]] for frame in frames]


def port_of(operator: Operator, call: Expr, *, has_null_pairs: bool) -> Port | None:
    """The port of a merge or a sort, which the user wrote as `call`."""
    if operator.kind in ("sort_values", "set_index") and operator.stages:
        keys = tuple(call.by) if operator.kind == "sort_values" else operator.keys
        order = call.ascending
        descending = not order if isinstance(order, bool) else [not each for each in order]
        options = {"descending": descending} if order is not True else {}
        return Port([operator.stages[0].sender], "sort", keys, options)
    if operator.kind != "merge":
        return None
    left, right = (list(merge_keys(call, side)) for side in SIDES)
    joining: dict[str, Any] = (
        {"on": left} if left == right else {"left_on": left, "right_on": right}
    )
    if call.how != "inner":
        joining["how"] = call.how.replace("leftsemi", "semi")
    if has_null_pairs:
        joining["nulls_equal"] = True
    sent = {stage.name.rpartition(".")[2]: stage.sender for stage in operator.stages}
    return Port([sent.get(x, getattr(operator.expr, x)) for x in SIDES], "join", (), joining)
