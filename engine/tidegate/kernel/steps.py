"""What the verified entries say of one step and its attempts."""

from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from tidegate.kernel.entries import NULL, Call, Claim, Input, Outcome, Receipt
from tidegate.kernel.program import Declaration, StepSpec

Final = Literal["succeeded", "failed", "refused", "skipped"]
_UNREAD = object()


@dataclass(slots=True)
class Release:
    call: Call
    wave: int
    position: int  # of its decision in the ledger
    name: str  # that decision's digest
    at_ms: int


@dataclass(slots=True)
class Attempt:
    """One claimed try at a step, or one claimed probe."""

    release: Release
    claim: Claim
    began_ms: int
    receipt: Receipt | None = None
    lost: Literal["worker", "deadline"] | None = None
    worker_gone: bool = False
    ended_ms: int = 0
    absent_by: Literal["probe", "person"] | None = None
    unknown_key: str | None = None  # a receipt came, but under a key that is not trusted here
    probes: list["Attempt"] = field(default_factory=list)

    @property
    def deadline_ms(self) -> int:
        return self.began_ms + self.release.call.timeout_ms

    @property
    def is_effect(self) -> bool:
        return self.claim.impact != "observe" and not self.release.call.probe

    @property
    def ending(self) -> Outcome | Literal["lost"] | None:
        # A late word on an effect always counts. A late read has been replaced.
        if self.receipt and (self.is_effect or not self.lost):
            return self.receipt.outcome
        if self.lost:
            return "timeout" if self.lost == "deadline" else "lost"
        return None

    @property
    def held(self) -> bool:
        """Whether a live worker may still be inside the tool."""
        return self.receipt is None and not self.worker_gone

    @property
    def unsettled(self) -> bool:
        return self.is_effect and self.ending in ("lost", "timeout", "raised") and not self.absent_by


@dataclass(slots=True)
class Step:
    id: str
    spec: StepSpec
    tool: Declaration
    unmet: int  # dependencies that have not finished
    dependents: list["Step"] = field(default_factory=list)
    blocked: bool = False  # a dependency finished without succeeding
    first: Release | None = None
    offer: Release | None = None  # released, and not yet claimed
    running: Attempt | None = None
    attempts: list[Attempt] = field(default_factory=list)
    objection: Receipt | None = None  # a refusal, invalid arguments or an unusable result
    resolution: Input | None = None
    doubted: bool = False
    doubled: bool = False
    final: Final | None = None
    owed: bool = True
    result: msgspec.Raw = field(default_factory=lambda: NULL)
    error: str | None = None
    _value: Any = _UNREAD

    @property
    def happened(self) -> bool:
        return self.final == "succeeded" or (self.objection is not None and self.objection.outcome == "unusable")

    @property
    def unsettled(self) -> list[Attempt]:
        """The attempts whose effect may have happened."""
        return [] if self.happened else [attempt for attempt in self.attempts if attempt.unsettled]

    @property
    def in_doubt(self) -> bool:
        return self.doubted and not self.final and bool(self.unsettled)

    @property
    def value(self) -> Any:
        """What expressions read: the result, or null for a step that did not succeed."""
        if self.final != "succeeded":
            return None
        if self._value is _UNREAD:
            self._value = msgspec.json.decode(self.result)
        return self._value

    def find(self, nonce: str | None) -> Attempt | None:
        for attempt in reversed(self.attempts):
            for candidate in (attempt, *attempt.probes):
                if candidate.claim.nonce == nonce:
                    return candidate
        return None
