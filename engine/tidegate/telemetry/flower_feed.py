"""Keeps Flower's picture of the fleet: steps from the broker's events, and workers from the roster."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from celery import states
from flower.events import EventsState

from tidegate.coordinator.broker import queue_of
from tidegate.errors import Unavailable
from tidegate.ledger import names
from tidegate.ledger.fleet import Member
from tidegate.node import Node
from tidegate.telemetry.events import NO_WORKER, Event, celery_of, worker_name
from tidegate.telemetry.pump import Peer

_MOST_STEPS = 20_000  # each costs Flower several kilobytes
_BEAT_S = 2.0
_PRESENT_MS = 15_000


class Feed:
    def __init__(self, node: Node, workers: dict[str, Any], on_loop: Callable[..., None]) -> None:
        """`workers` and `self.state` are Flower's, and may be touched only through `on_loop`."""
        self._node = node
        self._history: list[Any] = []
        self.state = EventsState(max_tasks_in_memory=_MOST_STEPS, taskheap=self._history)
        self._workers = workers
        self._on_loop = on_loop
        self._listening = threading.Event()
        self._stop = threading.Event()
        self._present: set[str] = set()
        self.ready = False

    def __enter__(self) -> None:
        for work in (self._listen, self._beat):
            threading.Thread(target=work, name="tidegate-flower", daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def _listen(self) -> None:
        celery, broker = celery_of(self._node), Peer()
        while not self._stop.is_set():
            try:
                with celery.connection_for_read() as connection:
                    connection.ensure_connection(max_retries=0)
                    receiver = celery.events.Receiver(connection)
                    with connection.Consumer([receiver.queue], on_message=self._receive, no_ack=True):
                        while not self._stop.is_set():
                            # Redis subscribes only once it is first asked for events.
                            with suppress(TimeoutError):
                                connection.drain_events(timeout=1 if self._listening.is_set() else 0.1)
                            connection.heartbeat_check()
                            self._listening.set()
                            broker.answered()
            except Exception as error:
                # Each transport has errors of its own.
                self._listening.clear()
                broker.failed(f"Flower is missing steps, as the broker cannot be used: {type(error).__name__}")
                self._stop.wait(0.5)

    def _receive(self, message: Any) -> None:
        with suppress(ValueError, TypeError, RecursionError):
            self._on_loop(self._show_steps, msgspec.json.decode(message.body, type=list[Event]))

    def _show_steps(self, events: list[Event]) -> None:
        state, now = self.state, time.time()
        for event in events:
            if task := state.tasks.data.get(event.uuid):
                if event.order < task.order and not event.final:
                    continue
                # Or Celery's own rules would keep a failed step failed after a resume.
                task.state, event.order = states.PENDING, max(event.order, task.order)
            else:
                state.counter[event.hostname]["task-received"] += 1  # which Flower shows as "processed"
            state.event(msgspec.structs.asdict(event) | {"local_received": now, "clock": state.event_count})
            # Only now, since Flower's pages need text, and parsing that for its index would double the cost of a step.
            state.tasks.data[event.uuid].kwargs = repr(event.kwargs)
        self._history.clear()  # Flower never reads it, and once it is full Celery is slow to trim it
        # Flower takes any event for a sign of life, but a verdict may name a dead worker, or none.
        for name in {event.hostname for event in events} - self._present:
            if name.endswith(f"@{NO_WORKER}"):
                del state.workers[name]
            else:
                state.workers[name].heartbeats.clear()

    def _beat(self) -> None:
        self._listening.wait()
        ledger = self._node.ledger
        while not self._stop.is_set():
            with suppress(Unavailable):
                ledger.many([("SET", names.FLOWER, 1, "PX", _PRESENT_MS)])
                workers = self._node.fleet.roll().present("worker")
                held = [[("HLEN", names.held(shard, each.id)) for shard in names.SHARDS] for each in workers]
                self._on_loop(self._show_workers, workers, [sum(ledger.many(asked)) for asked in held])
            self._stop.wait(_BEAT_S)

    def _show_workers(self, workers: list[Member], active: list[int]) -> None:
        now = time.time()
        beat = {"type": "worker-heartbeat", "timestamp": now, "local_received": now, "freq": 2 * _BEAT_S}
        before, self._present = self._present, set()
        for worker, count in zip(workers, active, strict=True):
            name = worker_name(worker.app, worker.id)
            self._present.add(name)
            self.state.event(beat | {"hostname": name, "active": count, "sw_ident": "tidegate"})
            self._workers[name] = _as_inspected(worker) | {"timestamp": now}
        for name in before - self._present:
            self.state.event(beat | {"type": "worker-offline", "hostname": name, "active": 0})
            del self._workers[name]
        self.ready = True


def _as_inspected(worker: Member) -> dict[str, Any]:
    queues = [queue_of(worker.app, name).as_dict(recurse=True) for name in worker.queues]
    stats = {"pool": {"max-concurrency": worker.slots}, "broker": {}, "total": {}, "prefetch_count": worker.slots}
    unknown: dict[str, Any] = {name: [] for name in ("registered", "scheduled", "active", "reserved", "revoked")}
    return unknown | {"stats": stats, "active_queues": queues, "conf": {}}
