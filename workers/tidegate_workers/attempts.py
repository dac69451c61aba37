"""One attempt: gate, claim, call, sign, settle."""

import logging
import random
import time
from base64 import urlsafe_b64encode
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from msgspec import Raw

from tidegate.app import App
from tidegate.coordinator.observer import Try
from tidegate.errors import Unavailable
from tidegate.governance.judging import Past
from tidegate.kernel.entries import NULL, REJECTED, Ask, Claim, Grant, Receipt
from tidegate.kernel.seals import BadEntry, RunRef
from tidegate.kernel.steps import Release
from tidegate.ledger.store import Claimed, Settled
from tidegate.node import Node
from tidegate.telemetry.context import trace_of
from tidegate.tools import Context
from tidegate_workers.calling import TIMEOUT, Caller, Invocation, Report
from tidegate_workers.consulting import Consulting
from tidegate_workers.fibers import Cell, Fibers
from tidegate_workers.leading import Lead
from tidegate_workers.pacing import Pacing, Permit
from tidegate_workers.planning import Round, round_of
from tidegate_workers.preparing import Prepared, Unfit, needs_history, prepare
from tidegate_workers.slots import Slots

T = TypeVar("T")
STRAGGLER_S = 0.02
_BRIEF_S = 0.1  # after a longer attempt a trip is not worth a guess
_CANCEL_S = 0.05
_RETRY_S = 0.1

# Not the shared generator, which a tool may seed.
_nonces = random.Random()

log = logging.getLogger(__name__)


class Turn(Protocol):
    """The header task on whose behalf an attempt is made."""

    def goes_on(self, tool: str) -> bool:
        """Whether it will take another step after this one."""

    def straggles(self) -> None:
        """The attempt is taking its time, so the wave's other steps must not wait for it."""

    def leave_behind(self, record: Callable[[], Settled]) -> None:
        """Records a drafted receipt, which the task will not wait for."""


@dataclass(slots=True)
class Job:
    run: RunRef
    release: Release
    grant: Grant
    turn: Turn
    called: bool = False  # from the line at its tool's limits
    lead: Lead | None = None
    permit: Permit = field(default_factory=Permit)
    overdue: bool = False
    dropped: bool = False  # unclaimed, since the worker is stopping
    claim: Claim | None = None
    sent: Claim | None = None
    tip: bytes = b""  # of the history that the gate judged
    position: int = 0  # of the claim
    claimed_us: int = 0  # known only with a lead
    began: float = 0  # its call, on the monotonic clock
    seen: Try | None = None  # as the observer was told of its beginning

    @property
    def is_effect(self) -> bool:
        return self.claim is not None and self.claim.impact != "observe"


class Admitted(NamedTuple):
    prepared: Prepared
    planning: Round | None
    claimed: Claimed
    asked: float  # when the claim was sent, on the monotonic clock


