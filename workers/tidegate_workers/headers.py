"""A chord's header task: takes its wave's steps one at a time, for as long as its turn lasts."""

import logging
import threading
import time

from tidegate.app import App
from tidegate.coordinator.hints import Hint, Wave
from tidegate.errors import Unavailable
from tidegate.kernel.entries import Decision
from tidegate.kernel.seals import BadEntry, RunRef, unseal
from tidegate.ledger.store import Settled
from tidegate.logs import log_crash
from tidegate.node import Node
from tidegate_workers.attempts import Attempts
from tidegate_workers.slots import Slots

# After this long a header task goes to the back of the queue, so that a long run cannot starve a short one.
TURN_S = 0.1
# Steps that end this close together have their dependents released as one wave.
GATHER_S = 0.005

log = logging.getLogger(__name__)


class Headers:
    def __init__(self, app: App, node: Node, worker: str, queues: tuple[str, ...]) -> None:
        self._app = app
        self._node = node
        self._queues = queues
        self._nudged: set[RunRef] = set()
        self._wake = threading.Event()
        self.slots = Slots()
        self.attempts = Attempts(app, node, worker, self.slots, self.nudge)
        threading.Thread(target=self._advance_nudged, name="tidegate-nudges", daemon=True).start()

    def serve(self, hint: Hint) -> bool:
        """Returns True if the chord's body is owed."""
        if hint.run.app != self._app.name or hint.queue not in self._queues:
            return False
        with self.slots.busy():
            try:
                return self._serve(hint)
            except Unavailable as error:
                log.warning("%s", error)
            except BadEntry as error:
                note = f"a worker passed wave {hint.wave} by, as {error}"
                log.warning("run %s: %s", hint.run.id, note)
            except Exception as error:
                log_crash(log, f"run {hint.run.id}: a header task crashed", error)
        return False

    def advance(self, run: RunRef) -> None:
        """The chord's body."""
        self._nudged.discard(run)
        with self.slots.busy():
            try:
                self._node.coordinator.advance(run)
            except Unavailable as error:
                log.warning("%s", error)
            except Exception as error:
                log_crash(log, f"run {run.id} could not be advanced", error)

    def nudge(self, run: RunRef) -> None:
        """Advances a run in a moment, without waiting for its wave's stragglers."""
        self._nudged.add(run)
        self._wake.set()

    def _advance_nudged(self) -> None:
        while self._wake.wait():
            time.sleep(GATHER_S)
            self._wake.clear()
            for run in list(self._nudged):
                if run in self._nudged:
                    self.advance(run)

    def _serve(self, hint: Hint) -> bool:
        turn_ends = time.monotonic() + TURN_S

        def go_on() -> bool:
            return time.monotonic() < turn_ends and not self.slots.draining

        if self.slots.draining:
            self._node.courier.send([hint])
            return False
        run = hint.run
        taken = self._node.ledger.take(run, hint.wave, hint.queue, hint.position, hint.sent_ms)
        if taken is None:
            return False
        step: str | None = taken[0]
        wave = self._open(hint, taken[1])
        while step:
            release = wave.release(step)
            settled = (release and self.attempts.make(run, release, wave.grant, go_on)) or self._pass(wave, go_on())
            step = settled.following
            if not settled.decide:
                if release and release.call.unblocks:
                    self.nudge(run)
            elif step or settled.untaken:
                self.advance(run)
            elif go_on():
                # The body, in place; and this slot stays for one step of the next wave, which spares a message.
                self._nudged.discard(run)
                wave, step = self._node.coordinator.advance(run, keep=self._queues) or (wave, None)
            else:
                return True
            if settled.untaken and not step:
                self._node.courier.send([wave.hint])
        return False

    def _pass(self, wave: Wave, go_on: bool) -> Settled:
        hint = wave.hint
        if not go_on:
            return Settled(untaken=1)
        taken = self._node.ledger.take(hint.run, hint.wave, hint.queue)
        return Settled(following=taken[0] if taken else None)

    def _open(self, hint: Hint, line: bytes) -> Wave:
        opened = unseal(hint.run, line, self._node.signer.keyring)
        decision = opened.entry
        if not isinstance(decision, Decision) or decision.wave != hint.wave or decision.grant is None:
            raise BadEntry("its hint points at no release")
        return Wave.of(hint, decision, opened.name)
