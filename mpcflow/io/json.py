"""Reading JSON: one object a line, or an array of objects. Strings stay strings."""

from __future__ import annotations

import bisect
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from mpcflow.base.errors import MpcflowError
from mpcflow.io.files import StorageOptions
from mpcflow.io.schemas import common_schema
from mpcflow.io.text.blocks import BOM, Block, Syntax, open_texts, surveys
from mpcflow.io.text.files import Stream, TextFile
from mpcflow.io.text.reader import TextReader

_SUFFIXES = ("json", "jsonl", "ndjson")
# Levels of objects and arrays, the row included. Arrow sends no deeper types between workers.
MAX_DEPTH = 64
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"\n'))
_BLANK = re.compile(r"\s*")
_COMMA = re.compile(r"\s*,?\s*")
# Python writes these numbers, which JSON and Arrow lack. The group skips strings.
_NOT_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|Infinity')
# An error this near the end of what has been read may only mean that the value goes on.
_TOKEN_CHARS = 16


class _Number(str):
    """A number as it is written."""


# Objects become tuples of (name, value), which keep a name that is given twice.
_VERBATIM = json.JSONDecoder(
    parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=tuple
)


@dataclass(frozen=True)
class _Syntax(Syntax):
    """`form` is "lines", "array", or "objects" that follow each other over many lines."""

    form: str

    @property
    def splittable(self) -> bool:
        return self.form == "lines" and self.text.seekable

    def chunks(self, stream: Stream, size: int) -> Iterator[tuple[int, bytes]]:
        if self.form == "lines":
            while data := stream.read(size) + stream.readline():
                yield stream.offset - len(data), data
            return
        data, more = b"", True
        while more:
            data += (added := stream.read(max(size, len(data))))
            offset, more = stream.offset - len(data), bool(added)
            end = max((end for _, end in self.extents(offset, data, more)), default=0)
            if end:
                yield offset, data[:end]
            data = data[end:]
        if data.strip() != (b"]" if self.form == "array" else b""):
            raise self.text.error(stream.offset - len(data.lstrip()), "the JSON does not end well.")

    def extents(self, offset: int, data: bytes, more: bool = False) -> Iterator[tuple[int, int]]:
        """Where each object starts and ends. If there is `more`, the last may be cut short."""
        self.require_shallow(offset, data)
        text, end = data.decode("latin-1"), 0  # so that characters count bytes
        gap = _COMMA if self.form == "array" else _BLANK
        while (start := gap.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            if text[start] == "]" and self.form == "array":
                return
            if text[start] != "{":
                shown = data[start : start + 40].decode(errors="replace")
                raise self.text.error(offset + start, f"each row must be a JSON object: {shown!r}.")
            try:
                end = _VERBATIM.raw_decode(text, start)[1]
            except json.JSONDecodeError as error:
                if more and (error.pos > len(text) - _TOKEN_CHARS or "Unterminated" in error.msg):
                    return
                place = offset + min(error.pos, len(text.rstrip()) - 1)
                raise self.text.error(place, f"this is not valid JSON: {error.msg}.") from None
            yield start, end

    def require_shallow(self, offset: int, data: bytes) -> None:
        """Parsers recurse, so the depth is checked before any of them sees the text."""
        plain = data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data
        marks = np.frombuffer(plain.translate(None, _NOT_STRUCTURE), np.uint8)
        quoted = np.logical_xor.accumulate(marks == ord('"'))
        too_deep = np.cumsum(_STEPS[marks] * ~quoted, dtype=np.int32) > MAX_DEPTH
        if too_deep.any():
            line = np.count_nonzero(marks[: too_deep.argmax()] == ord("\n"))
            start = len(data) - len(data.split(b"\n", line)[-1])
            problem = f"the JSON is nested more than {MAX_DEPTH} deep. Flatten it first."
            raise self.text.error(offset + start, problem)

    def objects(self, block: Block) -> list[tuple[int, bytes]]:
        """The offset in the file, and the text, of each of the block's rows."""
        extents = self.extents(block.offset, block.data)
        return [(block.offset + start, block.data[start:end]) for start, end in extents]


def json_reader(
    path: Any, types: Mapping[str, pa.DataType], storage_options: StorageOptions
) -> TextReader:
    """The reader for the JSON files that `path` names."""
    syntaxes, listing = open_texts(path, storage_options, _SUFFIXES, None, _sniff)
    for surveyed in surveys(syntaxes):
        schema = pa.schema([])
        for block in surveyed.blocks:
            schema = _with_block(schema, block, types)
        if not any("null" in str(kind) for kind in schema.types):
            break
    kinds = dict(zip(schema.names, schema.types, strict=True)) | dict(types)
    if not kinds:
        raise MpcflowError(f"{surveyed.syntaxes[0].text} has no columns. Pass types= to name them.")
    schema = pa.schema(kinds)
    decode = partial(_decode, schema, types)
    tables = [decode(block, schema.names) for block in surveyed.blocks]
    return TextReader(surveyed, schema, decode, tables, listing, types)


def _sniff(text: TextFile, head: bytes) -> _Syntax:
    start = len(BOM) if head.startswith(BOM) else 0
    if bracket := re.compile(rb"\s*\[").match(head, start):
        return _Syntax(text, bracket.end(), "array")
    lines = head[start : start + (1 << 20)].splitlines()
    whole = lines[:-1] if len(head) > start + (1 << 20) else lines
    one_each = all(re.fullmatch(rb"\{.*\}|", line.strip()) for line in whole)
    return _Syntax(text, start, "lines" if one_each else "objects")


def _with_block(known: pa.Schema, block: Block, types: Mapping[str, pa.DataType]) -> pa.Schema:
    """`known`, with the columns of one more block."""
    table = _parse(block, pa.schema(types), types, "infer")
    first = next(iter(block.syntax.objects(block)), (0, b"{}"))[1] if types else b"{}"
    names = dict.fromkeys([*_fields(first), *table.column_names])
    seen = pa.schema({name: _undated(table[name].type) for name in names})
    try:
        return common_schema([("earlier rows", known), (block.syntax.text, seen)])
    except MpcflowError:
        settled = [field for field in known if "null" not in str(field.type)]
        _parse(block, pa.schema(settled), types, "infer")  # which finds the line
        raise


def _undated(kind: pa.DataType) -> pa.DataType:
    """The type as JSON writes it. Arrow takes some strings for timestamps."""
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_undated(field.type)) for field in kind)
    if pa.types.is_list(kind):
        return pa.list_(_undated(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) or pa.types.is_date(kind) else kind


def _decode(
    schema: pa.Schema, types: Mapping[str, pa.DataType], block: Block, columns: Sequence[str]
) -> pa.Table:
    table = _parse(block, schema, types, "error").select(list(columns))
    for name in columns:
        if name not in types and _has_huge_floats(table[name]):
            _require_exact(block, name)
    return table


def _parse(
    block: Block, schema: pa.Schema, types: Mapping[str, pa.DataType], others: str
) -> pa.Table:
    """The block's rows. `others` says what to do with a field that `schema` lacks."""
    block.require_utf8()
    data = block.data
    block.syntax.require_shallow(block.offset, data)
    if block.syntax.form == "array":
        data = b"\n".join(text for _, text in block.syntax.objects(block))
    elif re.search(rb"(?:\A|\n)\s*null", data):  # which Arrow does not survive
        block.syntax.objects(block)
    result = _attempt(data, schema, others)
    if isinstance(result, pa.Table):
        return result
    objects = block.syntax.objects(block)
    declared = pa.struct(types)
    lines = [_for_arrow(text, declared) if types else text for _, text in objects]

    def up_to(row: int) -> pa.Table | str:
        return _attempt(b"\n".join(lines[: row + 1]), schema, others)

    if isinstance(result := up_to(len(lines)), pa.Table):
        return result
    row = bisect.bisect(range(len(lines) - 1), False, key=lambda row: isinstance(up_to(row), str))
    problem = str(up_to(row))
    if "unexpected field" in problem:
        problem = f"a field is new here, among {list(_fields(lines[row]))[:20]}"
    raise block.syntax.text.error(
        objects[row][0],
        f"{problem}, in {objects[row][1][:80].decode(errors='replace')!r}. Name the column's type "
        'in types=; with "string" it takes any value, as JSON text.',
    )


def _attempt(data: bytes, schema: pa.Schema, others: str) -> pa.Table | str:
    """The rows, or what is wrong with them."""
    if not data.strip():
        return schema.empty_table()
    finite = (
        _NOT_FINITE.sub(lambda match: match[1] or b"0.5", data) if _has_not_finite(data) else data
    )
    written = pa.schema(field.with_type(_undated(field.type)) for field in schema)
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(finite),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(finite) + 1),
            pyarrow.json.ParseOptions(written, unexpected_field_behavior=others),
        )
        table.validate()
        if finite != data:  # Arrow has found the types, and Python can read the values
            rows = _python_rows(data.decode())
            for i, (name, kind) in enumerate(
                zip(table.column_names, table.schema.types, strict=True)
            ):
                if re.search("double|float", str(kind)):
                    values = pa.array([row.get(name) for row in rows], _undated(kind))
                    table = table.set_column(i, name, values)
        for i, field in enumerate(schema):
            if table[i].type != field.type:
                table = table.set_column(i, field, table[i].cast(field.type))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        return re.sub(r"^JSON parse error: |\.? in row \d+$", "", str(error))
    return table


