"""The five kinds of ledger entry: start, input, decision, claim and receipt."""

from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from tidegate.kernel.program import TIMEOUT_MS, Contract, Declaration, Program
from tidegate_policies.impact import Impact

NULL = Raw(b"null")

RunStatus = Literal["running", "waiting", "in_doubt", "succeeded", "failed", "cancelled"]
ENDED: tuple[RunStatus, ...] = ("succeeded", "failed", "cancelled")
Cancelled = Literal["undo", "no_undo"]
Role = Literal["plan", "reflect", "observe", "repair"]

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
    "approval",  # a rule wants a person's approval; also before any claim
    "unfounded",  # it lacks evidence, or a precondition; also before any claim
    "twin",  # an earlier step, which `error` names, is the same effect; also before any claim
]
UNCLAIMED: tuple[Outcome, ...] = ("refused", "invalid", "approval", "unfounded", "twin")
REJECTED: tuple[Outcome, ...] = ("refused", "unfounded")
DONE: tuple[Outcome, ...] = ("done", "unusable")


class Record(Struct, frozen=True, omit_defaults=True, gc=False):
    """It is in no cycle, so the collector need not walk the many that a long run keeps."""


class Grant(Record, frozen=True):
    """The authority that the submitter gave a run."""

    principal: str
    intent: Impact
    labels: dict[str, str] = {}
    trace: str | None = None  # the run's W3C traceparent. It is no authority, but rides here to reach every worker


class Grounds(Record, frozen=True):
    """What the gate found in the run's history."""

    seen: int  # how many entries it had read
    passed: tuple[str, ...] = ()  # its checks, in words
    evidence: dict[str, str] = {}  # the step of each read, by its name in the policy
    until_ms: int | None = None  # when the first of those becomes too old


class Ask(Record, frozen=True):
    """The gate's request for a person's approval of one call."""

    reason: str
    by: tuple[str, ...]
    args: Raw  # exactly as the tool would get them
    digest: str  # of those and, after a dot, of any evidence
    defaults: dict[str, Any] = {}
    expires_ms: int | None = None  # after the request
    grounds: Grounds | None = None


class Approved(Record, frozen=True):
    by: str
    digest: str


class Place(Record, frozen=True, array_like=True):
    """One of the `count` calls that an obligation asks for."""

    obligation: str
    number: int


class Call(Record, frozen=True):
    """All that a worker needs for one attempt or probe, so that it reads no history."""

    step: str
    tool: str
    args: Raw
    key: str
    signature: str
    timeout_ms: int = TIMEOUT_MS
    queue: str = "default"
    attempt: int = 1
    unblocks: bool = False  # its success may ready a step before the wave has closed
    alone: bool = False  # it is suspected of killing workers
    defaults: dict[str, Any] = {}  # frozen by the first claim
    repeat_until_ms: int | None = None  # set if it repeats an effect that may have happened
    before_ms: int | None = None  # no claim from then on
    approvals: tuple[Approved, ...] = ()
    poll: bool = False  # it must be a read
    once: bool = False  # an agent proposed it, so an earlier effect with the same arguments is this same effect
    supersedes: str | None = None  # such an earlier step, which did nothing
    salt: str | None = None  # the calling program's word that this is an effect of its own
    place: Place | None = None  # that it reserves in the contract
    unowed: str | None = None  # why the contract has none for it, so that it may run only as a read
    probe: bool = False
    judges: tuple[str, ...] = ()  # the attempts, by nonce, for which this probe's Absent counts


class Lost(Record, frozen=True, tag="lost", tag_field="verdict"):
    step: str
    nonce: str
    cause: Literal["worker", "deadline", "stopped"]  # only a read is stopped


class Withdrawn(Record, frozen=True, tag="withdrawn", tag_field="verdict"):
    step: str


class Doubted(Record, frozen=True, tag="in_doubt", tag_field="verdict"):
    step: str


class Failed(Record, frozen=True, tag="failed", tag_field="verdict"):
    step: str
    error: str
    refused: bool = False
    cut_short: bool = False  # by another's failure or a cancel, so it stays in the residual even if tolerated


class Skipped(Record, frozen=True, tag="skipped", tag_field="verdict"):
    step: str
    owed: bool = False  # skipped in a run that failed or was cancelled, so it stays in the residual


class Began(Record, frozen=True, tag="began", tag_field="verdict"):
    """Begins a wait or a fan-out, and fixes what its expression gave."""

    step: str
    value: Raw = NULL  # a sleep's end, an approval's text, a child's inputs, or the items


class Succeeded(Record, frozen=True, tag="succeeded", tag_field="verdict"):
    """Ends a step whose result the ledger already holds: a wait, a poll or a fan-out."""

    step: str


