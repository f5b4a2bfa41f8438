"""LIKE, regular expressions and the other functions of text. SQL counts places from 1."""

from __future__ import annotations

import re
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from sqlglot import exp

from mpcflow.base.errors import MpcflowError
from mpcflow.base.nested_types import is_nested_list
from mpcflow.base.plain_types import is_bytes, is_number
from mpcflow.query.scalars.casts import as_text
from mpcflow.query.scalars.conditions import quantified
from mpcflow.query.scalars.nested import item
from mpcflow.query.scalars.registry import Sub, same_as, syntax, translates
from mpcflow.query.scalars.values import Value, arrow, call, constant, unless_null

_REGEX_OPTIONS = {"i": "(?i)", "c": "(?-i)", "s": "(?s)", "m": "", "n": "", "p": "", "g": ""}

same_as("str.to_lowercase", 1, exp.Lower, "lower", "lcase")
same_as("str.to_uppercase", 1, exp.Upper, "upper", "ucase")
same_as("str.to_titlecase", 1, exp.Initcap)
same_as("str.reverse", 1, exp.Reverse, "reverse")
same_as("str.len_bytes", 1, "strlen")
same_as("str.starts_with", 2, exp.StartsWith, "starts_with", "prefix")
same_as("str.ends_with", 2, exp.EndsWith, "ends_with", "suffix")
same_as("str.head", 2, exp.Left, "left")
same_as("str.tail", 2, exp.Right, "right")
same_as("str.repeat", 2, exp.Repeat, "repeat")
same_as("str.replace_all", 3, exp.Replace, "replace", literal=True)
same_as("str.translate", 3, exp.Translate, "translate")
same_as("str.code_point", 1, exp.Ascii, "ascii")
same_as("str.md5", 1, exp.MD5, "md5")
same_as("str.split", 2, exp.Split, "split", "string_split", "str_split", "string_to_array")
same_as("str.split", 2, exp.RegexpSplit, "regexp_split_to_array", literal=False)
same_as("str.count_matches", 2, exp.RegexpCount)
same_as("character", 1, exp.Chr, "chr")
translates(exp.BitLength, "bit_length")(lambda text: call("str.len_bytes", text) * 8)


@translates(exp.Unicode, "unicode", "ord")
def _unicode(text: Value) -> Value:
    return call("when", text.equals(""), constant(-1, pa.int32()), call("str.code_point", text))


@syntax(exp.Like, exp.ILike, exp.Escape)
def _like(node: Any, sub: Sub) -> Value:
    options: dict[str, Any] = {}
    if isinstance(node, exp.Escape):
        node, options = node.this, {"escape": sub(node.expression).known("an ESCAPE")}
    if not isinstance(node, exp.Like | exp.ILike):
        raise MpcflowError("ESCAPE is supported only after LIKE and ILIKE.")
    if isinstance(node, exp.ILike):
        options["ignore_case"] = True
    text = sub(node.this)

    def test(pattern: Value) -> Value:
        like = call("str.like", text, pattern, **options)
        return ~like if node.args.get("negate") else like

    return quantified(test, node.expression, sub)


@translates(exp.Length, "length", "len", "char_length", "octet_length")
def _length(value: Value, *, binary: bool = False) -> Value:
    if is_bytes(value.type):
        return arrow("binary_length", value).cast(pa.int64())
    if is_nested_list(value.type):
        return call("list.len", value)
    return call("str.len_bytes" if binary else "str.len_chars", value)


@syntax(exp.DPipe)
def _pipes(node: exp.DPipe, sub: Sub) -> Value:
    parts = [sub(each) for each in node.flatten(unnest=False)]
    return _concat(*parts)


@translates(exp.Concat, "concat")
def _concat(first: Value, *rest: Value, coalesce: bool = False, safe: bool = True) -> Value:
    parts = first, *rest
    if any(is_nested_list(each.type) for each in parts):
        lists = reduce(partial(call, "list.concat"), parts)
        return lists if coalesce else unless_null(lists, *parts)
    options: dict[str, Any] = {"ignore_nulls": True} if coalesce else {}
    return call("concat_str", *map(as_text, parts), **options)


@translates(exp.ConcatWs, "concat_ws")
def _concat_ws(
    separator: Value, first: Value, *rest: Value, coalesce: bool = True, safe: bool = True
) -> Value:
    return call("list.join", call("make_list", *map(as_text, (first, *rest))), separator)


@translates(exp.Format, "format", "printf")
def _format(template: Value, *values: Value, is_fmt: bool = False) -> Value:
    """`format` has codes in braces, and `printf` after a percent sign."""
    code = r"\{(?::[^{}]*)?\}" if is_fmt else r"%[-+ #0-9.]*[a-zA-Z]"
    doubled = r"\{\{|\}\}" if is_fmt else "%%"
    parts, unused = [], list(values)
    for place, piece in enumerate(re.split(f"({doubled}|{code})", template.known("a format"))):
        if place % 2 == 0:
            if re.search("[{}]" if is_fmt else "%", piece):
                raise MpcflowError(f"the format has a code that is not supported, in {piece!r}.")
            parts.append(constant(piece))
        elif re.fullmatch(doubled, piece):
            parts.append(constant(piece[0]))
        elif not unused:
            raise MpcflowError("the format has more codes than there are values.")
        else:
            parts.append(_formatted(unused.pop(0), piece))
    return call("concat_str", *parts)


