"""The events of a run's audit, each as things stood when its entry was folded.

They cannot be worked out afterwards: a resume rewrites steps, and entries share a millisecond.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from tidegate.kernel.entries import Call, Grounds, Input, Propose, Receipt
from tidegate.kernel.steps import Attempt, Step


class Read(NamedTuple):
    name: str  # in the policy
    call: Call
    result: msgspec.Raw
    at_ms: int


class Remark(NamedTuple):
    """What the kernel itself has found."""

    kind: Literal["refused", "repeat", "lapsed"]
    reason: str


# A receipt is the gate's, which turned the call back; an attempt is one that it let pass; and JSON is a model's advice.
Matter = Propose | Receipt | Attempt | Input | Remark | msgspec.Raw


class Event(NamedTuple):
    at_ms: int
    step: str
    matter: Matter
    evidence: tuple[Read, ...]


def reads_of(steps: Mapping[str, Step], grounds: Grounds | None) -> tuple[Read, ...]:
    return tuple(
        Read(name, read.first.call, read.result, read.attempts[-1].began_ms)
        for name, step in (grounds.evidence.items() if grounds else ())
        if (read := steps.get(step)) and read.first and read.attempts
    )
