"""Reports each step as a Celery task's events, in batches, and only while a Flower is there to read them."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Annotated, Any

import msgspec

from tidegate.errors import Unavailable
from tidegate.ledger import names
from tidegate.node import Node
from tidegate.telemetry.notes import Note, StepNote
from tidegate.telemetry.pump import Peer

# Not Celery's own, so that a Flower for the user's tasks on the same broker and this one see nothing of each other.
EXCHANGE = "tidegate.events"
NO_WORKER = "coordinator"
_BATCH = 500
# An outcome that ends its step is missing, since the verdict that follows reports it.
_TYPES = {
    "running": "task-started",
    "done": "task-succeeded",
    "succeeded": "task-succeeded",
    "failed": "task-failed",
    "in_doubt": "task-in_doubt",
    "skipped": "task-skipped",
    **dict.fromkeys(("waiting", "approval"), "task-waiting"),
    **dict.fromkeys(("retry", "raised", "timeout", "abandoned", "lost"), "task-retried"),
}
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


class Event(msgspec.Struct, gc=False):
    """Messages are untrusted, and Flower would make an attribute of any field."""

    type: Annotated[str, msgspec.Meta(pattern="^task-(started|succeeded|failed|retried|waiting|skipped|in_doubt)$")]
    uuid: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")]
    hostname: str
    name: str
    kwargs: dict[str, str | int | None]
    routing_key: str
    retries: int
    received: Seconds
    started: Seconds
    timestamp: Seconds
    runtime: Seconds | None
    exception: str | None
    order: int
    final: bool


def celery_of(node: Node) -> Any:
    from tidegate.coordinator.broker import Broker

    assert isinstance(node.courier, Broker)
    celery = node.courier.celery
    celery.conf.event_exchange = EXCHANGE
    return celery


def worker_name(app: str, worker: str) -> str:
    return f"{app}@{worker}"


class Events:
    def __init__(self, node: Node) -> None:
        self.peer = Peer()
        self._node = node
        self._producer: Any = None

    def take(self, notes: Sequence[Note], last: bool) -> None:
        steps = [note for note in notes if isinstance(note, StepNote)]
        if steps and self._flower_is_there():
            # Each event says all there is to say, so a quick step needs only its last.
            shown = (note for note in steps if note.what in _TYPES and (note.what == "done" or not note.probe))
            self._deliver(list({(note.run, note.step): note for note in shown}.values()))
        if last:
            self._disconnect()

    def _flower_is_there(self) -> bool:
        with suppress(Unavailable), self.peer.asking():
            return bool(self._node.ledger.many([("EXISTS", names.FLOWER)])[0])
        return False

    def _deliver(self, notes: list[StepNote]) -> None:
        kept = self._producer is not None
        try:
            self._publish(notes)
            self.peer.answered()
        except Exception as error:
            # Each transport has errors of its own.
            self._disconnect()
            if kept:
                self._deliver(notes)  # the connection may have died while it was idle
            else:
                self.peer.failed(f"steps are not reaching Flower, as the broker cannot be used: {type(error).__name__}")

    def _publish(self, notes: list[StepNote]) -> None:
        """As Celery's dispatcher would publish a buffer, which costs it five times as much."""
        from celery.events import get_exchange

        with self.peer.asking():
            if self._producer is None:
                connection = celery_of(self._node).connection_for_write().ensure_connection(max_retries=0)
                self._producer = connection.Producer(exchange=get_exchange(connection, EXCHANGE))
            for first in range(0, len(notes), _BATCH):
                body = msgspec.json.encode([_event(note) for note in notes[first : first + _BATCH]])
                self._producer.publish(
                    body, "task.multi", "transient", content_type="application/json", content_encoding="utf-8"
                )

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        with suppress(Exception):
            producer.connection.collect()


def _event(note: StepNote) -> Event:
    began, kind = note.began_ns / 1e9, _TYPES[note.what]
    over = note.what not in ("running", "waiting", "approval", "skipped")
    cause = f"{note.what}: {note.cause}" if note.cause else note.what
    return Event(
        type=kind,
        uuid=blake2b(f"{note.run.app}\0{note.run.id}\0{note.step}".encode(), digest_size=16).hexdigest(),
        hostname=worker_name(note.run.app, note.worker or NO_WORKER),
        name=note.tool,
        kwargs={"run": note.run.id, "step": note.step, "wave": note.wave or None},
        routing_key=note.queue,
        retries=max(0, note.attempt - 1),
        received=note.released_ms / 1000 or began,
        started=began,
        timestamp=note.ended_ns / 1e9,
        runtime=max(0, note.ended_ns - note.began_ns) / 1e9 if over else None,
        exception=cause if over and kind != "task-succeeded" else None,
        # Batches from different processes may overtake each other. An effect that is done is done, however late.
        order=2 * note.position + (note.what != "running"),
        final=note.what == "done" and note.impact != "observe",
    )
