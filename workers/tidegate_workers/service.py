"""The worker process: a Celery consumer on the app's queues, its lease, and how it stops."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from tidegate.app import App
from tidegate.errors import BadInput
from tidegate.ledger.fleet import Member, new_member_id
from tidegate.ledger.store import Ledger
from tidegate.link import Link
from tidegate.node import Node
from tidegate_policies.problems import suggest
from tidegate_workers.fibers import Fibers, Lock
from tidegate_workers.headers import Headers
from tidegate_workers.lease import Lease
from tidegate_workers.outbox import Outbox

log = logging.getLogger(__name__)


def serve(
    app: App, link: Link, queues: tuple[str, ...] | None, concurrency: int, on_ready: Callable[[], object]
) -> NoReturn:
    """Serves until a signal. SIGTERM lets every step under way finish; SIGINT only the effects."""
    queues = queues or app.queues
    for queue in queues:
        if queue not in app.queues:
            raise BadInput(f'no tool of the app "{app.name}" uses the queue "{queue}".{suggest(queue, app.queues)}')
    if concurrency < 1:
        raise BadInput("the concurrency must be at least 1.")
    _ = app.gate
    node = link.node
    node.require_role("work")
    if unserved := [queue for queue in queues if not node.signer.key.serves(queue)]:
        raise BadInput(f'this home\'s key does not speak for the queue "{unserved[0]}". Choose others with --queues.')
    member = Member(new_member_id(), "worker", app.name, queues, concurrency)
    lease = Lease(node.ledger.url, member)
    try:
        node.require_safe()
        Worker(app, link, member, lease).run(on_ready)
    finally:
        lease.end()


def headers_for(app: App, node: Node, member: Member) -> Headers:
    """Builds the part of a worker that runs steps, on a node of its own whose every wait is a fiber's."""
    ledger = Ledger(node.ledger.url, node.ledger.clock_us)
    fibers = Fibers(ledger.wire.trip)
    ledger.trip = fibers.trip
    own = Node(node.settings, ledger, Outbox(node.courier), lambda: Lock(fibers))
    return Headers(app, own, fibers, member.id, member.queues, member.slots)


class Worker:
    def __init__(self, app: App, link: Link, member: Member, lease: Lease) -> None:
        from tidegate.coordinator.consumer import Consumer

        self._link = link
        self._lease = lease
        self._member = member
        self._headers = headers = headers_for(app, link.node, member)
        self._stopping = threading.Event()
        self._hurry = False
        bodies = "coordinate" in link.node.signer.key.roles
        self._consumer = Consumer(
            link.node.courier, member, bodies, headers.serve, headers.advance, headers.fibers.spawn
        )

    def run(self, on_ready: Callable[[], object]) -> NoReturn:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        # No claim before the lease, or the continuation service would take this worker for a dead one.
        while not (self._lease.held.wait(0.05) or self._stopping.is_set()):
            pass
        consuming = threading.Thread(target=self._consume, args=(on_ready,), name="tidegate-consumer", daemon=True)
        consuming.start()
        while not self._stopping.wait(0.2) and consuming.is_alive():
            self._lease.announce(quick=self._headers.attempts.caller.quick_tools())
        asked = self._stopping.is_set()
        self._drain()
        self._lease.end()
        self._link.close()
        sys.stdout.flush()
        # Threads that are stuck in a tool would keep an ordinary exit waiting.
        os._exit(0 if asked else 1)

    def _consume(self, on_ready: Callable[[], object]) -> None:
        def announce() -> None:
            member = self._member
            log.info("worker %s serves %s of the app %s", member.id, ", ".join(member.queues), member.app)
            on_ready()

        self._consumer.run(announce)

    def _on_signal(self, number: int, _: Any) -> None:
        if number == signal.SIGINT and self._hurry and sys.stdin.isatty():
            os._exit(130)
        self._hurry |= number != signal.SIGTERM
        self._headers.slots.draining = True
        self._stopping.set()

    def _drain(self) -> None:
        self._headers.slots.draining = True
        self._consumer.stop()
        self._lease.announce(draining=True)
        log.info("worker %s is finishing the steps under way", self._member.id)
        while self._headers.slots.busy:
            if self._hurry:
                self._headers.attempts.abandon_reads()
            time.sleep(0.01)
        self._headers.node.close()