def _has_not_finite(data: bytes) -> bool:
    return b"NaN" in data or b"Infinity" in data


def _python_rows(text: str) -> list[dict[str, Any]]:
    rows, end, decoder = [], 0, json.JSONDecoder()
    while (start := text.find("{", end)) >= 0:
        row, end = decoder.raw_decode(text, start)
        rows.append(row)
    return rows


def _fields(text: bytes) -> dict[str, Any]:
    return dict(_VERBATIM.decode(text.decode()))


def _for_arrow(text: bytes, declared: pa.DataType) -> bytes:
    """An object, written so that Arrow takes its values as the declared types and rounds none."""
    return _written(_VERBATIM.decode(text.decode()), declared).encode(errors="backslashreplace")


def _written(value: Any, kind: pa.DataType | None) -> str:
    if value is None or type(value) is str:
        return json.dumps(value, ensure_ascii=False)
    if kind is not None and (kind in (pa.string(), pa.large_string()) or pa.types.is_decimal(kind)):
        return json.dumps(_written(value, None), ensure_ascii=False)
    if isinstance(value, tuple):
        pairs = (f"{_written(k, None)}: {_written(v, _inner(kind, k))}" for k, v in value)
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_written(v, getattr(kind, "value_type", None)) for v in value) + "]"
    if kind is not None and pa.types.is_floating(kind) and _is_whole(value):
        return value + ".0"  # Arrow refuses an integer of more than 64 bits
    return value if isinstance(value, _Number) else json.dumps(value)


