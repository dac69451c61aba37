"""Reads what a `sleep` may say: a duration, or a time with its zone."""

import re
from datetime import datetime

from tidegate_policies.durations import parse_duration


def wake_time_ms(value: object, now_ms: int) -> int:
    """Raises ValueError with a sentence that says what to write."""
    text = str(value).strip()
    if not re.match(r"\d{4}-\d\d-\d\d", text):
        return now_ms + parse_duration(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'"{text[:40]}" is not a time. Write it like 2030-01-31T09:00:00Z.') from None
    if moment.tzinfo is None:
        raise ValueError(f'"{text}" has no time zone. Write "{moment.isoformat()}Z" for UTC, or an offset like +02:00.')
    return round(moment.timestamp() * 1000)
