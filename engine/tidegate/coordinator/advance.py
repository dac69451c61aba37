"""The one function that moves a run. It is idempotent, and safe to call from anywhere."""

import time
from collections import Counter
from collections.abc import Collection

from tidegate.coordinator.hints import Courier, Hint, Wave
from tidegate.kernel.decide import Census, decide, wake_ms
from tidegate.kernel.entries import Call, Decision
from tidegate.kernel.seals import RunRef
from tidegate.keys import Signer
from tidegate.ledger.cache import Replica, Replicas
from tidegate.ledger.fleet import Fleet, Roll
from tidegate.ledger.store import WATCH_MS, Ledger, Page

_FEWEST_HEADERS = 16
_ROLL_AGE_S = 1.0


class Coordinator:
    def __init__(self, ledger: Ledger, signer: Signer, replicas: Replicas, fleet: Fleet, courier: Courier) -> None:
        self._ledger = ledger
        self._signer = signer
        self._replicas = replicas
        self._fleet = fleet
        self._courier = courier
        self._roll: tuple[Roll, float] | None = None

    def advance(
        self, run: RunRef, *, census: Census | None = None, keep: Collection[str] = (), page: Page | None = None
    ) -> tuple[Wave, str] | None:
        """Verifies new entries, decides, and sends what is ready as a wave.

        A worker with a free slot names its queues in `keep`, and may get one step to run itself in place of a
        message. `page` is the ledger from its first entry, where the caller has just read it.
        """
        if "coordinate" not in self._signer.key.roles:
            self._courier.send_body(run)
            return None
        kept = None
        hints: list[Hint] = []
        with self._replicas.hold(run) as replica:
            replica.catch_up(None if replica.mark.seen else page)
            while decision := decide(replica.state, replica.now_ms, census):
                mine = None if kept else next((call for call in decision.calls if call.queue in keep), None)
                page = self._ledger.commit(run, replica.mark, decision, self._signer.seal(run, decision), mine)
                faults = len(replica.state.faults)
                replica.catch_up(page)
                if page.position < 0:
                    continue
                if any(fault.position == page.position for fault in replica.state.faults[faults:]):
                    replica.state.stalled = f"this process's own key is no longer trusted: {replica.state.faults[-1]}"
                    break
                hints += self._hints(replica, decision, page.position, mine)
                if mine and (offer := replica.state.offers.get(mine.step)):
                    hint = Hint(run, decision.wave, mine.queue, page.position, replica.now_ms)
                    kept = Wave.of(hint, decision, offer.name), mine.step
            mark, now_ms, next_ms = replica.mark, replica.now_ms, wake_ms(replica.state)
        if hints:
            self._courier.send(hints)
        if next_ms is not None and next_ms < now_ms + WATCH_MS:
            self._ledger.reschedule(run, mark, next_ms, sooner=True)
        return kept

    def headers_for(self, app: str, queue: str, steps: int) -> int:
        """A header task goes on to its wave's other steps, so a wave needs no more of them than there are slots."""
        if steps <= _FEWEST_HEADERS:
            return steps
        if self._roll is None or time.monotonic() - self._roll[1] > _ROLL_AGE_S:
            self._roll = self._fleet.roll(), time.monotonic()
        return min(steps, max(_FEWEST_HEADERS, self._roll[0].slots(app, queue)))

    def _hints(self, replica: Replica, decision: Decision, position: int, kept: Call | None) -> list[Hint]:
        run = replica.run
        return [
            Hint(run, decision.wave, queue, position, replica.now_ms)
            for queue, steps in Counter(call.queue for call in decision.calls if call is not kept).items()
            for _ in range(self.headers_for(run.app, queue, steps))
        ]
