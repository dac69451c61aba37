"""The commands that run until they are stopped."""

import logging
import signal
import threading
import time
from contextlib import suppress

from tidegate.cli.finding import app_at, linked
from tidegate.cli.output import tell
from tidegate.continuation.service import Continuation
from tidegate.ledger.connection import without_secrets
from tidegate.local.stack import Stack
from tidegate.plugins import plugin


def up(spec: str, workers: int, concurrency: int) -> None:
    with linked() as link:
        app, origin = app_at(link, spec)
        with Stack(link.node) as stack, suppress(KeyboardInterrupt):
            stack.add_workers(origin, workers, concurrency=concurrency)
            stack.wait_until_ready()
            tell(
                f"The app {app.name} is up: {workers} worker{'s' * (workers > 1)} on {', '.join(app.queues)}, and the "
                f"continuation service, at {without_secrets(link.node.ledger.url)}. Ctrl-C stops them."
            )
            while True:
                time.sleep(3600)


def worker(spec: str, queues: str | None, concurrency: int) -> None:
    names = tuple(dict.fromkeys(name.strip() for name in queues.split(",") if name.strip())) if queues else None
    with linked(logging.INFO) as link:
        app, _ = app_at(link, spec)
        plugin("worker")(app, link, names, concurrency, lambda: None)


def continuation() -> None:
    stop = threading.Event()
    with linked(logging.INFO) as link:
        link.node.await_safe()
        service = Continuation(link.node)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        tell(f"The continuation service is watching {without_secrets(link.node.ledger.url)}.")
        service.serve(stop)
