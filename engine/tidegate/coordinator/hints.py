"""What a broker message may say: ids and nothing else. The ledger holds the work, and decides if any is left."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

import msgspec

from tidegate.kernel.entries import Call, Decision, Grant
from tidegate.kernel.seals import RunRef
from tidegate.kernel.steps import Release


class Hint(NamedTuple):
    """Points a header task at one wave's steps on one queue."""

    run: RunRef
    wave: int
    queue: str
    position: int  # of the wave's decision
    sent_ms: int
    thin: bool = False  # the wave's steps are quick, so it has fewer header tasks than steps
    step: str | None = None  # one whose turn has come under its tool's limits


class Wave(NamedTuple):
    """A verified release, as far as it concerns one queue."""

    hint: Hint
    name: str
    grant: Grant
    calls: dict[str, Call]

    @classmethod
    def of(cls, hint: Hint, decision: Decision, name: str) -> "Wave":
        assert decision.grant
        return cls(hint, name, decision.grant, {call.step: call for call in decision.calls if call.queue == hint.queue})

    def release(self, step: str) -> Release | None:
        call = self.calls.get(step)
        return Release(call, self.hint.wave, self.hint.position, self.name, self.hint.sent_ms) if call else None


Kept = tuple[Wave, list[str]]  # steps that a worker released and will run itself


class Courier(Protocol):
    def send(self, hints: Sequence[Hint]) -> None: ...

    def send_body(self, run: RunRef) -> None: ...

    def backlog(self, app: str, queue: str) -> int: ...

    def check(self) -> None: ...

    def close(self) -> None: ...


def hints_in(stored: Iterable[bytes]) -> list[Hint]:
    """Reads the hints that stood in line at a tool's limits."""
    hints = []
    for each in stored:
        with suppress(ValueError):
            hints.append(msgspec.json.decode(each, type=Hint))
    return hints
