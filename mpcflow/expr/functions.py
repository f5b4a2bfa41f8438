"""For each operation of an expression: the types that it takes, and how SQL computes it."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import with_one_utc
from mpcflow.compute.retyping import merge_types
from mpcflow.expr import times
from mpcflow.expr.casts import (
    DURATION_ADVICE,
    Values,
    as_decimal,
    cast,
    cast_can_fail,
    cast_literal,
    common_type,
    compared_type,
    decimal_for,
    exact_floats,
    is_exact,
    is_instant,
    is_number,
    is_text,
    literal_type,
    plain,
    relabelled,
)
from mpcflow.expr.comparisons import (
    compare_categories,
    compare_exactly,
    compare_floats,
    member,
    one_zero_and_nan,
)

COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_ARITHMETIC = {
    "+": "add_checked",
    "-": "subtract_checked",
    "*": "multiply_checked",
    "//": "divide_checked",
    "%": "remainder_checked",
}
_LOGIC = {"&": "and_kleene", "|": "or_kleene", "~": "invert"}
_WRAPPING = ("abs", "add", "multiply", "negate", "subtract")
_BOOL, _FLOAT = pa.bool_(), pa.float64()


class Mismatch(Exception):
    """The operands' types do not fit the operation."""


@dataclass(frozen=True)
class Operand:
    """What is known of a value at plan time: its plain type, and the value if it is a literal."""

    type: pa.DataType
    literal: pa.Array | None = None
    ordered: bool = False  # it is a column of ordered categories


# A function of the operands, and the types to which they are cast first (None: as they are).
Rule = tuple[Callable[..., Values], Sequence[pa.DataType | None]]


def arrow_arity(name: str) -> int | None:
    """The number of arguments of Arrow's function `name` (None: any). It must be row-wise."""
    known = pc.list_functions()
    if name not in known:
        close = difflib.get_close_matches(str(name), known, n=3)
        hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
        raise MpcflowError(f"call: pyarrow.compute has no function {name!r}.{hint}")
    function = pc.get_function(name)
    if function.kind != "scalar" or function.arity == 0:
        raise MpcflowError(
            f"call: {name!r} is not a function of one row alone, so its result would depend on "
            "how rows lie on servers. Use an operator such as agg or prefix_sum, the method "
            "cast, or map_partitions (whose server.rng gives random numbers)."
        )
    return function.arity if isinstance(function.arity, int) else None


def _arrow(name: str, *values: Values) -> Values:
    return pc.call_function(name, values)


def _constant(value: pa.Scalar, *values: Values) -> Values:
    return value


def _boolean(operand: Operand) -> pa.DataType:
    if not (types.is_boolean(operand.type) or types.is_null(operand.type)):
        raise Mismatch(
            f"expected a condition (true or false), not {operand.type}. "
            "With & and |, put each comparison in brackets"
        )
    return _BOOL


def _adapted(
    operands: Sequence[Operand],
    adapt: Callable[[pa.Array, pa.DataType], pa.DataType] = literal_type,
) -> list[pa.DataType]:
    """The operands' types, once literals have taken the type of the columns that they meet."""
    columns = [each.type for each in operands if each.literal is None]
    beside = next((kind for kind in columns if not types.is_null(kind)), None)
    if beside is None:
        beside = next((each.type for each in operands if is_instant(each.type)), pa.null())
    return [each.type if each.literal is None else adapt(each.literal, beside) for each in operands]


def _meeting_type(operands: Sequence[Operand]) -> pa.DataType:
    return reduce(_meet, _adapted(operands))


