"""Regular expressions, in RE2's syntax, and SQL's LIKE.

Arrow's kernels that find one match after another lose their place in the text, so that `^a` is
found thrice in "aaa". Only its replacement of all matches is right, and the rest is built on that.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count, groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpcflow.compute.buffers import stored_bytes
from mpcflow.compute.jit.decorator import use_compiled
from mpcflow.compute.substrings import LONGEST_PIECE, hold_in_order
from mpcflow.expr.functions.items import Items
from mpcflow.expr.functions.kernels import INTEGER, PATTERN, TEXT, kernel

_GROUP = replace(INTEGER, example=pa.scalar(0), checked=True)
# A byte that no UTF-8 text has.
_MARK = b"\xff"
# What opens a group that captures; and before it, all in which a bracket means something else.
_OPENING = re.compile(
    r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]|(\((?:\?P?<(\w+)>|(?!\?)))", re.S
)


def _escaped(text: str) -> str:
    return re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", text)


def _group_names(pattern: str) -> list[str | None]:
    return [found[2] for found in _OPENING.finditer(pattern) if found[1]]


def _capturing(pattern: str, groups: Collection[int]) -> str:
    """`pattern` with only these `groups` captured, each under a name. Group 0 is the whole."""
    pc.match_substring_regex(pa.array([""]), pattern)  # an error should show it as it was written
    if (last := len(_group_names(pattern))) < max(groups, default=0) or min(groups, default=0) < 0:
        raise pa.ArrowInvalid(f"the pattern has groups 0 (the whole match) to {last}, and no other")
    numbers = count()

    def opening() -> str:
        return f"(?P<g{number}>" if (number := next(numbers)) in groups else "(?:"

    return opening() + _OPENING.sub(lambda at: opening() if at[1] else at[0], pattern) + ")"


def _contains(text: pa.Array, pattern: str, *, literal: bool = False) -> pa.Array:
    if literal or _escaped(pattern) == pattern:
        return _holds(text, [pattern])
    return pc.match_substring_regex(text, pattern)


def _holds(text: pa.Array, pieces: Sequence[str]) -> pa.Array:
    """Whether the text has `pieces` in this order. RE2 is faster than Arrow's own search."""
    encoded = [piece.encode() for piece in pieces if piece]
    if use_compiled() and len(text) > 1 and 0 < max(map(len, encoded), default=0) <= LONGEST_PIECE:
        return hold_in_order(text, encoded)
    return pc.match_substring_regex(text, "(?s)" + ".*".join(map(_escaped, pieces)))


def _like(text: pa.Array, pattern: str, *, escape: str = "", ignore_case: bool = False) -> pa.Array:
    if len(escape) > 1:
        raise pa.ArrowInvalid(f"an escape must be one character, not {escape!r}")
    if ignore_case:
        text, pattern = pc.utf8_lower(text), pc.utf8_lower(pattern).as_py()
        escape = escape.lower()
    tokens = re.findall(f"{re.escape(escape)}.|." if escape else ".", pattern, re.S)
    if escape in tokens:
        raise pa.ArrowInvalid("a pattern of LIKE must not end with its escape")
    runs = [(wild, list(run)) for wild, run in groupby(tokens, "%".__eq__)]
    parts = ["".join(token[-1] for token in run) for _, run in runs]
    shape = "".join("%" if wild else "a" for wild, _ in runs)
    if "_" not in tokens:
        if shape == "a%":
            return pc.starts_with(text, parts[0])
        if shape == "%a":
            return pc.ends_with(text, parts[1])
        if shape[:1] == shape[-1:] == "%":
            return _holds(text, parts[1::2])
    codes = ({"%": ".*", "_": "."}.get(token) or _escaped(token[-1]) for token in tokens)
    return pc.match_substring_regex(text, f"(?s)^{''.join(codes)}$")


def _find(text: pa.Array, pattern: str, *, literal: bool = False) -> pa.Array:
    places = pc.find_substring_regex(text, _escaped(pattern) if literal else pattern)
    skipped = places.fill_null(-1).to_numpy().astype(np.int64)
    ends, data = stored_bytes(text)
    data, starts = data[ends[0] : ends[-1]], ends[:-1] - ends[0]
    inner = np.flatnonzero(data & 0xC0 == 0x80)  # the bytes that start no character
    extra = np.searchsorted(inner, starts + skipped) - np.searchsorted(inner, starts)
    return pa.array(skipped - extra, mask=skipped < 0)


def _extract(text: pa.Array, pattern: str, group: int) -> pa.Array:
    (found,) = pc.extract_regex(text, _capturing(pattern, [group])).flatten()
    return pc.if_else(text.is_valid(), found.fill_null(""), None)


