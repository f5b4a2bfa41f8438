import re

import numpy as np
import pytest

from mpcflow.io.csv import dialect as csv_dialect
from mpcflow.io.csv.dialect import Dialect

DIALECTS = [
    Dialect(","),
    Dialect(" "),
    Dialect(",", padded=True, header=b'"a",a'),
    Dialect(",", comment="#", header=b"a"),
]


@pytest.fixture(autouse=True)
def screen_any_text(monkeypatch):
    monkeypatch.setattr(csv_dialect, "_WORTH_SCREENING", 0)


def texts(*, after=b""):
    rng = np.random.default_rng(0)
    pieces = [
        b'"',
        b'"',
        b'"a"',
        b"a",
        b",",
        b",",
        b" ",
        b"\n",
        b"\n",
        b"\r\n",
        b"#",
        b"\xef\xbb\xbf",
    ]
    return [after + b"".join(rng.choice(pieces, rng.integers(9))) for _ in range(3000)]


@pytest.mark.parametrize("dialect", DIALECTS[:3])
def test_the_quick_look_at_quotes_passes_only_what_the_grammar_does(dialect, monkeypatch):
    passed = [text for text in texts() if b'"' in text and dialect._is_plainly_quoted(text)]
    assert len(passed) > 50
    monkeypatch.setattr(Dialect, "_is_plainly_quoted", lambda self, data: False)
    for text in passed:
        assert dialect.well_quoted(text, strict=True) == dialect.well_quoted(text) == len(text)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("rows", [0, 200])
def test_lines_that_are_no_rows_are_found_among_any_number_of_rows(dialect, rows):
    noise = re.compile(rb"(?m:^)" + dialect._noise)
    for text in texts(after=b"x,y\n" * rows):
        assert dialect._has_noise(text) == bool(noise.search(text))