def _meet(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    for one, other in ((a, b), (b, a)):
        if (types.is_boolean(one) and types.is_integer(other)) or (
            is_text(one) and is_instant(other)
        ):
            return other
    kind = common_type(merge_types(a, b), merge_types(b, a))
    if kind is None:
        raise Mismatch(f"{a} and {b} have no common type. {_advice(a, b)}")
    return kind


def _advice(a: pa.DataType, b: pa.DataType) -> str:
    if not (types.is_duration(a) or types.is_duration(b)):
        return "Use cast on one of them"
    if is_instant(a) or is_instant(b):
        return "A duration can be added to a date or a timestamp, or subtracted from one"
    return f"{DURATION_ADVICE}. To get a duration from a number, multiply it by one"


def _comparison(op: str, left: Operand, right: Operand) -> Rule:
    if types.is_null(left.type) or types.is_null(right.type):
        return partial(_constant, pa.scalar(None, _BOOL)), [None, None]
    name, kinds = COMPARISONS[op], _compared_types(left, right)
    if op not in ("==", "!=") and (left.ordered or right.ordered):
        pairs = zip((left, right), kinds, strict=True)
        return partial(compare_categories, name), [None if o.ordered else k for o, k in pairs]
    if kinds[0] != kinds[1]:
        return partial(compare_exactly, name), kinds
    return partial(compare_floats if types.is_floating(kinds[0]) else _arrow, name), kinds


def _compared_types(left: Operand, right: Operand) -> list[pa.DataType]:
    """One type twice; or a float64 and an exact number, since neither holds all of the other."""
    a, b = _adapted([left, right], compared_type)
    kind = _meet(a, b)
    if types.is_floating(kind) and (is_exact(a) or is_exact(b)):
        return [each if is_exact(each) else _FLOAT for each in (a, b)]
    if types.is_decimal128(kind) and kind.precision == 38 and left.type != right.type:
        kind = pa.decimal256(76, kind.scale)  # 38 digits may not hold both sides
    return [kind] * 2


def _is_in(values: pa.Array, operand: Operand) -> Rule:
    if types.is_null(operand.type) or types.is_null(values.type):
        return partial(_constant, pa.scalar(None if len(values) else False, _BOOL)), [None]
    listed = Operand(plain(values.type), values)
    kind, listed_kind = _compared_types(Operand(operand.type), listed)
    members = cast_literal(values.drop_null(), listed_kind)
    if kind != listed_kind:
        members = exact_floats(members).drop_null()
    return partial(member, one_zero_and_nan(members), values.null_count > 0), [kind]


def _logic(name: str, *operands: Operand) -> Rule:
    return partial(_arrow, name), [_boolean(operand) for operand in operands]


def _is_null(operand: Operand) -> Rule:
    return partial(_arrow, "is_null"), [operand.type]


def _fill_null(*operands: Operand) -> Rule:
    return _coalesce, [_meeting_type(operands)] * 2


def _when(*operands: Operand) -> Rule:
    tests, values = operands[:-1:2], operands[1::2]
    rest = operands[2 * len(tests) :]
    kind = _meeting_type([*values, *rest])
    return _case, [each for test in tests for each in (_boolean(test), kind)] + [kind] * len(rest)


def _case(*values: Values) -> Values:
    if types.is_null(values[1].type):
        return pa.scalar(None)
    tests = values[:-1:2]
    flags = pc.make_struct(*tests, field_names=[""] * len(tests))
    rest = values[-1] if len(values) % 2 else pa.scalar(None, values[1].type)
    return pc.case_when(flags, *values[1::2], rest)


def _coalesce(values: Values, fill: Values) -> Values:
    return fill if types.is_null(values.type) else pc.coalesce(values, fill)


def _arithmetic(op: str, left: Operand, right: Operand) -> Rule:
    a, b = _adapted([left, right])
    known = [kind for kind in (a, b) if not types.is_null(kind)]
    if known and all(map(is_number, known)):
        return _numeric(op, known[0], known[-1])
    if len(known) < 2:
        return partial(_constant, pa.scalar(None)), [None, None]
    if op == "+" and is_text(a) and is_text(b):
        return _concatenate, [_meet(a, b)] * 2
    if rule := _durations(op, a, b) or _temporal(op, a, b):
        return rule
    raise Mismatch(f"{op} does not apply to {a} and {b}. {_advice(a, b)}")


def _numeric(op: str, a: pa.DataType, b: pa.DataType) -> Rule:
    kind = _meet(a, b)
    if op == "**":
        return partial(_arrow, "power"), [_FLOAT] * 2
    if op == "/":
        return partial(_arrow, "divide"), [kind if types.is_floating(kind) else _FLOAT] * 2
    if op == "%" and types.is_floating(kind):
        return partial(_arrow, "remainder"), [kind] * 2
    if op == "%" and types.is_signed_integer(kind):
        return _integer_remainder, [kind] * 2
    if op == "//" and types.is_decimal(kind):
        if types.is_integer(a) and types.is_integer(b):
            return _wide_quotient, [kind] * 2
        kind = _FLOAT
    if types.is_decimal(kind):
        return _decimal(op, as_decimal(a), as_decimal(b), kind)
    return partial(_arrow, _ARITHMETIC[op]), [kind] * 2


def _integer_remainder(left: Values, right: Values) -> Values:
    """The smallest integer % -1 is 0, where Arrow sees an overflow."""
    one = pa.scalar(1, right.type)
    return pc.remainder_checked(left, pc.if_else(pc.equal(right, pc.negate(one)), one, right))


def _wide_quotient(left: Values, right: Values) -> Values:
    """`//` of a uint64 and a signed integer, which meet as decimals."""
    wide = pa.decimal256(left.type.precision, 0)
    quotient = pc.divide_checked(left.cast(wide), right.cast(wide))
    return pc.round(quotient, round_mode="towards_zero").cast(left.type)


def _decimal(op: str, a: pa.DataType, b: pa.DataType, common: pa.DataType) -> Rule:
    if op == "*":
        precision, scale = a.precision + b.precision, a.scale + b.scale
    else:
        a = b = common
        precision, scale = common.precision + (op != "%"), common.scale
    result = decimal_for(precision, scale, a, b)
    if scale > result.precision:
        raise Mismatch(f"the product has {scale} decimal places. Cast a side to fewer, or to float")
    if precision > 75 and types.is_decimal256(result):
        raise Mismatch("the result may need over 75 digits. Cast a side to fewer, or to float")
    roomy = precision < 38 or types.is_decimal256(result)
    return partial(_decimal_result if roomy else _crowded_result, _ARITHMETIC[op], result), [a, b]


def _decimal_result(name: str, result: pa.DataType, *values: Values) -> Values:
    return relabelled(_arrow(name, *values), result)


def _crowded_result(name: str, result: pa.DataType, *values: Values) -> Values:
    """Arrow refuses a result whose type could overflow; SQL, only a value that does."""
    digits = [_digits_used(each) for each in values]
    if sum(digits) < 38:
        kinds = [pa.decimal128(n, each.type.scale) for n, each in zip(digits, values, strict=True)]
        return _decimal_result(name, result, *map(relabelled, values, kinds))
    # Declared as 37 digits so that the product's type is legal; 256 bits hold its value.
    wide = (each.cast(pa.decimal256(37, each.type.scale), safe=False) for each in values)
    return _arrow(name, *wide).cast(result)


def _digits_used(values: Values) -> int:
    ends = [values] if isinstance(values, pa.Scalar) else pc.min_max(values).values()
    whole = max((end.as_py().adjusted() + 1 for end in ends if end.is_valid), default=1)
    return max(1, whole) + values.type.scale


def _concatenate(left: Values, right: Values) -> Values:
    return pc.binary_join_element_wise(left, right, pa.scalar("", left.type))


def _durations(op: str, a: pa.DataType, b: pa.DataType) -> Rule | None:
    """A duration divided by another, or scaled by a number."""
    if types.is_duration(a) and types.is_duration(b) and op in ("/", "//", "%"):
        kind = _meet(a, b)
        if op == "%":
            return partial(times.on_ticks, _integer_remainder, kind), [kind] * 2
        apply = times.ratio if op == "/" else partial(_arrow, _ARITHMETIC[op])
        return partial(times.on_ticks, apply, None), [kind] * 2
    duration, number = (b, a) if op == "*" and is_number(a) else (a, b)
    if op not in ("*", "/", "//") or not (types.is_duration(duration) and is_number(number)):
        return None
    whole = types.is_integer(number)
    # Half of a second is no whole number of seconds.
    kind = duration if whole and op == "*" else _meet(duration, pa.duration("us"))
    scale: Callable[[Values, Values], Values]
    if whole:
        scale = times.rounded_quotient if op == "/" else partial(_arrow, _ARITHMETIC[op])
    else:
        scale = partial(times.scaled, "multiply" if op == "*" else "divide_checked")
    factor = pa.int64() if whole else _FLOAT
    kinds = [kind if types.is_duration(each) else factor for each in (a, b)]
    return partial(times.on_ticks, scale, kind), kinds


def _temporal(op: str, a: pa.DataType, b: pa.DataType) -> Rule | None:
    if op not in ("+", "-") or not (types.is_temporal(a) or types.is_temporal(b)):
        return None
    apply = partial(_arrow, _ARITHMETIC[op])
    if op == "-" and types.is_date(a) and types.is_date(b):
        return _days_apart, [a, b]
    if op == "-" and is_instant(a) and is_instant(b):
        return apply, [_meet(a, b)] * 2
    if types.is_date(a) and types.is_integer(b):
        return partial(_shift_days, _ARITHMETIC[op]), [a, pa.int32()]
    if op == "+" and types.is_integer(a) and types.is_date(b):
        return partial(_shift_days, _ARITHMETIC[op]), [pa.int32(), b]
    if types.is_duration(b) or (op == "+" and types.is_duration(a)):
        kinds = [pa.timestamp("us") if types.is_date(kind) else kind for kind in (a, b)]
        return (apply, kinds) if all(map(types.is_temporal, kinds)) else None
    return None


def _days_apart(left: Values, right: Values) -> Values:
    return pc.days_between(right, left)


def _shift_days(name: str, *values: Values) -> Values:
    return _arrow(name, *(each.cast(pa.int32()) for each in values)).cast(pa.date32())


def _call(
    name: str, extra: Sequence[Any], options: Sequence[tuple[str, Any]], *operands: Operand
) -> Rule:
    detail = f"{name}_checked" if name in _WRAPPING else name, extra, dict(options)
    kinds = [each.type for each in operands]
    function = partial(times.call_in_zone if types.is_timestamp(kinds[0]) else _call_with, *detail)
    kinds = [kinds[0] if with_one_utc(kind) == with_one_utc(kinds[0]) else kind for kind in kinds]
    if any(map(types.is_null, kinds)):
        try:
            function(*(pa.nulls(0, kind) for kind in kinds))
        except pa.ArrowNotImplementedError:  # Arrow has no kernel for the null type
            return partial(_constant, pa.scalar(None)), kinds
    if types.is_large_string(kinds[0]):
        kinds = [kinds[0] if is_text(kind) else kind for kind in kinds]
    return function, kinds


def _call_with(
    name: str, extra: Sequence[Any], options: Mapping[str, Any], *values: Values
) -> Values:
    return getattr(pc, name)(*values, *extra, **options)


def _cast(target: pa.DataType, operand: Operand) -> Rule:
    return partial(cast, target=target), [None]


def _always(*arguments: object) -> bool:
    return True


def _never(*arguments: object) -> bool:
    return False


def _on_categories(*operands: Operand) -> bool:
    return any(operand.ordered for operand in operands)


def _if_narrowing(target: pa.DataType, operand: Operand) -> bool:
    return cast_can_fail(operand.type, target)


@dataclass(frozen=True)
class Function:
    """Both fields are called with a call's options, and then its operands."""

    rule: Callable[..., Rule]
    can_fail: Callable[..., bool] = _always


FUNCTIONS = {
    **{op: Function(partial(_arithmetic, op)) for op in (*_ARITHMETIC, "/", "**")},
    **{op: Function(partial(_comparison, op), _never) for op in ("==", "!=")},
    **{op: Function(partial(_comparison, op), _on_categories) for op in ("<", "<=", ">", ">=")},
    **{op: Function(partial(_logic, name), _never) for op, name in _LOGIC.items()},
    "negate": Function(partial(_call, "negate", (), ())),
    "is_in": Function(_is_in, _never),
    "is_null": Function(_is_null, _never),
    "fill_null": Function(_fill_null, _never),
    "when": Function(_when, _never),
    "cast": Function(_cast, _if_narrowing),
    "call": Function(_call),
}