def _formatted(value: Value, code: str) -> Value:
    if code.endswith("s") or not is_number(value.type):
        value = as_text(value)
    elif pa.types.is_decimal(value.type):
        value = value.cast(pa.float64())
    return value if code in ("%s", "{}") else call("format", value, code)


@translates(exp.Glob)
def _glob(text: Value, pattern: Value) -> Value:
    wildcards = {"*": ".*", "?": "."}
    tokens = re.findall(r"\[!?[^\]]+\]|\\.|.", pattern.known("the pattern of GLOB"), re.S)
    codes = (
        re.sub(r"^\[!", "[^", each.replace("^", r"\^"))
        if each[0] == "[" and len(each) > 1
        else wildcards.get(each) or re.escape(each[-1])
        for each in tokens
    )
    return call("str.contains", text, f"(?s)^{''.join(codes)}$")


@translates(exp.Substring, "substring", "substr")
def _substring(text: Value, start: Value | None = None, length: Value | None = None) -> Value:
    return call("str.substring", text, start or 1, *([length] if length else []))


@translates(exp.Overlay)
def _overlay(text: Value, new: Value, start: Value, length: Value | None = None) -> Value:
    rest = _substring(text, start + (length or call("str.len_chars", new)))
    return call("concat_str", call("str.head", text, start - 1), new, rest)


@translates(exp.Trim, "trim", "ltrim", "rtrim")
def _trim(text: Value, characters: Value | None = None, *, position: str = "") -> Value:
    end = {"LEADING": "_start", "TRAILING": "_end"}.get(position.upper(), "")
    return call(f"str.strip_chars{end}", text, characters or " ")


@translates(exp.Pad, "lpad", "rpad")
def _pad(text: Value, length: Value, fill: Value | None = None, *, is_left: bool = True) -> Value:
    padded = call("str.pad_start" if is_left else "str.pad_end", text, length, fill or " ")
    return call("str.head", padded, call("clip", length, 0, None))


@translates(exp.StrPosition, "position", "strpos", "instr")
def _position(text: Value, part: Value) -> Value:
    place = call("str.find", text, part, literal=True) + 1
    return unless_null(call("coalesce", place, 0), text, part)


@translates(exp.SplitPart, "split_part")
def _split_part(text: Value, separator: Value, place: Value) -> Value:
    part = item(call("str.split", text, separator), place)
    return unless_null(call("coalesce", part, ""), text, separator, place)


def _letters(options: Value | None) -> str:
    letters = options.known("the options of a regular expression") if options else ""
    if unknown := set(letters) - set(_REGEX_OPTIONS):
        known = ", ".join(_REGEX_OPTIONS)
        raise MpcflowError(f"{min(unknown)!r} is no option of a regular expression. Use {known}.")
    return letters


def _with_options(pattern: Value, options: Value | None) -> Value:
    flags = "".join(_REGEX_OPTIONS[letter] for letter in _letters(options))
    return constant(flags) + pattern if flags else pattern


@translates(exp.RegexpLike, "regexp_matches")
def _matches(
    text: Value, pattern: Value, options: Value | None = None, *, full_match: bool = False
) -> Value:
    pattern = call("concat_str", "^(?:", pattern, ")$") if full_match else pattern
    return call("str.contains", text, _with_options(pattern, options))


translates(exp.RegexpILike)(lambda text, pattern: _matches(text, pattern, constant("i")))
translates(exp.RegexpFullMatch, "regexp_full_match")(
    lambda text, pattern, options=None: _matches(text, pattern, options, full_match=True)
)
translates(exp.SimilarTo)(
    lambda text, pattern: _matches(text, _as_regex(pattern), constant("s"), full_match=True)
)


def _as_regex(pattern: Value) -> Value:
    """The standard's SIMILAR TO, which has LIKE's wildcards. DuckDB's is a plain pattern."""
    for old, new in ((".", r"\."), ("%", ".*"), ("_", ".")):
        pattern = call("str.replace_all", pattern, old, new, literal=True)
    return pattern


def _extract(
    function: str,
    text: Value,
    pattern: Value,
    *,
    group: Value | None = None,
    parameters: Value | None = None,
) -> Value:
    return call(function, text, _with_options(pattern, parameters), group or 0)


translates(exp.RegexpExtract, "regexp_extract")(partial(_extract, "str.extract"))
translates(exp.RegexpExtractAll, "regexp_extract_all")(partial(_extract, "str.extract_all"))


@translates(exp.RegexpReplace, "regexp_replace")
def _regexp_replace(
    text: Value,
    pattern: Value,
    new: Value | None = None,
    *,
    modifiers: Value | None = None,
    single_replace: bool = False,
) -> Value:
    every = "g" in _letters(modifiers) or not single_replace
    pattern = _with_options(pattern, modifiers)
    return call("str.regexp_replace", text, pattern, new or "", every=every)
