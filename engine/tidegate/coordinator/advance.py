"""The one function that moves a run. It is idempotent, and safe to call from anywhere."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from tidegate.coordinator.hints import Courier, Hint, Wave
from tidegate.coordinator.sizing import Sizing
from tidegate.kernel.decide import Census, decide, wake_ms
from tidegate.kernel.entries import Call, Decision
from tidegate.kernel.seals import RunRef
from tidegate.keys import Signer
from tidegate.ledger.cache import Replica, Replicas
from tidegate.ledger.fleet import Fleet
from tidegate.ledger.store import WATCH_MS, Ledger, Page

Kept = tuple[Wave, list[str]]


class Room(NamedTuple):
    """What a worker offers to run itself, in place of messages."""

    queues: Collection[str]
    slots: int


class Coordinator:
    def __init__(self, ledger: Ledger, signer: Signer, replicas: Replicas, fleet: Fleet, courier: Courier) -> None:
        self._ledger = ledger
        self._signer = signer
        self._replicas = replicas
        self._sizing = Sizing(fleet)
        self._courier = courier

    def advance(
        self, run: RunRef, *, census: Census | None = None, room: Room | None = None, page: Page | None = None
    ) -> Kept | None:
        """Verifies new entries, decides, and sends what is ready as a wave. Returns the steps kept for `room`.

        `page` is the ledger from its first entry, where the caller has just read it.
        """
        if "coordinate" not in self._signer.key.roles:
            self._courier.send_body(run)
            return None
        kept = None
        with self._replicas.hold(run) as replica:
            replica.catch_up(None if replica.mark.seen else page)
            while decision := decide(replica.state, replica.now_ms, census):
                kept = self._commit(replica, decision, None if kept else room) or kept
            mark, now_ms, next_ms = replica.mark, replica.now_ms, wake_ms(replica.state)
        if next_ms is not None and next_ms < now_ms + WATCH_MS:
            self._ledger.reschedule(run, mark, next_ms, sooner=True)
        return kept

    def widen(self, hint: Hint) -> None:
        """Sends the header tasks that a thin wave was spared, since one of its steps has turned out slow."""
        untaken = self._ledger.untaken(hint.run, hint.wave, hint.queue)
        self._courier.send([hint] * self._sizing.full(hint.run.app, hint.queue, untaken))

    def _commit(self, replica: Replica, decision: Decision, room: Room | None) -> Kept | None:
        run = replica.run
        queues: defaultdict[str, list[Call]] = defaultdict(list)
        for call in decision.calls:
            queues[call.queue].append(call)
        thin = {queue: self._sizing.is_quick(run.app, queue, calls) for queue, calls in queues.items()}
        own = next((queue for queue in queues if queue in room.queues), None) if room else None
        mine = queues[own][: room.slots if thin[own] else 1] if room and own else []

        page = self._ledger.commit(run, replica.mark, decision, self._signer.seal(run, decision), mine)
        faults = len(replica.state.faults)
        replica.catch_up(page)
        if page.position < 0:
            return None
        if any(fault.position == page.position for fault in replica.state.faults[faults:]):
            replica.state.stalled = f"this process's own key is no longer trusted: {replica.state.faults[-1]}"
            return None

        kept, hints = None, []
        for queue, calls in queues.items():
            hint = Hint(run, decision.wave, queue, page.position, page.now_ms, thin[queue])
            size = self._sizing.thin if thin[queue] else self._sizing.full
            hints += [hint] * (size(run.app, queue, len(calls)) - (queue == own))
            if queue == own and (offer := replica.state.offers.get(mine[0].step)):
                kept = Wave.of(hint, decision, offer.name), [call.step for call in mine]
        if hints:
            self._courier.send(hints)
        return kept
