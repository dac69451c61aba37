"""The five kinds of ledger entry: start, input, decision, claim and receipt."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from tidegate.kernel.program import Declaration, Program
from tidegate_policies.impact import Impact

NULL = Raw(b"null")

RunStatus = Literal["running", "waiting", "in_doubt", "succeeded", "failed", "cancelled"]
ENDED: tuple[RunStatus, ...] = ("succeeded", "failed", "cancelled")

Outcome = Literal[
    "done",
    "unusable",  # it was done, but its result cannot be kept
    "retry",  # the tool's word that nothing was done
    "fail",  # likewise, and for good
    "raised",
    "timeout",
    "abandoned",  # a read that its worker gave up in order to stop
    "absent",  # from a probe
    "refused",  # by the gate, before any claim
    "invalid",  # the arguments do not fit the tool; also before any claim
]
DONE: tuple[Outcome, ...] = ("done", "unusable")


class Record(Struct, frozen=True, omit_defaults=True):
    pass


class Grant(Record, frozen=True):
    """The authority that the submitter gave a run."""

    principal: str
    intent: Impact
    labels: dict[str, str] = {}


class Call(Record, frozen=True):
    """All that a worker needs for one attempt or probe, so that it reads no history."""

    step: str
    tool: str
    args: Raw
    key: str
    signature: str
    timeout_ms: int
    queue: str = "default"
    attempt: int = 1
    unblocks: bool = False  # its success may ready a step before the wave has closed
    alone: bool = False  # it is suspected of killing workers
    defaults: dict[str, Any] = {}  # frozen by the first claim
    repeat_until_ms: int | None = None  # set if it repeats an effect that may have happened
    probe: bool = False
    judges: tuple[str, ...] = ()  # the attempts, by nonce, for which this probe's Absent counts


class Lost(Record, frozen=True, tag="lost", tag_field="verdict"):
    step: str
    nonce: str
    cause: Literal["worker", "deadline"]


class Withdrawn(Record, frozen=True, tag="withdrawn", tag_field="verdict"):
    step: str


class Doubted(Record, frozen=True, tag="in_doubt", tag_field="verdict"):
    step: str


class Failed(Record, frozen=True, tag="failed", tag_field="verdict"):
    step: str
    error: str
    refused: bool = False


class Skipped(Record, frozen=True, tag="skipped", tag_field="verdict"):
    step: str
    owed: bool = False  # skipped only because the run failed, so it stays in the residual


Verdict = Lost | Withdrawn | Doubted | Failed | Skipped


class Start(Record, frozen=True, tag="start", tag_field="kind"):
    program: Program
    inputs: dict[str, Any]
    grant: Grant
    tools: dict[str, Declaration]


class Resolution(Record, frozen=True, tag="resolution", tag_field="input"):
    """A person's word on an effect that may have happened."""

    step: str
    judges: tuple[str, ...]
    done: bool
    result: Raw = NULL


class Input(Record, frozen=True, tag="input", tag_field="kind"):
    seen: int  # how many entries its author had read
    frontier: str  # after those
    by: str
    says: Resolution


class Decision(Record, frozen=True, tag="decision", tag_field="kind"):
    seen: int
    frontier: str
    status: RunStatus = "running"
    verdicts: list[Verdict] = []
    wave: int = 0
    grant: Grant | None = None
    calls: list[Call] = []
    output: Raw = NULL
    error: str | None = None


class Claim(Record, frozen=True, tag="claim", tag_field="kind"):
    """Begins an attempt, and records the tool as it was declared then."""

    step: str
    wave: int
    nonce: str
    worker: str
    impact: Impact = "observe"
    window_ms: int | None = None  # of an idempotent effect
    reconcilable: bool = False
    defaults: dict[str, Any] = {}


class Receipt(Record, frozen=True, tag="receipt", tag_field="kind"):
    step: str
    release: str  # the digest of the releasing decision, which binds the run, its plan and the frontier
    outcome: Outcome
    nonce: str | None = None
    result: Raw = NULL
    error: str | None = None
    traceback: str | None = None


Entry = Start | Input | Decision | Claim | Receipt

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Entry).decode