def _inner(kind: pa.DataType | None, name: str) -> pa.DataType | None:
    known = isinstance(kind, pa.StructType) and kind.get_field_index(name) >= 0
    return kind.field(name).type if kind is not None and known else None


def _is_whole(value: Any) -> bool:
    return isinstance(value, _Number) and value.lstrip("-").isdigit()


def _has_huge_floats(column: pa.Array | pa.ChunkedArray) -> bool:
    if pa.types.is_struct(column.type):
        return any(map(_has_huge_floats, column.flatten()))
    if pa.types.is_list(column.type):
        return _has_huge_floats(pc.list_flatten(column))
    return pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53


def _require_exact(block: Block, name: str) -> None:
    """Arrow reads an integer as a float if it is too large, or lies among floats."""
    for offset, text in block.syntax.objects(block):
        if (number := _rounded(_fields(text).get(name))) is not None:
            raise block.syntax.text.error(
                offset,
                f"{number} in column {name!r} would be rounded as a float. "
                f"Pass types={{{name!r}: 'string'}}, or a type such as 'uint64' that holds it.",
            )


def _rounded(value: Any) -> str | None:
    if isinstance(value, tuple | list):
        return next(filter(None, map(_rounded, value)), None)
    return value if _is_whole(value) and float(value) != int(value) else None
