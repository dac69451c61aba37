"""Reads durations such as 250ms, 1.5s and 1h30m."""

import re
from fractions import Fraction

_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER})\s*(ms|s|m|h|d)\s*")
_LONGEST_DAYS = 3650
_LONGEST_TEXT = 64
_FORM = 'Write a number and a unit (ms, s, m, h or d), such as "250ms", "10m" or "1h30m".'


def parse_duration(text: str) -> int:
    """Returns milliseconds, or raises ValueError with a sentence that says what to write."""
    # Python callers pass `timeout=30`, which deserves the same advice as "30".
    written = str(text).strip()
    if len(written) > _LONGEST_TEXT:
        raise ValueError(f'"{written[:20]}…" is too long to be a duration. {_FORM}')
    if re.match(r"-\s*[0-9.]", written):
        raise ValueError(f'"{written}" is negative, which a duration cannot be.')
    if re.fullmatch(_NUMBER, written):
        raise ValueError(f'"{written}" has no unit. Write "{written}s" for seconds, or use ms, m, h or d.')
    if not written or _PART.sub("", written):
        raise ValueError(f'"{written}" is not a duration. {_FORM}')

    parts = _PART.findall(written)
    units = [_UNIT_MS[unit] for _, unit in parts]
    if units != sorted(set(units), reverse=True):
        raise ValueError(f'"{written}" must give each unit once, the largest first, as in "1h30m".')
    total_ms = sum(Fraction(number) * _UNIT_MS[unit] for number, unit in parts)
    if total_ms > _LONGEST_DAYS * _UNIT_MS["d"]:
        raise ValueError(f'"{written}" is longer than the limit of {_LONGEST_DAYS}d (ten years).')
    if 0 < total_ms < 1:
        raise ValueError(f'"{written}" is shorter than 1ms, the smallest unit.')
    return round(total_ms)
