"""What the verified entries say of a whole run."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any

import msgspec

from tidegate.kernel.agenda import Agenda
from tidegate.kernel.entries import Decision, RunStatus, Start
from tidegate.kernel.seals import RunRef
from tidegate.kernel.steps import Attempt, Final, Release, Step


@dataclass(frozen=True)
class Fault:
    position: int
    reason: str

    def __str__(self) -> str:
        return f"entry {self.position} is bad: {self.reason}"


def request_of(start: Start) -> dict[str, bytes]:
    """Returns the parts that must be equal for a second start of an id to be the same run."""
    parts = {
        "plan": start.program,
        "inputs": start.inputs,
        "principal": start.grant.principal,
        "intent": start.grant.intent,
        "labels": start.grant.labels,  # rules read them, so they are authority
    }
    return {name: msgspec.json.encode(part, order="sorted") for name, part in parts.items()}


class Results(Mapping[str, Any]):
    """The `steps` of expressions. A result is decoded only if one reads it."""

    def __init__(self, steps: dict[str, Step]) -> None:
        self._steps = steps

    def __getitem__(self, step: str) -> Any:
        return self._steps[step].value

    def __iter__(self) -> Iterator[str]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)


class RunState:
    start: Start

    def __init__(self, run: RunRef) -> None:
        self.run = run
        self.seen = 0
        self.frontier = ""
        # What a decision or an input may rest on: the frontiers since the last of them, by entries seen.
        self.frontiers: dict[int, str] = {}
        self.faults: list[Fault] = []
        self.unknown_keys: set[str] = set()
        self.stalled: str | None = None  # why this process must not decide for the run
        self.started_ms: int | None = None
        self.latest_ms = 0
        self.steps: dict[str, Step] = {}
        self.agenda = Agenda()
        self.offers: dict[str, Release] = {}
        self.offered: Counter[str] = Counter()  # by queue
        self.held: dict[str, Attempt] = {}  # by nonce: running attempts, and lost effects that may yet report
        self.unfinished = 0
        self.waves = 0
        self.failure: str | None = None
        self.status: RunStatus = "running"
        self.end: Decision | None = None
        self.ended_ms: int | None = None

    @cached_property
    def _key_prefix(self) -> bytes:
        parts = [self.run.app.encode(), self.run.id.encode(), *request_of(self.start).values()]
        return blake2b(b"\0".join(parts), digest_size=32).digest()

    def idempotency_key(self, step: Step) -> str:
        # Not random: a run that is started again on a restored ledger shows providers the same keys.
        return blake2b(self._key_prefix + step.id.encode(), digest_size=16).hexdigest()

    @property
    def scope(self) -> dict[str, Any]:
        return {"inputs": self.start.inputs, "steps": Results(self.steps)}

    @property
    def residual(self) -> list[str]:
        return [step.id for step in self.steps.values() if step.owed]

    def offer(self, step: Step, release: Release) -> None:
        self.withdraw(step)
        step.offer = self.offers[step.id] = release
        step.first = step.first or release
        self.offered[release.call.queue] += 1

    def withdraw(self, step: Step) -> None:
        if step.offer:
            self.offered[step.offer.call.queue] -= 1
            del self.offers[step.id]
            step.offer = None

    def finish(self, step: Step, final: Final, *, owed: bool) -> None:
        """Gives a step its last status. A late success may replace a failure, but dependents are told once."""
        self.withdraw(step)
        told = step.final is not None
        step.final, step.owed = final, owed
        if told:
            return
        self.unfinished -= 1
        for dependent in step.dependents:
            dependent.unmet -= 1
            dependent.blocked |= final != "succeeded"
            if not dependent.unmet:
                self.agenda.touch(dependent.id)
