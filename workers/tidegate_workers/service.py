"""The worker process: a Celery consumer on the app's queues, its lease, and how it stops."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from tidegate.app import App
from tidegate.errors import BadInput
from tidegate.ledger.fleet import Member, new_member_id
from tidegate.ledger.store import Ledger
from tidegate.link import Link
from tidegate.node import Node
from tidegate.remote import publish_tools
from tidegate_policies.problems import suggest
from tidegate_workers.fibers import Fibers, Lock
from tidegate_workers.headers import Headers
from tidegate_workers.lease import Lease
from tidegate_workers.outbox import Outbox

# A thread cannot be killed, so only a new process is rid of calls that never return.
OVERDUE_PER_SLOT = 4
FEWEST_OVERDUE = 16
BLOCKED_LOOP_S = 5.0
_PAGE_LINES = 64  # few, since a worker serves no other run while it verifies a page
_GC_THRESHOLDS = 10_000, 2, 100
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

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
        node.await_safe()
        publish_tools(node, app, queues)
        node.observer.start()
        # Thin clients believe the schemas only for as long as the key that signed them is not revoked.
        node.standing.on_rotation = lambda: publish_tools(node, app, queues)
        Worker(app, link, member, lease).run(on_ready)
    finally:
        lease.end()


def headers_for(app: App, node: Node, member: Member) -> Headers:
    """Builds the part of a worker that runs steps, on a node of its own whose every wait is a fiber's."""
    ledger = Ledger(node.ledger.url, node.ledger.clock_us)
    ledger.wire.guarded = node.ledger.wire.guarded
    fibers = Fibers(ledger.wire.trip)
    ledger.trip = fibers.trip
    ledger.page_lines = _PAGE_LINES
    own = Node(node.settings, ledger, Outbox(node.courier), lambda: Lock(fibers))
    own.observer = node.observer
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
        # As they are now, since a tool may change both.
        self._directory, self._environment = Path.cwd(), dict(os.environ)
        headers.attempts.caller.on_start = lease.expect
        bodies = "coordinate" in link.node.signer.key.roles
        self._consumer = Consumer(
            link.node.courier, member, bodies, headers.serve, headers.advance, headers.fibers.spawn
        )

    def run(self, on_ready: Callable[[], object]) -> NoReturn:
        for number in _SIGNALS:
            signal.signal(number, self._on_signal)
        # No claim before the lease, or the continuation service would take this worker for a dead one.
        while not (self._lease.held.wait(0.05) or self._stopping.is_set()):
            pass
        consuming = threading.Thread(target=self._consume, args=(on_ready,), name="tidegate-consumer", daemon=True)
        consuming.start()
        clogged = None
        while not clogged and not self._stopping.wait(0.5) and consuming.is_alive():
            self._lease.announce(quick=self._headers.attempts.caller.quick_tools())
            if clogged := self._clogged():
                log.warning("worker %s is replacing itself, as %s", self._member.id, clogged)
        self._drain()
        self._lease.end()
        self._link.close()
        sys.stdout.flush()
        if clogged:
            self._replace()
        # Threads that are stuck in a tool would keep an ordinary exit waiting.
        os._exit(0 if self._stopping.is_set() else 1)

    def _clogged(self) -> str | None:
        attempts = self._headers.attempts
        if attempts.caller.loop_blocked_s() > BLOCKED_LOOP_S and attempts.overdue:
            return "an async tool is blocking the event loop"
        if attempts.overdue >= max(FEWEST_OVERDUE, OVERDUE_PER_SLOT * self._member.slots):
            return f"{attempts.overdue} calls are still going after their deadlines"
        return None

    def _replace(self) -> None:
        """Runs the command again. A local stack's worker has none, and its stack starts another when it exits."""
        # From here a signal must end the process, since the new program would not know that one had come.
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if sys.argv[1:2] == ["worker"] and not self._stopping.is_set():
            os.chdir(self._directory)
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], self._environment)

    def _consume(self, on_ready: Callable[[], object]) -> None:
        def announce() -> None:
            # A collection stops every step, so each is small, and is spared the imports and what dies with its step.
            gc.freeze()
            gc.set_threshold(*_GC_THRESHOLDS)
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
