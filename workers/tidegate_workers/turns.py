"""A chord's header task: takes its wave's steps, and those of the waves that follow, for as long as its turn lasts."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from tidegate.coordinator.advance import Room
from tidegate.coordinator.hints import Hint, Kept, Wave
from tidegate.kernel.entries import Decision
from tidegate.kernel.seals import BadEntry, unseal
from tidegate.kernel.steps import Release
from tidegate.ledger.store import Sequel, Settled
from tidegate_workers.attempts import STRAGGLER_S, Job
from tidegate_workers.fibers import Cell
from tidegate_workers.leading import Lead, may_lead

if TYPE_CHECKING:
    from tidegate_workers.headers import Headers

# After this long a header task goes to the back of the queue, so that a long run cannot starve a short one.
TURN_S = 0.1
# Steps that end this close together have their dependents released as one wave.
GATHER_S = 0.005
_NEAR = 64  # entries that are worth reading before a wave, and not after it


class Turn:
    """One header task, from its message to its return."""

    def __init__(self, headers: "Headers", hint: Hint) -> None:
        self._headers = headers
        self._hint = hint
        self._ends = time.monotonic() + TURN_S
        self._tool = ""  # the last that it ran
        self._left_steps = False
        self._unblocked = False  # a step has ended whose dependents need not wait for the wave
        self._news: Sequel | bool = True  # as `advance` is to read them
        self._lead: Lead | None = None
        self.closes_by = 0.0  # a thin wave, unless it is long or a step waits

    def play(self) -> bool:
        headers, run = self._headers, self._hint.run
        if headers.slots.draining:
            headers.node.courier.send([self._hint])
            return False
        following = self._take_first()
        while following:
            if not self._run_wave(*following):
                break
            if any(time.monotonic() < other.closes_by for other in headers.turns.get(run, ())):
                # That wave is about to close too, and one body serves both. Or waves that once split would stay small.
                headers.nudge(run, STRAGGLER_S)
                return False
            if not self.goes_on(self._tool):
                return True
            # The body, in place; and this task stays for the next wave, which spares a message.
            self._left_steps = self._unblocked = False
            following = self._advance()
        if self._left_steps:
            headers.node.courier.send([self._hint._replace(step=None)])
        return False

    def goes_on(self, tool: str) -> bool:
        headers = self._headers
        self._tool = tool
        if headers.slots.draining:
            return False
        # With room for another message, a task that runs quick steps is in nobody's way.
        return time.monotonic() < self._ends or (
            headers.serving < headers.slots.total and headers.attempts.caller.is_quick(tool)
        )

    def straggles(self) -> None:
        if self._hint.thin:
            self._hint = hint = self._hint._replace(thin=False)
            headers = self._headers
            headers.fibers.spawn(partial(headers.guarded, hint.run, partial(headers.node.coordinator.widen, hint)))
        self._nudge()

    def leave_behind(self, record: Callable[[], Settled]) -> None:
        headers, run = self._headers, self._hint.run

        def behind() -> None:
            if record().eventful:
                headers.advance(run)

        headers.fibers.begin(partial(headers.guarded, run, behind))

    def _run_wave(self, wave: Wave, steps: list[str]) -> bool:
        """Returns whether it closed the wave."""
        headers, run = self._headers, wave.hint.run
        self._hint = wave.hint
        self.closes_by = time.monotonic() + STRAGGLER_S if wave.hint.thin else 0
        lanes = (partial(headers.guarded, run, partial(self._lane, wave, step, self._lead)) for step in steps)
        headers.turns.setdefault(run, set()).add(self)
        try:
            return any(headers.fibers.gather(lanes))
        finally:
            headers.turns[run].remove(self)
            if not headers.turns[run]:
                del headers.turns[run]

    def _nudge(self) -> None:
        if self._unblocked:
            self._unblocked = False
            # A wave of quick steps is about to close, unless one straggles.
            self._headers.nudge(self._hint.run, STRAGGLER_S if self._hint.thin else GATHER_S)

    def _advance(self) -> Kept | None:
        """Returns the steps that are kept. Where it leads, their release is then still on its way to Redis."""
        headers, run = self._headers, self._hint.run
        lead = Lead(headers.node.replicas, headers.fibers, run)
        answer: Cell[tuple[Kept | None, Lead | None]] = Cell(headers.fibers)

        def begin(kept: Kept) -> bool:
            if leads := self._may_lead(kept[0]):
                lead.left = len(kept[1])
                answer.give((kept, lead))
            return leads

        def advance() -> bool:
            kept, room = None, Room(headers.queues, max(1, headers.slots.free), begin)
            try:
                kept = headers.node.coordinator.advance(run, room=room, read=self._news)
            finally:
                answer.give((kept, None))
            return kept is not None

        headers.fibers.begin(partial(headers.guarded, run, partial(lead.open, advance)))
        kept, self._lead = answer.take() or (None, None)
        return kept

    def _may_lead(self, wave: Wave) -> bool:
        return all(may_lead(self._headers.app, call) for call in wave.calls.values())

    def _lead_first(self, wave: Wave) -> None:
        """Reads the run along with the claims. This worker would have to, as it is the one to close the wave."""
        headers, run = self._headers, wave.hint.run
        replicas = headers.node.replicas

        def read() -> bool:
            with replicas.hold(run) as replica:
                replica.catch_up()
            return True

        near = wave.hint.position - replicas.mark(run).seen <= _NEAR
        if near and self._may_lead(wave) and "coordinate" in headers.node.signer.key.roles:
            self._lead = lead = Lead(replicas, headers.fibers, run)
            lead.left = len(wave.calls)
            headers.fibers.begin(partial(headers.guarded, run, partial(lead.open, read)))

    def _take_first(self) -> tuple[Wave, list[str]] | None:
        hint, node = self._hint, self._headers.node
        count = max(1, self._headers.slots.free) if hint.thin else 1
        known = self._headers.wide.recall(hint)
        steps, line = node.ledger.take(
            hint.run,
            hint.wave,
            hint.queue,
            count,
            hint.position,
            hint.sent_ms,
            hint.step,
            known.name if known else None,
        )
        if not steps:
            return None
        if known and line is None:
            return known._replace(hint=hint), steps
        opened = unseal(hint.run, line or b"", node.signer.keyring)
        decision = opened.entry
        if not isinstance(decision, Decision) or decision.wave != hint.wave or decision.grant is None:
            raise BadEntry("it points at no release")
        wave = self._headers.wide.keep(Wave.of(hint, decision, opened.name))
        if len(steps) == len(decision.calls):
            self._lead_first(wave)
        return wave, steps

    def _lane(self, wave: Wave, step: str | None, lead: Lead | None) -> bool:
        """Runs steps one after another, and returns whether the last of them closed the wave."""
        headers, run = self._headers, wave.hint.run
        while step:
            release = wave.release(step)
            settled = release and self._make(wave, release, lead)
            if lead and release and not settled:
                # Its claim may have overtaken its release, as when Redis has to be sent a script again.
                settled = self._make(wave, release, lead) if lead.is_recorded() else None
                if not settled:
                    return False
            settled = settled or self._pass(wave)
            if settled.closed:
                self._news = settled.sequel or not (lead and lead.holds)
                headers.forgo_nudge(run)
                return True
            if settled.eventful:
                headers.advance(run)
            elif release and release.call.unblocks:
                self._unblocked = True
            step = settled.following
            # While quick steps are left, more work would find no free slot, and would only go out in smaller waves.
            if not (step and self._hint.thin):
                self._nudge()
            self._left_steps |= bool(settled.untaken and not lead)
        return False

    def _make(self, wave: Wave, release: Release, lead: Lead | None) -> Settled | None:
        called = release.call.step == wave.hint.step
        settled = self._headers.attempts.make(job := Job(wave.hint.run, release, wave.grant, self, called, lead))
        if job.dropped and (lead is None or lead.is_recorded()):
            # It is on no list any more, and would wait for the continuation service.
            self._headers.node.courier.send([wave.hint._replace(step=release.call.step)])
            return Settled(untaken=1)
        return settled

    def _pass(self, wave: Wave) -> Settled:
        if not self.goes_on(""):
            return Settled(untaken=1)
        steps, _ = self._headers.node.ledger.take(wave.hint.run, wave.hint.wave, wave.hint.queue, 1)
        return Settled(following=steps[0] if steps else None)
