"""What the verified entries say of a whole run."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec

from tidegate.kernel.agenda import Agenda
from tidegate.kernel.desk import Desk
from tidegate.kernel.digests import digest
from tidegate.kernel.entries import NULL, Cancelled, Decision, Grounds, Input, Place, RunStatus, Start
from tidegate.kernel.helm import Helm
from tidegate.kernel.obligations import Obligations
from tidegate.kernel.program import Declaration, Program
from tidegate.kernel.seals import BadEntry, RunRef
from tidegate.kernel.steps import Attempt, Release, Step
from tidegate.kernel.trail import Event, Matter, reads_of


@dataclass(frozen=True)
class Fault:
    position: int
    reason: str

    def __str__(self) -> str:
        return f"entry {self.position} is bad: {self.reason}"


def request_of(start: Start) -> dict[str, str]:
    """Returns digests of the parts that must be equal for a second start of an id to be the same run."""
    parts: dict[str, object] = {
        "plan": (start.program, start.parent),  # it names its children by their content
        "inputs": start.inputs,
        "principal": start.grant.principal,
        "intent": start.grant.intent,
        "labels": start.grant.labels,  # rules read them, so they are authority
    }
    if start.contract:
        parts["contract"] = start.contract
    return {name: digest(msgspec.json.encode(part, order="sorted")) for name, part in parts.items()}


def item_name(step: Step, index: int) -> str:
    return f"{step.id}[{index}]"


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

        self.tools: dict[str, Declaration] = {}
        self.plans: dict[str, Program] = {}
        self.steps: dict[str, Step] = {}
        self.size = 0  # steps and items, those whose turn has not come included
        self.unfinished = 0
        self.rounds = 0  # of a planner
        self.answer = NULL
        self.helm: Helm | None = None
        self.desk: Desk | None = None
        self.obligations: Obligations | None = None  # with a contract
        self.parents: list[Step] = []  # the steps that have begun a child run
        self.rejections = 0  # calls that the gate did not let pass
        self.done_keys: dict[str, Step] = {}  # of an agent's effects
        self.agenda = Agenda()
        self.trail: list[Event] = []

        self.waves = 0
        self.stretch: dict[int, int] = {}  # when each wave was released, since the run last waited or ended
        self.offers: dict[str, Release] = {}
        self.offered: Counter[str] = Counter()  # by queue
        self.attempts: dict[str, Attempt] = {}  # by nonce
        self.held: dict[str, Attempt] = {}  # running attempts, and lost effects that may yet report
        self.signals: defaultdict[str, deque[msgspec.Raw]] = defaultdict(deque)  # that no step has taken
        self.listeners: defaultdict[str, dict[str, Step]] = defaultdict(dict)
        # Steps whose child has yet to confirm its start, its resume or this cancel.
        self.errands: dict[str, Cancelled | None] = {}

        self.deadline_ms: int | None = None
        self.expired = False
        self.failure: str | None = None
        self.cancel: Input | None = None
        self.undoing = True  # unless a cancel says otherwise
        self.has_undo = False
        self.resumes = 0
        self.ends = 0  # how often it has ended
        self.status: RunStatus = "running"
        self.timed = False
        self.end: Decision | None = None
        self.ended_ms: int | None = None

    @cached_property
    def _key_prefix(self) -> str:
        return "\0".join([*self.run, *request_of(self.start).values()])

    def idempotency_key(self, step: Step, place: Place | None = None) -> str:
        # Not random: a run that is started again on a restored ledger shows providers the same keys.
        if place := place or step.place:
            return digest(f"{self._key_prefix}\0\0{place.obligation}\0{place.number}".encode())
        step = step.key_of or step
        return digest(f"{self._key_prefix}\0{step.identity or step.id}\0{step.generation}".encode())

    @property
    def by_agent(self) -> bool:
        """Whether a model or a calling program proposes the steps."""
        return self.helm is not None or self.desk is not None

    @property
    def stopping(self) -> bool:
        return self.failure is not None or self.cancel is not None

    @property
    def residual(self) -> list[str]:
        if self.obligations:
            return [] if self.status == "succeeded" else [owed.id for owed in self.obligations.residual]
        return [
            name
            for step in self.steps.values()
            if step.owed and not (step.is_item or step.checks)
            for name in _owed(step)
        ]

    def step(self, name: str) -> Step:
        if step := self.steps.get(name):
            return step
        raise BadEntry("it names a step that the run does not have")

    def halts(self, step: Step) -> bool:
        """Whether the step may begin nothing more, its own deadline aside."""
        step = step.checks or step
        if step.undoes:
            return not self.undoing
        if self.cancel or (step.group and step.group.fan and step.group.fan.broken):
            return True
        return self.failure is not None and step.spec.join != "always"

    def audit(self, step: Step, matter: Matter, grounds: Grounds | None = None) -> None:
        self.trail.append(Event(self.latest_ms, step.id, matter, reads_of(self.steps, grounds)))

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

    def touch_all(self) -> None:
        for name in self.steps:
            self.agenda.touch(name)


def _owed(step: Step) -> Iterator[str]:
    fan = step.fan
    items = [] if fan is None else [item.id for item in fan.items if item.owed]
    if fan is not None:
        items += [item_name(step, index) for index in range(len(fan.items), len(fan.values))]
    yield from items or [step.id]