class Attempts:
    def __init__(self, app: App, node: Node, worker: str, fibers: Fibers, slots: Slots) -> None:
        self._app = app
        self._node = node
        self._worker = worker
        self._fibers = fibers
        self._slots = slots
        self._reads: set[Cell[Report]] = set()
        self._making: set[tuple[str, str]] = set()
        self._pacing = Pacing(app, node, worker, fibers)
        self.caller = Caller()
        self.overdue = 0  # calls that are still going after their deadline

    def make(self, job: Job) -> Settled | None:
        """Returns None if the step was not this worker's to settle."""
        # A step that waits for clearance or a slot is not yet claimed, so its hint may come again.
        name = job.release.name, job.release.call.step
        if name in self._making:
            return None
        self._making.add(name)
        taken = self._slots.take(alone=job.release.call.alone)
        try:
            return self._make_in_turn(job)
        finally:
            self._slots.give_back(taken)
            self._making.discard(name)

    def _make_in_turn(self, job: Job) -> Settled | None:
        if not self._pacing.admit(job.run, job.release, job.grant, job.permit, called=job.called):
            return None
        try:
            return self._make(job)
        finally:
            if job.permit.limiter and not job.overdue:
                self._persist(lambda: self._pacing.release(job.permit))

    def _make(self, job: Job) -> Settled | None:
        call = job.release.call
        admitted = self._admit(job)
        if admitted is None:
            return None
        if isinstance(admitted, Ask):
            return self._settle(job, Report("approval"), job.turn.goes_on(call.tool), admitted)
        if isinstance(admitted, Report):
            return self._settle(job, admitted, job.turn.goes_on(call.tool))
        prepared, planning, claimed, asked = admitted
        job.position, job.began = claimed.position, time.monotonic()
        if job.lead and claimed.sequel:
            job.lead.claimed(claimed.sequel)
            job.claimed_us = claimed.sequel.page.now_us
        # Counted from before the request, so that it falls no later than Redis's, whatever this host's clock says.
        # Redis rounds its time down, so up to a millisecond of what it says is left has already gone.
        report = self._call(job, prepared, planning, deadline=asked + (claimed.left_ms - 1) / 1000)
        if report is None:
            return Settled(eventful=True, untaken=1)
        return self._settle(job, report, job.turn.goes_on(call.tool))

    def _admit(self, job: Job) -> Admitted | Ask | Report | None:
        """Passes the gate and claims. Returns None if the step is not this worker's to settle."""
        if not needs_history(self._app, job.release.call):
            return self._claim_if_allowed(job, None)
        with self._node.replicas.hold(job.run) as replica:
            while True:
                replica.catch_up()
                if replica.state.stalled or replica.state.unknown_keys:
                    raise BadEntry("its history, which the gate needs, cannot be verified here")
                job.tip = replica.mark.tip
                admitted = self._claim_if_allowed(job, Past(replica.state, replica.now_ms))
                if not (isinstance(admitted, Admitted) and admitted.claimed.overtaken):
                    return admitted

    def _claim_if_allowed(self, job: Job, history: Past | None) -> Admitted | Ask | Report | None:
        call, job.claim = job.release.call, None
        prepared = self._prepare(job, history)
        if job.lead and not isinstance(prepared, Prepared) and not job.lead.is_recorded():
            return None  # nothing is said of a call that was never released
        if isinstance(prepared, Unfit):
            note = f'step "{call.step}" waits: the worker {self._worker} passed it by, as {prepared.reason}'
            log.warning("run %s: %s", job.run.id, note, extra=self._about(job))
            self._node.catalog.note(job.run, call.step, note)
            return None
        if not isinstance(prepared, Prepared):
            return prepared
        planning = round_of(self._app, self._node, job.run, call.step) if prepared.tool.declaration.planner else None
        if self._slots.draining:
            job.dropped = True
            return None
        job.claim = claim = self._claim_for(job.release, prepared)
        identity = prepared.identity if call.once and job.is_effect else None
        claimed, asked = self._persist(lambda: self._claim(job, claim, identity))
        if claimed and claimed.twin:
            job.claim = None
            return Report("twin", error=claimed.twin.decode())
        return Admitted(prepared, planning, claimed, asked) if claimed else None

    def abandon_reads(self) -> None:
        for cell in list(self._reads):
            cell.give(Report("abandoned"))

    def _prepare(self, job: Job, history: Past | None) -> Prepared | Unfit | Ask | Report:
        work = partial(prepare, self._app, job.release.call, job.grant, history)
        if not self._app.gate.asks_outside(job.release.call.tool):
            return work()
        cell: Cell[Prepared | Unfit | Ask | Report] = Cell(self._fibers)
        self.caller.threads.run(lambda: cell.give(work()))
        return self._await(cell, job, None) or TIMEOUT

    def _claim_for(self, release: Release, prepared: Prepared) -> Claim:
        nonce = urlsafe_b64encode(_nonces.randbytes(12)).decode()
        claim = partial(Claim, release.call.step, release.wave, nonce, self._worker, grounds=prepared.grounds)
        if prepared.impact == "observe":
            return claim()
        tool = prepared.tool
        return claim(prepared.impact, tool.window_ms, tool.probe is not None, dict(prepared.bound.defaults))

    def _claim(self, job: Job, claim: Claim, identity: str | None) -> tuple[Claimed | None, float]:
        asked, again, job.sent = time.monotonic(), job.sent is claim, claim
        claimed = self._node.ledger.claim(job.run, job.release, claim, identity, job.tip, job.lead is not None, again)
        return claimed, asked

    def _call(self, job: Job, prepared: Prepared, planning: Round | None, deadline: float) -> Report | None:
        """Returns None for an effect that is still going at its deadline. Its receipt follows when it ends."""
        call = job.release.call
        function = (call.probe and prepared.tool.probe) or prepared.tool.body
        context = None
        if function.contexts:
            until = datetime.fromtimestamp(time.time() + deadline - time.monotonic(), UTC)
            principal, labels = job.grant.principal, dict(job.grant.labels)
            context = Context(job.run.id, call.step, call.attempt, call.key, until, principal, labels)
        cell: Cell[Report] = Cell(self._fibers)
        invoke = partial(function, prepared.bound.kwargs, context, planning and planning.history)
        job.seen = self._try_of(job, planning.model if isinstance(planning, Consulting) else None)
        observed = self._node.observer.began(job.seen, invoke, function.is_async)
        interpret = planning.interpret if planning else prepared.interpret
        self.caller.start(Invocation(call.tool, observed, deadline, interpret, cell.give), function.is_async)
        if not job.is_effect:
            self._reads.add(cell)
        # The extra moment lets an async tool finish being cancelled, and puts Redis's clock past the deadline too.
        report = self._await(cell, job, deadline + _CANCEL_S)
        self._reads.discard(cell)
        if report is None:
            job.overdue = True
            self._fibers.spawn(partial(self._outwait, job, cell))
        if job.is_effect:
            return report
        return TIMEOUT if report is None or report.late else report

    def _await(self, cell: Cell[T], job: Job, until: float | None) -> T | None:
        soon = time.monotonic() + STRAGGLER_S
        if (until is None or soon < until) and cell.take(soon) is None:
            job.turn.straggles()
        return cell.take(until)

    def _outwait(self, job: Job, cell: Cell[Report]) -> None:
        self.overdue += 1
        report = cell.take()
        self.overdue -= 1
        self._persist(lambda: self._pacing.release(job.permit))
        if report and job.is_effect:
            self._slots.busy += 1
            try:
                self._settle(job, report, take=False)
                self._persist(lambda: self._node.coordinator.advance(job.run))
            finally:
                self._slots.busy -= 1

    def _settle(self, job: Job, report: Report, take: bool, ask: Ask | None = None) -> Settled:
        call = job.release.call
        result = NULL if report.result is None else Raw(report.result)
        nonce = job.claim.nonce if job.claim else None
        receipt = Receipt(
            call.step,
            job.release.name,
            report.outcome,
            nonce,
            result,
            report.error,
            report.traceback,
            report.after_ms,
            ask,
            round((time.monotonic() - job.began) * 1000) if call.once and job.claim else None,
            self._app.gate.conduct.tolerance(job.grant.principal) if report.outcome in REJECTED else None,
        )
        sealed = self._node.signer.seal(job.run, receipt)
        record = partial(self._record, job, report, receipt, sealed)
        if lead := job.lead:
            took_s = time.monotonic() - job.began
            brief = take and report.outcome == "done" and job.claimed_us and took_s < _BRIEF_S
            if brief and (draft := lead.draft(sealed, job.claimed_us + int(took_s * 1e6))):
                job.turn.leave_behind(partial(record, draft=draft))
                return Settled(closed=not lead.left)
            lead.holds = False
        mark = self._node.replicas.mark(job.run) if take and "coordinate" in self._node.signer.key.roles else None
        # A led wave has no list of its own, and one with its number may be another's.
        return record(take=take and not lead, mark=mark)

    def _record(self, job: Job, report: Report, receipt: Receipt, sealed: bytes, **options: Any) -> Settled:
        call = job.release.call
        options.update(worker=self._worker, position=job.position, effect=job.is_effect)
        settled = self._persist(lambda: self._node.ledger.settle(job.run, job.release, receipt, sealed, **options))
        self._node.observer.ended(job.seen or self._try_of(job), report.outcome, report.result)
        if log.isEnabledFor(logging.INFO):
            about = self._about(job) | {"outcome": report.outcome}
            log.info("run %s: step %s (%s): %s", job.run.id, call.step, call.tool, report.outcome, extra=about)
        return settled

    def _try_of(self, job: Job, model: str | None = None) -> Try:
        return Try(job.run, job.release, job.grant, self._worker, job.claim, job.position, time.time_ns(), model)

    def _about(self, job: Job) -> dict[str, object]:
        run, call = job.run, job.release.call
        where = {
            "app": run.app,
            "run": run.id,
            "worker": self._worker,
            "trace_id": trace_of(run, job.grant.trace).id.hex(),
        }
        return {**where, "step": call.step, "tool": call.tool, "attempt": call.attempt}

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
            self._fibers.sleep(_RETRY_S)
