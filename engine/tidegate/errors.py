"""The exceptions that users catch, and the two that their tools raise."""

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


class Refused(TidegateError):
    """The run's authority does not cover the plan. Nothing was stored."""


class RunFailed(TidegateError):
    """The run ended without succeeding."""


class RunNotFound(BadInput, LookupError):
    """No run has this id."""


class TooEarly(TidegateError):
    """The effect may still be under way, so nobody can yet say that it is absent."""


class Unavailable(TidegateError):
    """Redis or the broker is unreachable or unsafe."""


class Retry(Exception):
    """A tool's word that this attempt did nothing, and that another may succeed."""


class Fail(Exception):
    """A tool's word that this attempt did nothing, and that another would fail too."""
