"""One attempt: gate, claim, call, sign, settle."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from msgspec import Raw

from tidegate.app import App
from tidegate.errors import Unavailable
from tidegate.kernel.entries import NULL, Claim, Grant, Receipt
from tidegate.kernel.seals import RunRef
from tidegate.kernel.steps import Release
from tidegate.ledger.store import Claimed, Settled
from tidegate.node import Node
from tidegate.tools import Context
from tidegate_workers.calling import TIMEOUT, Caller, Report, conclude
from tidegate_workers.preparing import Prepared, Unfit, prepare
from tidegate_workers.slots import Slots

T = TypeVar("T")
_CANCEL_S = 0.05
_RETRY_S = 0.1

log = logging.getLogger(__name__)


class Attempts:
    def __init__(self, app: App, node: Node, worker: str, slots: Slots, nudge: Callable[[RunRef], None]) -> None:
        self._app = app
        self._node = node
        self._worker = worker
        self._slots = slots
        self._nudge = nudge
        self._caller = Caller()
        self._reads: set[Future[Report]] = set()
        self.overdue: set[Future[Report]] = set()

    def make(self, run: RunRef, release: Release, grant: Grant, go_on: Callable[[], bool]) -> Settled | None:
        """Returns None if the step was not this worker's to settle. `go_on` says whether to take another after it."""
        call = release.call
        with self._slots.attempt(alone=call.alone):
            prepared = prepare(self._app, call, grant)
            if isinstance(prepared, Unfit):
                note = f'step "{call.step}" waits: the worker {self._worker} passed it by, as {prepared.reason}'
                log.warning("run %s: %s", run.id, note)
                self._node.catalog.note(run, call.step, note)
                return None
            if isinstance(prepared, Report):
                return self._settle(run, release, prepared, None, 0, go_on())
            if self._slots.draining:
                return None
            claim = self._claim_for(release, prepared)
            claimed, asked = self._persist(lambda: self._claim(run, release, claim))
            if claimed is None:
                return None
            # Counted from before the request, so that it falls no later than Redis's, whatever this host's clock says.
            deadline = asked + claimed.left_ms / 1000
            report = self._call(run, release, grant, prepared, claim, claimed, deadline)
            if report is None:
                return Settled(decide=True, untaken=1)
            return self._settle(run, release, report, claim, claimed.position, go_on())

    def abandon_reads(self) -> None:
        for future in list(self._reads):
            conclude(future, Report("abandoned"))

    def _claim_for(self, release: Release, prepared: Prepared) -> Claim:
        claim = partial(Claim, release.call.step, release.wave, secrets.token_hex(12), self._worker)
        if prepared.impact == "observe":
            return claim()
        tool = prepared.tool
        return claim(prepared.impact, tool.window_ms, tool.probe is not None, dict(prepared.bound.defaults))

    def _claim(self, run: RunRef, release: Release, claim: Claim) -> tuple[Claimed | None, float]:
        asked = time.monotonic()
        return self._node.ledger.claim(run, release, claim), asked

    def _call(
        self,
        run: RunRef,
        release: Release,
        grant: Grant,
        prepared: Prepared,
        claim: Claim,
        claimed: Claimed,
        deadline: float,
    ) -> Report | None:
        """Returns None for an effect that is still going at its deadline. Its receipt follows when it ends."""
        call = release.call
        function = (call.probe and prepared.tool.probe) or prepared.tool.body
        context = None
        if function.contexts:
            until = datetime.fromtimestamp(time.time() + deadline - time.monotonic(), UTC)
            context = Context(run.id, call.step, call.attempt, call.key, until, grant.principal, dict(grant.labels))
        invoke = partial(function, prepared.bound.kwargs, context)
        future = self._caller.start(invoke, function.is_async, deadline, prepared.interpret)
        effect = claim.impact != "observe"
        if not effect:
            self._reads.add(future)
        try:
            # The extra moment lets an async tool finish being cancelled, and puts Redis's clock past the deadline too.
            report = future.result(deadline - time.monotonic() + _CANCEL_S)
            return report if effect or time.monotonic() < deadline else TIMEOUT
        except TimeoutError:
            self.overdue.add(future)
            future.add_done_callback(self.overdue.discard)
            if not effect:
                return TIMEOUT
            late = partial(self._settle_late, run, release, claim, claimed.position)
            future.add_done_callback(lambda _: threading.Thread(target=late, args=(future,), daemon=True).start())
            return None
        finally:
            self._reads.discard(future)

    def _settle_late(self, run: RunRef, release: Release, claim: Claim, position: int, future: Future[Report]) -> None:
        with self._slots.busy():
            self._settle(run, release, future.result(), claim, position, False)
        self._nudge(run)

    def _settle(
        self, run: RunRef, release: Release, report: Report, claim: Claim | None, position: int, take: bool
    ) -> Settled:
        result = NULL if report.result is None else Raw(report.result)
        nonce = claim.nonce if claim else None
        receipt = Receipt(
            release.call.step, release.name, report.outcome, nonce, result, report.error, report.traceback
        )
        sealed = self._node.signer.seal(run, receipt)
        effect = claim is not None and claim.impact != "observe"
        settle = partial(self._node.ledger.settle, worker=self._worker, position=position, effect=effect, take=take)
        settled = self._persist(lambda: settle(run, release, receipt, sealed))
        log.info("run %s: step %s (%s): %s", run.id, release.call.step, release.call.tool, report.outcome)
        return settled

    def _persist(self, write: Callable[[], T]) -> T:
        """Keeps a claim or a receipt until Redis takes it. Giving up on either could leave an effect in doubt."""
        told = False
        while True:
            try:
                return write()
            except Unavailable as error:
                if not told:
                    log.warning("%s; still trying", error)
                told = True
                time.sleep(_RETRY_S)
