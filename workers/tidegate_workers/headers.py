"""A chord's header task: takes its wave's steps, for as long as its turn lasts."""

import logging
import time
from collections.abc import Callable
from functools import partial

from tidegate.app import App
from tidegate.coordinator.advance import Room
from tidegate.coordinator.hints import Hint, Kept, Wave
from tidegate.errors import Unavailable
from tidegate.kernel.entries import Decision
from tidegate.kernel.seals import BadEntry, RunRef, unseal
from tidegate.kernel.steps import Release
from tidegate.ledger.store import Sequel, Settled
from tidegate.logs import log_crash
from tidegate.node import Node
from tidegate_workers.attempts import STRAGGLER_S, Attempts, Job
from tidegate_workers.fibers import Cell, Fibers
from tidegate_workers.leading import Lead, may_lead
from tidegate_workers.slots import Slots

# After this long a header task goes to the back of the queue, so that a long run cannot starve a short one.
TURN_S = 0.1
# Steps that end this close together have their dependents released as one wave.
GATHER_S = 0.005
_NEAR = 64  # entries that are worth reading before a wave, and not after it
_WIDE = 16
_KEPT_S = 1.0

log = logging.getLogger(__name__)


class WideWaves:
    """A wide wave is met by many header tasks, and reading its release for each would cost its width squared."""

    def __init__(self, fibers: Fibers) -> None:
        self._fibers = fibers
        self._waves: dict[tuple[RunRef, int, str], Wave] = {}

    def recall(self, hint: Hint) -> Wave | None:
        return self._waves.get((hint.run, hint.wave, hint.queue))

    def keep(self, wave: Wave) -> Wave:
        if len(wave.calls) >= _WIDE:
            key = wave.hint.run, wave.hint.wave, wave.hint.queue
            self._waves[key] = wave
            # Briefly, so that its memory is freed and a revoked key is noticed.
            self._fibers.at(time.monotonic() + _KEPT_S, lambda: self._waves.pop(key, None))
        return wave


class Headers:
    """All of it runs in fibers."""

    def __init__(self, app: App, node: Node, fibers: Fibers, worker: str, queues: tuple[str, ...], slots: int) -> None:
        self.app = app
        self._nudged: set[RunRef] = set()
        self.node = node
        self.fibers = fibers
        self.queues = queues
        self.slots = Slots(fibers, slots)
        self.attempts = Attempts(app, node, worker, fibers, self.slots)
        self.serving = 0
        self.wide = WideWaves(fibers)

    def serve(self, hint: Hint) -> bool:
        """Returns True if it closed a wave whose body is still owed."""
        if hint.run.app != self.app.name or hint.queue not in self.queues:
            return False
        self.serving += 1
        try:
            return self.guarded(hint.run, Turn(self, hint).play)
        finally:
            self.serving -= 1

    def advance(self, run: RunRef) -> None:
        """The chord's body."""
        self.forgo_nudge(run)
        self.guarded(run, partial(self.node.coordinator.advance, run))

    def forgo_nudge(self, run: RunRef) -> None:
        """For a caller that is to advance the run on all its entries so far."""
        self._nudged.discard(run)

    def nudge(self, run: RunRef, after_s: float) -> None:
        """Advances a run in a moment, without waiting for its wave's stragglers."""

        def later() -> None:
            self.fibers.sleep(after_s)
            if run in self._nudged:
                self.advance(run)

        if run not in self._nudged:
            self._nudged.add(run)
            self.fibers.spawn(partial(self.guarded, run, later))

    def guarded(self, run: RunRef, work: Callable[[], object]) -> bool:
        """Whatever goes wrong here, the run is still due, and the continuation service takes it up."""
        self.slots.busy += 1
        try:
            return work() is True
        except Unavailable as error:
            log.warning("%s", error)
        except BadEntry as error:
            log.warning("run %s: a hint was passed by, as %s", run.id, error, extra={"run": run.id})
        except Exception as error:
            log_crash(log, f"run {run.id} could not be served", error, run=run.id)
        finally:
            self.slots.busy -= 1
        return False


class Turn:
    """One header task, from its message to its return."""

    def __init__(self, headers: Headers, hint: Hint) -> None:
        self._headers = headers
        self._hint = hint
        self._ends = time.monotonic() + TURN_S
        self._tool = ""  # the last that it ran
        self._left_steps = False
        self._unblocked = False  # a step has ended whose dependents need not wait for the wave
        self._news: Sequel | bool = True  # as `advance` is to read them
        self._lead: Lead | None = None

    def play(self) -> bool:
        headers, run = self._headers, self._hint.run
        if headers.slots.draining:
            headers.node.courier.send([self._hint])
            return False
        following = self._take_first()
        while following:
            wave, steps = following
            self._hint = wave.hint
            lanes = (partial(headers.guarded, run, partial(self._lane, wave, step, self._lead)) for step in steps)
            if not any(headers.fibers.gather(lanes)):
                break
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
            self._left_steps |= bool(settled.untaken)
        return False

    def _make(self, wave: Wave, release: Release, lead: Lead | None) -> Settled | None:
        called = release.call.step == wave.hint.step
        return self._headers.attempts.make(Job(wave.hint.run, release, wave.grant, self, called, lead))

    def _pass(self, wave: Wave) -> Settled:
        if not self.goes_on(""):
            return Settled(untaken=1)
        steps, _ = self._headers.node.ledger.take(wave.hint.run, wave.hint.wave, wave.hint.queue, 1)
        return Settled(following=steps[0] if steps else None)
