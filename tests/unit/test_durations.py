"""Durations are read exactly, or refused with what to write instead."""

import pytest

from tidegate_policies.durations import parse_duration


@pytest.mark.parametrize(
    ("text", "milliseconds"),
    [
        ("250ms", 250),
        ("1.5s", 1500),
        ("1.001s", 1001),
        ("10m", 600_000),
        ("2h", 7_200_000),
        ("7d", 604_800_000),
        ("1h30m", 5_400_000),
        (" 1h 30 m ", 5_400_000),
        ("0s", 0),
    ],
)
def test_a_duration_is_read_as_milliseconds(text, milliseconds):
    assert parse_duration(text) == milliseconds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("30", 'has no unit. Write "30s"'),
        (30, 'has no unit. Write "30s"'),
        ("-5s", "is negative"),
        ("99999d", "longer than the limit of 3650d"),
        ("9" * 5000 + "s", "too long to be a duration"),
        ("0.1ms", "shorter than 1ms"),
        ("1m1m", "each unit once"),
        ("1h30", "is not a duration"),
        ("1,5s", "is not a duration"),
        ("1M", "is not a duration"),
        ("5 minutes", "is not a duration"),
        ("", "is not a duration"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_duration_says_what_is_wrong(text, message):
    with pytest.raises(ValueError, match=message):
        parse_duration(text)
