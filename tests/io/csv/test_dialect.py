import random
import re

import pytest

from mpcflow.io.csv.dialect import Dialect

DIALECTS = [
    Dialect(","),
    Dialect(" "),
    Dialect(",", padded=True, header=b'"a",a'),
    Dialect(",", comment="#", header=b"a"),
]
PIECES = [b'"', b'"', b'"a"', b"a", b",", b",", b" ", b"\n", b"\n", b"\r\n", b"#", b"\xef\xbb\xbf"]
RNG = random.Random(0)
TEXTS = [b"".join(RNG.choices(PIECES, k=RNG.randrange(9))) for _ in range(3000)]


@pytest.mark.parametrize("dialect", DIALECTS[:3])
def test_the_quick_look_at_quotes_passes_only_what_the_grammar_does(dialect, monkeypatch):
    passed = [text for text in TEXTS if b'"' in text and dialect._quotes_take_turns(text)]
    assert len(passed) > 50
    monkeypatch.setattr(Dialect, "_quotes_take_turns", lambda self, data: False)
    for text in passed:
        assert dialect.well_quoted(text, strict=True) == dialect.well_quoted(text) == len(text)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_quick_look_at_lines_misses_none_that_is_no_row(dialect):
    noise = re.compile(rb"(?m:^)" + dialect._noise)
    for text in TEXTS:
        assert dialect.has_noise(text) == bool(noise.search(text))
