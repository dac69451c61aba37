"""The exceptions that users catch, and the two that their tools raise."""

import math
from contextlib import suppress
from datetime import timedelta

from tidegate_policies.durations import parse_duration
from tidegate_policies.problems import BadInput, TidegateError

__all__ = [
    "BadInput",
    "Fail",
    "Refused",
    "Retry",
    "RunFailed",
    "RunNotFound",
    "TidegateError",
    "TooEarly",
    "Unavailable",
]

# All that a model learns from any refusal of authority.
REFUSAL = "This call is not permitted."
_LONGEST_PAUSE_MS = 365 * 86_400_000


class Refused(TidegateError):
    """The authority does not cover the plan, or a person's word. Nothing was stored."""


class RunFailed(TidegateError):
    """The run ended without succeeding."""


class RunNotFound(BadInput, LookupError):
    """No run has this id, or it was pruned and its archive is not at hand."""


class TooEarly(TidegateError):
    """The effect may still be under way, so nobody can yet say that it is absent."""


class Unavailable(TidegateError):
    """Redis or the broker is unreachable or unsafe."""


class Retry(Exception):
    """A tool's word that this attempt did nothing, and that another may succeed.

    `after` is the pause that a provider asked for: seconds, a timedelta, or a duration such as "30s".
    """

    def __init__(self, *args: object, after: float | timedelta | str | None = None) -> None:
        super().__init__(*args)
        self.after_ms = None if after is None else _milliseconds(after)


def _milliseconds(after: float | timedelta | str) -> int | None:
    # An error here would turn the tool's word that nothing was done into a failure that is possibly done.
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(after, str) and not after.strip().replace(".", "", 1).isdecimal():
            return parse_duration(after)
        seconds = after.total_seconds() if isinstance(after, timedelta) else float(after)
        return min(max(0, math.ceil(seconds * 1000)), _LONGEST_PAUSE_MS)
    return None


class Fail(Exception):
    """A tool's word that this attempt did nothing, and that another would fail too."""
