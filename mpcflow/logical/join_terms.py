"""What a join is asked for: its arguments, checked, and the columns of its result."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from mpcflow.base.coercion import common_ordered, common_type
from mpcflow.base.errors import MpcflowError, column_names, require_choice
from mpcflow.compute.key_types import require_keys
from mpcflow.compute.tables import project

LEFT, RIGHT = 0, 1
_HOWS = ("inner", "left", "right", "outer", "semi", "anti", "cross")
_VALIDATIONS = ("1:1", "1:m", "m:1", "m:m")

Keys = tuple[tuple[str, ...], tuple[str, ...]]
# For each column of a result, its name in the left and in the right input.
Origins = Mapping[str, tuple[str | None, str | None]]


@dataclass(frozen=True)
class Terms:
    """A join of two known schemas. `on` and `unique` are by side; `result` is its schema."""

    on: Keys
    how: str
    nulls_equal: bool
    unique: tuple[bool, bool]
    origins: Origins
    result: pa.Schema

    @property
    def filters(self) -> bool:
        """Whether it only picks left rows, and pairs none."""
        return self.how in ("semi", "anti")

    def keeps_unmatched(self, side: int) -> bool:
        """Whether the side's rows that match nothing are in the result."""
        return self.how in (("left", "outer", "anti"), ("right", "outer"))[side]

    def key_schema(self, left: pa.Schema, right: pa.Schema) -> pa.Schema:
        """The types in which the keys compare, under the names key0, key1, …"""
        pairs = enumerate(zip(*self.on, strict=True))
        return pa.schema(
            (f"key{i}", common_type(left.field(a).type, right.field(b).type)) for i, (a, b) in pairs
        )

    def narrowed(self, wanted: Collection[str]) -> Terms:
        """The same join, giving only the `wanted` columns."""
        origins = {name: origin for name, origin in self.origins.items() if name in wanted}
        return replace(self, origins=origins, result=project(self.result, origins))

    def reads(self, side: int) -> set[str]:
        """The side's columns that are keys, or in the result."""
        return {*self.on[side], *names_from(self.origins, side)}

    def matched_keys(self, left: pa.Schema) -> Terms:
        """The semi join that gives the left side's keys alone."""
        origins = {name: (name, None) for name in self.on[LEFT]}
        result = project(left, origins)
        return replace(self, how="semi", unique=(False, False), origins=origins, result=result)

    def unmatched_right_rows(self) -> Terms:
        """The anti join of the right side with the left side's keys, in this join's columns."""
        origins = {name: (origin[RIGHT], None) for name, origin in self.origins.items()}
        return replace(self, on=self.on[::-1], how="anti", unique=(False, False), origins=origins)


