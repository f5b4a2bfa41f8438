"""Operators that pair the rows of two inputs."""

from __future__ import annotations

from datetime import timedelta
from decimal import Decimal

import pyarrow as pa

from mpcflow.base.errors import MpcflowError
from mpcflow.base.plain_types import plain
from mpcflow.expr.binding import bind
from mpcflow.expr.nodes import Term
from mpcflow.logical.join_terms import Keys, Request, Terms, origins_of, require_comparable
from mpcflow.logical.nodes.operator import Operator, node


@node
class Join(Operator):
    """Rows match if their keys are equal and `condition` is true. `label` names the stages."""

    name = "join"
    request: Request
    strategy: str
    condition: Term | None = None  # of the columns of `request.pairs`
    label: str | None = None

    def schema(self, *inputs: pa.Schema) -> pa.Schema:
        if self.condition is not None:
            kind = bind(self.condition, self.request.pairs(*inputs).result, "join: condition").type
            if plain(kind) not in (pa.bool_(), pa.null()):
                raise MpcflowError(
                    f"join: {self.condition} is {kind}, not a condition (true or false)."
                )
        return self.request.terms(*inputs).result

    def __str__(self) -> str:
        where = "" if self.condition is None else f" where {self.condition}"
        asked = "" if self.strategy == "auto" else f", by {self.strategy}"
        return self.request.how + _listed(" on ", self.request.on) + where + asked


@node
class AsOfJoin(Operator):
    """Gives each left row the right row with equal keys `by` that is closest in the `times`.

    If `strict`, one at the same time does not count. The right's columns in `shared` are left out.
    """

    name = "join_asof"
    times: tuple[str, str]
    by: Keys = ((), ())
    shared: tuple[str, ...] = ()
    direction: str = "backward"
    strict: bool = False
    tolerance: float | Decimal | timedelta | None = None
    how: str = "left"
    suffix: str = "_right"
    strategy: str = "auto"

    def terms(self, left: pa.Schema, right: pa.Schema) -> Terms:
        """The join on `by` whose columns the result has, or an error if the schemas do not fit."""
        require_comparable(self.by, left, right, self.name)
        require_comparable((self.times[:1], self.times[1:]), left, right, self.name)
        added = origins_of(left.names, right.names, self.shared, self.suffix, self.name)
        origins = {**added, **{name: (name, None) for name in left.names}}
        fields = [
            field.with_nullable(field.nullable or self.how == "left")
            for field in right
            if field.name not in self.shared
        ]
        result = pa.schema(map(pa.Field.with_name, [*left, *fields], origins))
        return Terms(self.by, self.how, False, (False, False), origins, result)

    def __str__(self) -> str:
        how = f"{self.how}, {'strictly ' * self.strict}{self.direction}"
        within = "" if self.tolerance is None else f" within {self.tolerance}"
        return (
            how
            + _listed(" on ", (self.times[:1], self.times[1:]))
            + within
            + _listed(" by ", self.by)
        )


def _listed(word: str, keys: Keys) -> str:
    names = [a if a == b else f"{a} = {b}" for a, b in zip(*keys, strict=True)]
    return word + ", ".join(names) if names else ""
