"""Holds each call to its tool's rate and concurrency, which the whole fleet shares."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tidegate.app import App
from tidegate.coordinator.hints import Hint, hints_in
from tidegate.errors import Unavailable
from tidegate.kernel.entries import Grant, encode
from tidegate.kernel.seals import RunRef
from tidegate.kernel.steps import Release
from tidegate.ledger.limits import Limits
from tidegate.node import Node
from tidegate_workers.fibers import Fibers

# A permit outlasts the call's timeout by the time that the gate and the claim may take.
_MARGIN_MS = 10_000
_RETRY_S = 0.1


@dataclass(slots=True)
class Permit:
    limiter: str | None = None  # None: none is held
    id: str = ""


class Pacing:
    def __init__(self, app: App, node: Node, worker: str, fibers: Fibers) -> None:
        self._app = app
        self._node = node
        self._worker = worker
        self._fibers = fibers
        self._limits = Limits(node.ledger)

    def admit(self, run: RunRef, release: Release, grant: Grant, permit: Permit, *, called: bool) -> bool:
        """Returns False if the step now stands in line, where it holds no slot."""
        call = release.call
        tool = self._app.tools.get(call.tool)
        if tool is None or tool.limit is None or call.probe:
            return True
        name = f"{run.app}/{call.tool}/{grant.labels.get(tool.limit.per or '', '')}"
        permit.id = os.urandom(9).hex()
        acquire = partial(
            self._limits.acquire,
            name,
            tool.limit,
            worker=self._worker,
            permit=permit.id,
            lasts_ms=call.timeout_ms + _MARGIN_MS,
            run=run.id,
            hint=encode(Hint(run, release.wave, call.queue, release.position, 0, step=call.step)),
            called=called,
        )
        if (wait_s := self._answered(acquire)) is None:
            return False
        permit.limiter = name if tool.limit.concurrency else None
        if wait_s:
            self._fibers.sleep(wait_s)
        return True

    def release(self, permit: Permit) -> None:
        if permit.limiter is not None:
            self._node.courier.send(hints_in(self._limits.release(permit.limiter, self._worker, permit.id)))
            permit.limiter = None

    def _answered(self, acquire: Callable[[], float | None]) -> float | None:
        """A request whose reply was lost may have taken a permit, which nobody would give back until it lapsed."""
        while True:
            with suppress(Unavailable):
                return acquire()
            self._fibers.sleep(_RETRY_S)
