"""What the verified entries say of one step and its attempts."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import msgspec

from tidegate.kernel.entries import NULL, Approved, Ask, Call, Claim, Heard, Input, Outcome, Place, Propose, Receipt
from tidegate.kernel.program import Declaration, StepSpec

T = TypeVar("T")
Final = Literal["succeeded", "failed", "refused", "skipped"]
UNREAD = object()
_LOSSES: dict[str, Outcome | Literal["lost"]] = {"worker": "lost", "deadline": "timeout", "stopped": "abandoned"}


@dataclass(slots=True)
class Release:
    call: Call
    wave: int
    position: int  # of its decision in the ledger
    name: str  # that decision's digest
    at_ms: int


@dataclass(slots=True, eq=False)
class Attempt:
    """One claimed try at a step, or one claimed probe."""

    step: "Step"
    generation: int
    release: Release
    claim: Claim
    began_ms: int
    position: int  # of its claim
    receipt: Receipt | None = None
    lost: Literal["worker", "deadline", "stopped"] | None = None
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
        return _LOSSES[self.lost] if self.lost else None

    @property
    def held(self) -> bool:
        """Whether a live worker may still be inside the tool."""
        return self.receipt is None and not self.worker_gone

    @property
    def unsettled(self) -> bool:
        return self.is_effect and self.ending in ("lost", "timeout", "raised") and not self.absent_by


class Objection(NamedTuple):
    """Why a step gets no further attempt."""

    outcome: Outcome
    error: str


@dataclass(slots=True)
class Pool:
    """Lets only so many of a fan-out's items, or of their undos, be under way."""

    free: int
    line: deque["Step"] = field(default_factory=deque)


@dataclass(slots=True)
class Fan:
    """A for_each step once its list is known. An item becomes a step only when its turn comes."""

    values: list[msgspec.Raw]
    pool: Pool
    tolerated: int
    items: list["Step"] = field(default_factory=list)
    open: int = 0
    failed: int = 0
    breach: str = ""  # the first failure, once too many have failed; no late success takes that back
    wound: int | None = None  # items not yet unwound, once unwinding has reached them

    @property
    def broken(self) -> bool:
        return self.failed > self.tolerated


@dataclass(slots=True)
class Child:
    id: str
    resumes: int = 0  # that the parent has asked for
    heard: Heard | None = None


