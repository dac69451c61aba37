"""What the kernel may conclude about one step: a verdict to record, a call to release, or a wait."""

from dataclasses import dataclass
from typing import Literal

from tidegate.kernel.entries import Verdict

Awaited = Literal["work", "timer", "person", "doubt"]


@dataclass(frozen=True, slots=True)
class Try:
    repeat_until_ms: int | None = None


@dataclass(frozen=True, slots=True)
class Probe:
    judges: tuple[str, ...]  # empty: it is too early for Absent to count


@dataclass(frozen=True, slots=True)
class Wait:
    until_ms: int | None = None  # None: for an entry
    on: Awaited | None = None  # None: on other steps, or on an attempt


@dataclass(frozen=True, slots=True)
class Stop:
    """Why a step may begin nothing more."""

    reason: str
    at_once: bool  # reads under way are given up, and a possibly done effect is not sent again
    own: bool = False  # the step's own failure, and not another's


Move = Try | Probe | Wait | Verdict
