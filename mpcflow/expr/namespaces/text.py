"""`expr.str`."""

from __future__ import annotations

import pyarrow as pa

from mpcflow.base.errors import MpcflowError, require_choice
from mpcflow.base.type_names import as_type
from mpcflow.base.zones import PER_SECOND
from mpcflow.expr.namespaces.base import E, Namespace, given, method


class TextMethods(Namespace[E]):
    """Functions of text. Places count characters from 0, and patterns are RE2's."""

    _prefix = "str"

    len_chars = method("len_chars", "The number of characters.")
    len_bytes = method("len_bytes", "The number of bytes in UTF-8.")
    to_lowercase = method("to_lowercase", "The text in small letters.")
    to_uppercase = method("to_uppercase", "The text in capitals.")
    to_titlecase = method("to_titlecase", "The text with a capital at the start of each word.")
    reverse = method("reverse", "The characters from last to first.")

    def starts_with(self, prefix: object) -> E:
        """Whether the text starts with `prefix`."""
        return self._call("starts_with", prefix)

    def ends_with(self, suffix: object) -> E:
        """Whether the text ends with `suffix`."""
        return self._call("ends_with", suffix)

    def contains(self, pattern: object, *, literal: bool = False) -> E:
        """Whether `pattern` matches somewhere."""
        return self._call("contains", pattern, literal=literal)

    def find(self, pattern: object, *, literal: bool = False) -> E:
        """The place of the first match. Null if there is none."""
        return self._call("find", pattern, literal=literal)

    def count_matches(self, pattern: object, *, literal: bool = False) -> E:
        """The number of matches that do not overlap."""
        return self._call("count_matches", pattern, literal=literal)

    def extract(self, pattern: object, group_index: int = 1) -> E:
        """A group of the first match, or with 0 all of it. Empty text if there is none."""
        return self._call("extract", pattern, group_index)

    def extract_all(self, pattern: object) -> E:
        """A list of all matches."""
        return self._call("extract_all", pattern)

    def replace(self, pattern: object, value: object, *, literal: bool = False, n: int = 1) -> E:
        """The first `n` matches replaced by `value`, in which `$1` or `${name}` is a group."""
        return self._call("replace", pattern, value, literal=literal, n=n)

    def replace_all(self, pattern: object, value: object, *, literal: bool = False) -> E:
        """All matches replaced by `value`, in which `$1` or `${name}` is a group."""
        return self._call("replace_all", pattern, value, literal=literal)

    def split(self, by: object, *, literal: bool = True) -> E:
        """A list of the pieces between each `by`."""
        return self._call("split", by, literal=literal)

    def strip_chars(self, characters: object = None) -> E:
        """Without any of `characters`, or else white space, at either end."""
        return self._call("strip_chars", *given(characters))

    def strip_chars_start(self, characters: object = None) -> E:
        """Without any of `characters`, or else white space, at the start."""
        return self._call("strip_chars_start", *given(characters))

    def strip_chars_end(self, characters: object = None) -> E:
        """Without any of `characters`, or else white space, at the end."""
        return self._call("strip_chars_end", *given(characters))

    def strip_prefix(self, prefix: object) -> E:
        """Without `prefix`, if the text starts with it."""
        return self._call("strip_prefix", prefix)

    def strip_suffix(self, suffix: object) -> E:
        """Without `suffix`, if the text ends with it."""
        return self._call("strip_suffix", suffix)

    def slice(self, offset: object, length: object = None) -> E:
        """`length` characters, or all, from `offset`. A negative one counts from the end."""
        return self._call("slice", offset, *given(length))

    def head(self, n: object) -> E:
        """The first `n` characters. If negative, all but the last."""
        return self._call("head", n)

    def tail(self, n: object) -> E:
        """The last `n` characters. If negative, all but the first."""
        return self._call("tail", n)

    def pad_start(self, length: object, fill_char: str = " ") -> E:
        """Filled up to `length` at the start. Longer text stays whole."""
        return self._call("pad_start", length, fill_char)

    def pad_end(self, length: object, fill_char: str = " ") -> E:
        """Filled up to `length` at the end. Longer text stays whole."""
        return self._call("pad_end", length, fill_char)

    def zfill(self, length: object) -> E:
        """Filled up to `length` with zeros, which follow a sign."""
        return self._call("zfill", length)

    def to_date(self, format: str | None = None, *, strict: bool = True) -> E:
        """The date that is written in `format`, or else as in ISO 8601."""
        return self._call("to_date", *given(format), strict=strict)

    def to_time(self, format: str | None = None, *, strict: bool = True) -> E:
        """The time of day that is written in `format`, or else as in ISO 8601."""
        return self._call("to_time", *given(format), strict=strict)

    def to_datetime(
        self,
        format: str | None = None,
        *,
        time_unit: str = "us",
        time_zone: str | None = None,
        strict: bool = True,
    ) -> E:
        """The timestamp that is written in `format`, or else as in ISO 8601.

        Text without an offset is read in `time_zone`. Unless `strict`, what cannot be read is null.
        """
        require_choice(time_unit, PER_SECOND, "to_datetime: time_unit")
        return self._call(
            "to_datetime", *given(format), time_unit=time_unit, time_zone=time_zone, strict=strict
        )

    def strptime(self, dtype: object, format: str | None = None, *, strict: bool = True) -> E:
        """`to_date`, `to_time` or `to_datetime`, whichever gives the type `dtype`."""
        kind = as_type(dtype, "strptime")
        if pa.types.is_timestamp(kind):
            return self.to_datetime(format, time_unit=kind.unit, time_zone=kind.tz, strict=strict)
        if not (pa.types.is_date(kind) or pa.types.is_time(kind)):
            raise MpcflowError(f'strptime: expected "date", "time" or a timestamp, not {kind}.')
        return (self.to_date if pa.types.is_date(kind) else self.to_time)(format, strict=strict)
