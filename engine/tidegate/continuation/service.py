"""The continuation service. It keeps no state that matters, so any number may run, and any may die."""

import logging
import threading
import time
from contextlib import suppress

from tidegate.continuation.liveness import RETURN_MS, Liveness
from tidegate.continuation.resending import Resender
from tidegate.coordinator.hints import hints_in
from tidegate.errors import Unavailable
from tidegate.kernel.decide import Census, wake_ms
from tidegate.kernel.seals import RunRef
from tidegate.ledger.connection import Damaged
from tidegate.ledger.fleet import LEASE_MS, Member, Presence, Roll, new_member_id
from tidegate.ledger.limits import Limits
from tidegate.ledger.schedule import Schedule
from tidegate.ledger.store import WATCH_MS
from tidegate.logs import log_crash
from tidegate.node import Node

TICK_S = 0.04
IDLE_S = 0.25
_LONGEST_LOOK_AWAY_MS = 15_000
_SET_ASIDE_MS = 60_000

log = logging.getLogger(__name__)


class Continuation:
    def __init__(self, node: Node) -> None:
        node.require_role("coordinate")
        self._node = node
        self._schedule = Schedule(node.ledger)
        # After a failover, a worker may have to wait out a timeout before it looks for the new master.
        self._liveness = Liveness(LEASE_MS if node.ledger.wire.sentinels else RETURN_MS)
        self._resender = Resender(self._schedule, node.courier)
        self._limits = Limits(node.ledger)
        self._aside: set[RunRef] = set()
        self.ready = threading.Event()

    def serve(self, stop: threading.Event) -> None:
        member = Member(new_member_id(), "continuation")
        presence = Presence(self._node.ledger.redis, self._node.ledger.url)
        away = False
        while not stop.is_set():
            try:
                connections = presence.connections
                presence.keep(member, time.monotonic())
                if presence.connections != connections:
                    self._liveness.interrupt()
                self.ready.set()
                roll = self._node.fleet.roll()
                suspicious = not all(lease.connected and lease.renewed_ms for lease in roll.leases)
                soon = suspicious or self._schedule.any_due(roll.now_ms + round((IDLE_S + TICK_S) * 1000))
                if not self.tick(roll, due=soon):
                    stop.wait(TICK_S) if soon else presence.await_wake(IDLE_S)
                away = False
            except Unavailable as error:
                if not away:
                    log.warning("%s", error)
                self._liveness.interrupt()
                away = True
                stop.wait(TICK_S)
        presence.close()
        with suppress(Unavailable):
            self._node.fleet.remove(member)

    def tick(self, roll: Roll, *, due: bool = True) -> bool:
        """Does one round of recovery, and returns whether any run was due. `due` is false if none can be."""
        dead = self._liveness.dead(roll)
        census = Census(roll.now_ms + 1, {lease.member.id for lease in roll.leases} - {member.id for member in dead})
        for member in dead:
            for run in self._schedule.held_by(member.id):
                log.info("worker %s is lost; continuing run %s", member.id, run.id)
                self.look(run, roll, census)
            self._call(self._limits.release_all(member.id))
            self._schedule.forget_worker(member.id)
            self._node.fleet.remove(member)
        if not due:
            return False
        self._call(self._limits.call_due(roll.now_ms))
        runs = self._schedule.take_due(roll.now_ms)
        for run in runs:
            self.look(run, roll, census)
        return bool(runs)

    def _call(self, turns: list[bytes]) -> None:
        if turns:
            self._node.courier.send(hints_in(turns))

    def look(self, run: RunRef, roll: Roll, census: Census) -> None:
        try:
            self._continue(run, roll, census)
        except Exception as error:
            if isinstance(error, Unavailable) and not isinstance(error, Damaged):
                raise
            self._set_aside(run, roll, error)

    def _continue(self, run: RunRef, roll: Roll, census: Census) -> None:
        node = self._node
        # Held throughout, so that the next look is planned from the very state that was decided on.
        with node.replicas.hold(run) as replica:
            node.coordinator.advance(run, census=census)
            state, mark = replica.state, replica.mark
            offers = list(state.offers.values())
            times = [wake_ms(state)]
            if state.end and state.start.parent:
                return  # it leaves the due set when its parent has heard
            if state.errands:
                times.append(roll.now_ms + WATCH_MS)
            if not state.end and (offers or state.held or state.stalled):
                # The longer that nothing has happened, the less a look finds.
                quiet_ms = roll.now_ms - state.latest_ms
                times.append(roll.now_ms + min(max(WATCH_MS, quiet_ms // 4), _LONGEST_LOOK_AWAY_MS))
        try:
            self._resender.review(run, offers, roll)
        except Unavailable as error:
            # The broker is away, not the ledger: losses and timers are still to be recorded.
            log.warning("%s", error)
        node.ledger.reschedule(run, mark, min((at_ms for at_ms in times if at_ms is not None), default=None))
        if state.stalled:
            # Its submitter's home may trust a key that this one does not, and would see nothing wrong.
            self._aside.add(run)
            node.catalog.note(run, None, f"the continuation service cannot go on with it: {state.stalled}")
        elif run in self._aside:
            self._aside.remove(run)
            node.catalog.note(run, None, None)

    def _set_aside(self, run: RunRef, roll: Roll, error: Exception) -> None:
        """One run that breaks the engine must not keep the others from being recovered."""
        log_crash(log, f"run {run.id} is set aside", error)
        self._aside.add(run)
        with suppress(Damaged):
            self._node.catalog.note(run, None, f"set aside: advancing it raised {type(error).__name__}; see the logs")
        self._schedule.put_off(run, roll.now_ms + _SET_ASIDE_MS)
