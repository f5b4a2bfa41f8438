"""Quick looks at a large block of CSV, which rule out trouble before the grammar is asked.

The loops have no branch that hangs on the text, so they take many bytes at once.
"""

from __future__ import annotations

import numpy as np

from mpcflow.core.jit import compiled

_QUOTE, _LINE_END, _RETURN = np.frombuffer(b'"\n\r', np.uint8)
_EACH_BYTE = np.uint64(0x0101010101010101)
_FIRSTS, _PREFIX = 6, 8


def quotes_take_turns(data: bytes, sep: str) -> bool:
    """Whether quotes in turn open a field and close one. Two in a row do both."""
    return bool(_take_turns(np.frombuffer(b"\n%b\n" % data, np.uint8), np.uint8(ord(sep))))


@compiled
def _take_turns(text: np.ndarray, sep: np.uint8) -> bool:
    # For each byte: 1 for a quote, 2 more if it cannot open a field, 4 more if it cannot close one.
    marks = np.zeros(len(text) // 8 * 8 + 8, np.uint8)
    for i in range(len(text) - 2):
        before, after = text[i], text[i + 2]
        opens = (before == sep) | (before == _LINE_END) | (before == _RETURN) | (before == _QUOTE)
        closes = (after == sep) | (after == _LINE_END) | (after == _RETURN) | (after == _QUOTE)
        marks[i] = (text[i + 1] == _QUOTE) * (7 - 2 * opens - 4 * closes)
    inside, wrong = np.uint64(0), np.uint64(0)
    for eight in marks.view(np.uint64):
        # The product sums each byte and those before it.
        inside = ((eight & _EACH_BYTE) + (inside >> np.uint64(56))) * _EACH_BYTE & _EACH_BYTE
        wrong |= inside & eight >> np.uint64(1) | ~inside & eight >> np.uint64(2)
    return not (wrong & _EACH_BYTE or inside >> np.uint64(56))


def line_may_start(data: bytes, firsts: bytes, prefix: bytes) -> bool:
    """False if no line starts with one of up to six `firsts`, nor with `prefix`, if given."""
    text = np.frombuffer(b"\n" + data + bytes(_PREFIX), np.uint8)
    prefix = prefix[:_PREFIX] or firsts[:1]
    cared = b"\xff" * len(prefix)
    rows = (
        firsts.ljust(_FIRSTS, firsts[:1]),
        prefix.ljust(_PREFIX, b"\0"),
        cared.ljust(_PREFIX, b"\0"),
    )
    return bool(_may_start(text, *(np.frombuffer(row, np.uint8) for row in rows)))


@compiled
def _may_start(text: np.ndarray, firsts: np.ndarray, prefix: np.ndarray, cared: np.ndarray) -> bool:
    found = False
    for i in range(len(text) - _PREFIX):
        odd, same = False, True
        for j in range(_FIRSTS):
            odd |= text[i + 1] == firsts[j]
        for j in range(_PREFIX):
            same &= text[i + 1 + j] & cared[j] == prefix[j]
        found |= (text[i] == _LINE_END) & (odd | same)
    return found