@dataclass(slots=True, eq=False)
class Step:
    id: str
    spec: StepSpec
    tool: Declaration | None
    needs: Sequence["Step"] = ()
    dependents: list["Step"] = field(default_factory=list)
    unmet: int = 0  # dependencies that have not finished
    ready_ms: int = 0  # when the last of them did
    ready_at: int = 0  # and where in the ledger
    generation: int = 0  # a step that is undone and done again gets a new key

    fan: Fan | None = None
    group: "Step | None" = None  # of an item, or of an item's undo
    index: int = 0
    permit: bool = True  # from its group's pool

    first: Release | None = None
    offer: Release | None = None  # released, and not yet claimed
    running: Attempt | None = None
    attempts: list[Attempt] = field(default_factory=list)
    past: list[Attempt] = field(default_factory=list)  # of earlier polls, and from before a resume
    objection: Objection | None = None
    doubted: bool = False
    doubled: bool = False

    began: msgspec.Raw | None = None
    answered: bool = False  # a signal or an approval has come
    barred: bool = False  # the gate has asked for an approval, and has not let it pass since
    ask: Ask | None = None
    ask_ends_ms: int | None = None
    approvals: tuple[Approved, ...] = ()
    defaults: dict[str, Any] = field(default_factory=dict)  # as they were approved
    words: tuple[tuple[Input, int], ...] = ()  # what people have said of it, and when
    turned_back: bool = False  # by the gate, at any time
    evidence: tuple[str, ...] = ()  # the reads on which the gate last relied
    rechecks: list["Step"] | None = None  # of those, since then
    checks: "Step | None" = None  # of such a recheck
    child: Child | None = None

    final: Final | None = None
    ended_at: int = 0  # in the ledger
    owed: bool = True
    cut_short: bool = False  # it ended without having had its full chance
    carried: bool = False  # done before a resume, and now only waiting to keep its dependents in order
    result: msgspec.Raw = field(default_factory=lambda: NULL)
    error: str | None = None
    decoded: Any = UNREAD

    dropped: bool = False  # by a model; an effect that is under way or possibly done goes on
    repairs: int = 0  # of its obligation, before it
    heir: "Step | None" = None  # the step that replaced it
    replaces: "Step | None" = None
    key_of: "Step | None" = None  # the step whose idempotency key it keeps
    twin: "Step | None" = None  # an earlier step that is the same effect
    place: Place | None = None  # that it holds in the contract, or has discharged
    proposal: Propose | None = None  # in an open run, or of a recheck
    identity: str | None = None  # of that

    undoes: "Step | None" = None
    undo: "Step | None" = None
    undone: bool = False
    unwound: bool = False
    later: int = 0  # dependents not yet unwound

    @property
    def is_fan(self) -> bool:
        return self.spec.for_each is not None and self.group is None

    @property
    def is_item(self) -> bool:
        return self.group is not None and self.undoes is None

    @property
    def owner(self) -> "Step":
        """The step whose dependencies, join and deadline apply."""
        return self.group if self.group and self.undoes is None else self

    @property
    def deadline_ms(self) -> int | None:
        limit_ms = self.spec.deadline_ms
        return None if limit_ms is None or self.owner.unmet else self.owner.ready_ms + limit_ms

    @property
    def begun(self) -> bool:
        return self.first is not None or self.began is not None

    @property
    def unusable(self) -> bool:
        return self.final != "succeeded" and self.objection is not None and self.objection.outcome == "unusable"

    @property
    def denied(self) -> bool:
        """Whether authority stood in its way: the gate, or a person's approval that was refused or never came."""
        return self.final == "refused" or (self.final == "failed" and self.barred and not self.possibly_done)

    @property
    def happened(self) -> bool:
        return self.final == "succeeded" or self.carried or self.unusable

    @property
    def unsettled(self) -> list[Attempt]:
        """The attempts whose effect may have happened."""
        return [] if self.happened else [attempt for attempt in self.attempts if attempt.unsettled]

    @property
    def possibly_done(self) -> bool:
        return bool(self.unsettled or (self.child and self.child.heard and self.child.heard.possibly_done))

    @property
    def may_be_effect(self) -> bool:
        return self.tool is not None and self.tool.impact != "observe"

    @property
    def is_effect(self) -> bool:
        """Where the impact depends on the arguments, that is known only from a claim."""
        declared = self.may_be_effect and self.tool is not None and self.tool.impact is not None
        return declared or any(attempt.is_effect for attempt in self.attempts)

    @property
    def stands(self) -> bool:
        """Whether it is under way, or has made an effect, or may have."""
        return not self.final or self.possibly_done or (self.happened and self.is_effect)

    @property
    def in_doubt(self) -> bool:
        return self.doubted and not self.final and bool(self.unsettled)

    @property
    def value(self) -> Any:
        """What expressions read: the result, or null for a step that did not succeed."""
        if self.final != "succeeded" and not self.carried:
            return None
        if self.decoded is UNREAD:
            self.decoded = [item.value for item in self.fan.items] if self.fan else msgspec.json.decode(self.result)
        return self.decoded


class View(Mapping[str, Any], Generic[T]):
    """One thing about each step or obligation, worked out only for those that are asked for."""

    def __init__(self, steps: Mapping[str, T], read: Callable[[T], Any]) -> None:
        self._steps = steps
        self._read = read

    def __getitem__(self, step: str) -> Any:
        return self._read(self._steps[step])

    def __contains__(self, step: object) -> bool:
        return step in self._steps

    def __iter__(self) -> Iterator[str]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)


def holder_of(step: Step) -> Step:
    """Returns the step that now holds this one's obligation, and answers to its name."""
    while step.heir:
        step = step.heir
    return step
