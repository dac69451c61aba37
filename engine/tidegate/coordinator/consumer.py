"""Runs a Celery worker for one app's queues inside this process."""

from collections.abc import Callable
from functools import partial
from typing import Any

import celery
from celery.app.trace import setup_worker_optimizations
from celery.concurrency.base import BasePool, apply_target
from celery.worker import state

from tidegate.coordinator.broker import Broker, queue_of
from tidegate.coordinator.hints import Courier, Hint
from tidegate.kernel.seals import RunRef
from tidegate.ledger.fleet import Member


class _Pool(BasePool):  # type: ignore[misc]
    """Hands each task to the worker, which has its own way to run many at once."""

    body_can_be_buffer = True
    signal_safe = False

    def on_apply(self, target: Any, args: Any, kwargs: Any, callback: Any, accept_callback: Any, **_: Any) -> None:
        self.spawn(partial(apply_target, target, args, kwargs, callback, accept_callback))


class Consumer:
    def __init__(
        self,
        broker: Courier,
        member: Member,
        bodies: bool,
        header: Callable[[Hint], bool],
        body: Callable[[RunRef], None],
        spawn: Callable[[Callable[[], object]], None],
    ) -> None:
        assert isinstance(broker, Broker)
        self._celery = broker.celery
        self._member = member
        self._spawn = spawn
        names = [*member.queues, None] if bodies else list(member.queues)
        self._celery.conf.task_queues = [queue_of(member.app, name) for name in names]
        self._celery.conf.task_default_queue = self._celery.conf.task_queues[0].name
        broker.serve(header, body)
        # Celery's fast path makes its app the process's default, which tools that use Celery must not see.
        users = celery.current_app.tasks and celery.current_app.Task.app
        setup_worker_optimizations(self._celery, self._hostname)
        users.set_current()
        users.set_default()

    @property
    def _hostname(self) -> str:
        return f"{self._member.app}@{self._member.id}"

    def run(self, on_ready: Callable[[], None]) -> None:
        announced = False

        def ready(_: object) -> None:
            nonlocal announced
            if not announced:
                announced = True
                on_ready()

        self._celery.set_current()
        self._celery.WorkController(
            hostname=self._hostname,
            pool_cls=type("Pool", (_Pool,), {"spawn": staticmethod(self._spawn)}),
            concurrency=self._member.slots,
            ready_callback=ready,
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=True,
        ).start()

    def stop(self) -> None:
        state.should_stop = 0