class Heard(Record, frozen=True, tag="heard", tag_field="verdict"):
    """How a step's child stood after `seen` verified entries; none, if it could not be started."""

    step: str
    child: str
    seen: int
    status: RunStatus
    resumes: int = 0
    timed: bool = False
    cancelled: Cancelled | None = None
    possibly_done: bool = False
    output: Raw = NULL
    error: str | None = None


class Undoing(Record, frozen=True, tag="undoing", tag_field="verdict"):
    step: str


class Expired(Record, frozen=True, tag="expired", tag_field="verdict"):
    """The plan's deadline has passed."""


class Aborted(Record, frozen=True, tag="aborted", tag_field="verdict"):
    """The run fails though no step has: its output cannot be made."""

    error: str


class Twinned(Record, frozen=True, tag="twinned", tag_field="verdict"):
    """The step is the same effect as one that holds or has discharged an obligation."""

    step: str
    twin: str


class Rechecking(Record, frozen=True, tag="rechecking", tag_field="verdict"):
    """Adds a step for each read of the step's evidence."""

    step: str


class Abandoned(Record, frozen=True, tag="abandoned", tag_field="verdict"):
    """An open run has stood idle for too long."""


class Consulted(Record, frozen=True, tag="consulted", tag_field="verdict"):
    """Adds a model call as a step."""

    step: str
    role: Role
    about: tuple[str, ...] = ()


class Advised(Record, frozen=True, tag="advised", tag_field="verdict"):
    """Applies the result of a model call."""

    step: str


class Spent(Record, frozen=True, tag="spent", tag_field="verdict"):
    what: str  # the part of the budget


Steered = Consulted | Advised | Spent
OnStep = Lost | Withdrawn | Doubted | Failed | Skipped | Began | Succeeded | Heard | Undoing | Twinned | Rechecking
Verdict = OnStep | Expired | Aborted | Abandoned | Steered


class Parent(Record, frozen=True):
    run: str
    step: str
    depth: int


class Start(Record, frozen=True, tag="start", tag_field="kind"):
    program: Program
    inputs: dict[str, Any]
    grant: Grant
    tools: dict[str, Declaration]
    plans: dict[str, Program] = {}  # of all descendants
    principals: tuple[str, ...] | None = None  # the policy's, if there is one
    parent: Parent | None = None
    contract: Contract | None = None
    tolerance: int | None = None  # the budget of rejections, for an open run's calls that never reach a worker


class Resolution(Record, frozen=True, tag="resolution", tag_field="input"):
    """A person's word on an effect that may have happened."""

    step: str
    judges: tuple[str, ...]
    done: bool
    result: Raw = NULL


class Signal(Record, frozen=True, tag="signal", tag_field="input"):
    name: str
    data: Raw = NULL


class Approval(Record, frozen=True, tag="approval", tag_field="input"):
    step: str
    digest: str  # of what the person was shown
    granted: bool
    note: str | None = None


class Cancel(Record, frozen=True, tag="cancel", tag_field="input"):
    undo: bool = True


class Resume(Record, frozen=True, tag="resume", tag_field="input"):
    pass


class Propose(Record, frozen=True, tag="call", tag_field="input"):
    """A call in an open run. Its arguments are data, and are never evaluated."""

    step: str
    tool: str
    args: Raw
    key: str | None = None


class Close(Record, frozen=True, tag="close", tag_field="input"):
    output: Raw = NULL


Word = Resolution | Signal | Approval | Cancel | Resume | Propose | Close


class Input(Record, frozen=True, tag="input", tag_field="kind"):
    seen: int  # how many entries its author had read
    frontier: str  # after those
    by: str | None  # None: the parent run
    says: Word


class Decision(Record, frozen=True, tag="decision", tag_field="kind"):
    seen: int
    frontier: str
    status: RunStatus = "running"
    timed: bool = False  # of a waiting run: a timer will move it on, with nobody's help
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
    grounds: Grounds | None = None


class Receipt(Record, frozen=True, tag="receipt", tag_field="kind"):
    step: str
    release: str  # the digest of the releasing decision, which binds the run, its plan and the frontier
    outcome: Outcome
    nonce: str | None = None
    result: Raw = NULL
    error: str | None = None
    traceback: str | None = None
    after_ms: int | None = None  # the pause that a Retry asked for
    ask: Ask | None = None
    took_ms: int | None = None  # in a model's run, whose budget must not count an outage that delays the receipt
    tolerance: int | None = None  # with a rejection: how many the worker's policy lets a run survive


Entry = Start | Input | Decision | Claim | Receipt

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Entry).decode
