"""The one function that moves a run. It is idempotent, and safe to call from anywhere."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from tidegate.coordinator.children import Family, Moved
from tidegate.coordinator.hints import Courier, Hint, Kept, Wave
from tidegate.coordinator.observer import Observer
from tidegate.coordinator.sizing import Sizing
from tidegate.errors import Unavailable
from tidegate.kernel.decide import Census, decide, wake_ms
from tidegate.kernel.entries import Call, Decision, Heard, Start
from tidegate.kernel.seals import RunRef, name_of
from tidegate.keys import Signer
from tidegate.ledger.cache import Replica, Replicas
from tidegate.ledger.fleet import Fleet
from tidegate.ledger.store import WATCH_MS, Ledger, Sequel
from tidegate.telemetry.context import own_traceparent


@dataclass(slots=True)
class Room:
    """What a worker offers to run itself, in place of messages."""

    queues: Collection[str]
    slots: int  # 0 once they are used
    # Is shown a wave that is kept whole, just before its commit. It returns whether the worker has begun on it.
    lead: Callable[[Kept], bool]


class Coordinator:
    def __init__(
        self,
        ledger: Ledger,
        signer: Signer,
        replicas: Replicas,
        fleet: Fleet,
        courier: Courier,
        observer: Observer | None = None,
    ) -> None:
        self._observer = observer or Observer()
        self._ledger = ledger
        self._signer = signer
        self._replicas = replicas
        self._sizing = Sizing(fleet)
        self._courier = courier
        self._family = Family(ledger, signer, replicas, courier)

    def advance(
        self,
        run: RunRef,
        *,
        census: Census | None = None,
        room: Room | None = None,
        thorough: bool = False,
        read: bool | Sequel = True,
    ) -> Kept | None:
        """Verifies new entries, decides, and sends what is ready as a wave. Returns the steps kept for `room`.

        It goes on to the children that must be told something, and to a parent that must hear of a change. With
        `thorough`, the parent hears even if this call changed nothing. `read` is false for a caller that has just
        read, or is what a script has just read for it.
        """
        if "coordinate" not in self._signer.key.roles:
            self._courier.send_body(run)
            return None
        thorough |= census is not None
        moved = self._move(run, (), census, room, thorough, read)
        if moved.errands or moved.news:
            self._family.follow_up(
                run, moved, lambda other, news, report: self._move(other, news, None, None, report), thorough=thorough
            )
        return moved.kept

    def start(self, run: RunRef, entry: Start) -> bool:
        """Records a new run and releases its first wave. Returns False if the id is taken."""
        if entry.plans and entry.grant.trace is None:
            # Workers can name an untraced run's trace after the run, but its children must be told which that is.
            entry = replace(entry, grant=replace(entry.grant, trace=own_traceparent(run)))
        with self._replicas.hold(run) as replica:
            if replica.mark.seen:
                replica.catch_up()
            if replica.mark.seen or replica.append(entry, self._signer.seal) is None:
                return False
        # The run is accepted, so the continuation service will release its first wave if this cannot.
        with suppress(Unavailable):
            self.advance(run, read=False)
        return True

    def _move(
        self,
        run: RunRef,
        news: Sequence[Heard],
        census: Census | None,
        room: Room | None,
        report: bool,
        read: bool | Sequel = True,
    ) -> Moved:
        kept = None
        with self._replicas.hold(run) as replica:
            if read or not replica.mark.seen:
                replica.take_up(read if isinstance(read, Sequel) else None)
            before = replica.state.status, replica.state.timed
            while decision := decide(replica.state, replica.now_ms, census, news):
                if decision.verdicts and replica.ahead:
                    replica.catch_up()  # for Redis's own time, or a sleep could be a little short
                else:
                    kept = self._commit(replica, decision, room) or kept
            state = replica.state
            moved = self._family.survey(replica, kept, report or before != (state.status, state.timed))
            now_ms, next_ms = replica.now_ms, wake_ms(state)
        if next_ms is not None and next_ms < now_ms + WATCH_MS:
            self._ledger.reschedule(run, moved.mark, next_ms, sooner=True)
        return moved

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
        own = next((queue for queue in queues if queue in room.queues), None) if room and room.slots else None
        mine = queues[own][: room.slots if thin[own] else 1] if room and own else []
        sealed = self._signer.seal(run, decision)

        def hint_for(queue: str, position: int) -> Hint:
            return Hint(run, decision.wave, queue, position, replica.now_ms, thin[queue])

        def keep(queue: str, position: int) -> Kept:
            return Wave.of(hint_for(queue, position), decision, name_of(run, sealed)), [call.step for call in mine]

        whole = len(mine) == len(decision.calls)
        led = keep(own, replica.mark.seen) if own and whole else None
        if room and led and room.lead(led):
            room.slots = 0
        recorded = self._observer.deciding(replica.state, decision, replica.now_ms)
        position = replica.append(decision, lambda *_: sealed, mine)
        if position is None:
            return None
        if recorded:
            recorded()

        hints = []
        for queue, calls in () if whole else queues.items():
            size = self._sizing.thin if thin[queue] else self._sizing.full
            hints += [hint_for(queue, position)] * (size(run.app, queue, len(calls)) - (queue == own))
        if hints:
            self._courier.send(hints)
        if not (room and own):
            return None
        room.slots = 0
        return led if led and led[0].hint.position == position else keep(own, position)