def _cut(text: pa.Array, pattern: str, replacement: bytes) -> Items:
    """The pieces between the marks that `replacement` leaves at each match."""
    marked = pc.replace_substring_regex(text, pattern, replacement)
    raw = pa.large_binary() if pa.types.is_large_string(text.type) else pa.binary()
    pieces = Items.of(pc.split_pattern(marked.view(raw), _MARK))
    return pieces._replace(values=pieces.values.view(text.type))


def _extract_all(text: pa.Array, pattern: str, group: int = 0) -> pa.Array:
    pieces = _cut(text, _capturing(pattern, [group]), _MARK + rb"\1" + _MARK)
    return pieces.filter(pieces.places % 2 == 1).lists()


def _count_matches(text: pa.Array, pattern: str, *, literal: bool = False) -> pa.Array:
    marked = pc.replace_substring_regex(text, _escaped(pattern) if literal else pattern, _MARK)
    return pc.count_substring(marked, _MARK).cast(pa.int64())


def split(text: pa.Array, by: str, *, literal: bool = True) -> pa.Array:
    """The pieces between the matches of `by`. If that is empty, the characters."""
    if literal and by:
        return Items.of(pc.split_pattern(text, by)).lists()
    pieces = _cut(text, by, _MARK)
    if not pc.match_substring_regex("", by).as_py():
        return pieces.lists()
    # An empty match at either end cuts nothing off.
    size, empty = pieces.lengths[pieces.owners], pc.binary_length(pieces.values).to_numpy() == 0
    outer = (pieces.places == 0) | (pieces.places == size - 1)
    return pieces.filter(~(empty & outer)).lists()


def _rewritten(text: pa.Array, pattern: str, rewrite: str, *, every: bool = False) -> pa.Array:
    r"""The first match, or `every` one, replaced by `rewrite`, in which `\1` is a group."""
    if every:
        return pc.replace_substring_regex(text, pattern, rewrite)
    # A match that swallows the rest of the text is the only one.
    used = sorted({int(digit) for digit in re.findall(r"\\(.)", rewrite) if digit.isdigit()})
    numbers = {rf"\{group}": rf"\{place}" for place, group in enumerate(used, 1)}
    rewrite = re.sub(r"\\.", lambda code: numbers.get(code[0], code[0]), rewrite)
    whole = _capturing(pattern, used) + "((?s:.*))"
    return pc.replace_substring_regex(text, whole, rf"{rewrite}\{len(used) + 1}")


def _replace(
    text: pa.Array, pattern: str, value: str, *, literal: bool = False, n: int = 1
) -> pa.Array:
    if n == 0 or (literal and not pattern):
        return text
    if literal:
        return pc.replace_substring(text, pattern, value, max_replacements=max(n, -1))
    if n > 1:
        raise pa.ArrowInvalid("n may be above 1 only with literal=True. Or use replace_all")
    names = _group_names(pattern)

    def reference(found: re.Match[str]) -> str:
        if (name := found[1] or found[2]) is None:
            return "$" if found[0] == "$$" else r"\\"
        if not name.isdigit() and name not in names:
            raise pa.ArrowInvalid(f"the pattern has no group {name!r}. Write a dollar sign as $$")
        if (number := int(name) if name.isdigit() else names.index(name) + 1) > 9:
            raise pa.ArrowInvalid("only groups 0 to 9 can be put in a replacement")
        return rf"\{number}"

    rewrite = re.sub(r"\\|\$\$|\$\{(\w+)\}|\$(\d+|\w+)", reference, value)
    return _rewritten(text, pattern, rewrite, every=n < 0)


def _replace_all(text: pa.Array, pattern: str, value: str, *, literal: bool = False) -> pa.Array:
    return _replace(text, pattern, value, literal=literal, n=-1)


FUNCTIONS = {
    "str.contains": kernel(_contains, TEXT, PATTERN),
    "str.like": kernel(_like, TEXT, PATTERN),
    "str.find": kernel(_find, TEXT, PATTERN),
    "str.count_matches": kernel(_count_matches, TEXT, PATTERN),
    "str.extract": kernel(_extract, TEXT, PATTERN, _GROUP),
    "str.extract_all": kernel(_extract_all, TEXT, PATTERN, _GROUP),
    "str.split": kernel(split, TEXT, PATTERN),
    "str.replace": kernel(_replace, TEXT, PATTERN, PATTERN),
    "str.replace_all": kernel(_replace_all, TEXT, PATTERN, PATTERN),
    "str.regexp_replace": kernel(_rewritten, TEXT, PATTERN, PATTERN),
}