@dataclass(frozen=True)
class Request:
    """A join's arguments. If the keys are `shared`, each appears once in the result."""

    on: Keys
    shared: bool
    how: str
    suffix: str
    unique: tuple[bool, bool]
    nulls_equal: bool

    @classmethod
    def of(
        cls,
        on: object,
        left_on: object,
        right_on: object,
        how: str,
        suffix: str,
        validate: str | None,
        nulls_equal: bool,
        has_condition: bool = False,
    ) -> Request:
        """Check what can be checked without a schema."""
        require_choice(how, _HOWS, "join: how")
        if not isinstance(suffix, str):
            raise MpcflowError(f"join: suffix must be a string, not {suffix!r}.")
        if nulls_equal not in (True, False):
            raise MpcflowError(f"join: nulls_equal must be True or False, not {nulls_equal!r}.")
        if how == "cross" and any(given is not None for given in (on, left_on, right_on, validate)):
            raise MpcflowError(
                "join: a cross join has no keys. Leave out on, left_on, right_on and validate."
            )
        keyless = how == "cross" or (has_condition and on is left_on is right_on is None)
        if keyless and validate is not None:
            raise MpcflowError("join: validate checks keys. Name them with on=, or leave it out.")
        validate = "m:m" if validate is None else validate
        require_choice(validate, _VALIDATIONS, "join: validate")
        keys = ((), ()) if keyless else _keys(on, left_on, right_on)
        unique = validate.startswith("1"), validate.endswith("1")
        how = "inner" if how == "cross" and has_condition else how
        return cls(keys, on is not None, how, suffix, unique, bool(nulls_equal))

    def terms(self, left: pa.Schema, right: pa.Schema) -> Terms:
        """The join of these schemas, or an error if they do not fit."""
        require_comparable(self.on, left, right, "join")
        shared = self.on[LEFT] if self.shared else ()
        added = () if self.how in ("semi", "anti") else right.names
        origins = origins_of(left.names, added, shared, self.suffix, "join")
        result = pa.schema(self._field(name, origins[name], left, right) for name in origins)
        return Terms(self.on, self.how, self.nulls_equal, self.unique, origins, result)

    def pairs(self, left: pa.Schema, right: pa.Schema) -> Terms:
        """The inner join, by whose columns' names a condition reads a pair of rows."""
        return replace(self, how="inner").terms(left, right)

    def _field(
        self, name: str, origin: tuple[str | None, str | None], left: pa.Schema, right: pa.Schema
    ) -> pa.Field:
        if origin[LEFT] is None or (origin[RIGHT] is not None and self.how == "right"):
            field, padded = right.field(origin[RIGHT]), self.how in ("left", "outer")
        else:
            field, padded = left.field(origin[LEFT]), self.how in ("right", "outer")
        if self.how == "outer" and None not in origin and field.type != right.field(name).type:
            kinds = field.type, right.field(name).type
            field = field.with_type(common_ordered(*kinds) or common_type(*kinds))
        return field.with_name(name).with_nullable(field.nullable or padded)


def _keys(on: object, left_on: object, right_on: object) -> Keys:
    if on is not None and left_on is None and right_on is None:
        left_on = right_on = on
    elif on is not None or left_on is None or right_on is None:
        raise MpcflowError(
            "join: name the keys with on=, or with both left_on= and right_on=, or give a "
            'condition=. For every pair of rows, use how="cross".'
        )
    left, right = column_names(left_on, "join"), column_names(right_on, "join")
    if len(left) != len(right):
        raise MpcflowError(
            f"join: left_on is {list(left)} and right_on is {list(right)}. "
            "Name as many keys on each side."
        )
    return left, right


def require_comparable(on: Keys, left: pa.Schema, right: pa.Schema, where: str) -> None:
    """Refuse keys that are missing, or that do not compare with the other side's."""
    require_keys(left, on[LEFT], f"{where}, left side")
    require_keys(right, on[RIGHT], f"{where}, right side")
    for a, b in zip(*on, strict=True):
        types = left.field(a).type, right.field(b).type
        if common_type(*types) is None:
            raise MpcflowError(
                f"{where}: left column {a!r} is {types[LEFT]} and right column {b!r} is "
                f"{types[RIGHT]}, which cannot be compared. Cast one of them first."
            )


def origins_of(
    left: Sequence[str], right: Sequence[str], shared: Sequence[str], suffix: str, where: str
) -> Origins:
    """The left columns, then the right ones that are not `shared`, with `suffix` on a clash."""
    origins: dict[str, tuple[str | None, str | None]] = {
        name: (name, name if name in shared and name in right else None) for name in left
    }
    for name in right:
        if name in shared:
            continue
        renamed = name + suffix if name in left else name
        if name in left and (renamed in left or renamed in right):
            raise MpcflowError(
                f"{where}: both sides have a column {name!r}, and the name {renamed!r} is taken "
                "too. Rename or drop one of them first."
            )
        origins[renamed] = (None, name)
    return origins


def names_from(origins: Origins, side: int) -> dict[str, str]:
    """The side's columns that are in the result, and their names there."""
    return {old: new for new, origin in origins.items() if (old := origin[side]) is not None}
