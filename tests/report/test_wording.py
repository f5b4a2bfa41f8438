import pytest

from mpcflow.report.wording import clip, count, key_text, safe, size, width


@pytest.mark.parametrize(
    ("n", "text"),
    [
        (0, "0"),
        (999_999, "999,999"),
        (999_999.7, "1M"),
        (4_123_456, "4.1M"),
        (262_000_000, "262M"),
        (999_960_000, "1B"),
        (10**10, "10B"),
        (10**18, "1.0e+18"),
    ],
)
def test_count(n, text):
    assert count(n) == text


@pytest.mark.parametrize(
    ("n", "text"),
    [(0, "0 B"), (999, "999 B"), (1500, "1.5 kB"), (256e6, "256 MB"), (999_999, "1 MB")],
)
def test_size(n, text):
    assert size(n) == text


def test_keys():
    assert key_text(["customer_id"], [None]) == "customer_id = null"
    assert key_text(["k"], ["null"]) == 'k = "null"'
    assert key_text(["city", "day"], ["Tromsø", 3]) == '(city, day) = ("Tromsø", 3)'
    assert len(key_text(["k"], ["x" * 10_000])) < 50


def test_what_a_terminal_would_obey_is_written_out():
    assert safe("a\x1b[2J\n\u202eb\x9b\ud800 é") == r"a\x1b[2J\n\u202eb\x9b\ud800 é"


def test_clip_keeps_both_ends_and_counts_wide_characters():
    assert clip("orders_by_customer.left", 14) == "orders_…r.left"
    assert width(clip("顧客" * 20, 11)) in (10, 11)
