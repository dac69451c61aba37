"""Lets a header task that has a whole wave go on without waiting for Redis, so that the wave costs one trip.

Its receipts, the next release and that release's claims then share an fsync. Each is still granted by its own script,
and a tool is called only once its claim is, so a wrong guess costs time and nothing else.
"""

from collections.abc import Callable

from tidegate.app import App
from tidegate.kernel.entries import Call
from tidegate.kernel.seals import RunRef
from tidegate.ledger.cache import Replicas
from tidegate.ledger.store import Draft, Sequel
from tidegate_workers.fibers import Fibers, Lock
from tidegate_workers.preparing import needs_history

_SMALL_BYTES = 64 * 1024


def may_lead(app: App, call: Call) -> bool:
    """Whether the call can be judged at once, as receipts wait meanwhile, and with no trace if it is not released."""
    tool = app.tools.get(call.tool)
    if tool is None or tool.plans or tool.limit or tool.declaration.impact is None or tool.signature.binds_in_python:
        return False
    # An agent waits for the receipt itself, and what follows is not this worker's to release.
    if call.once or call.probe or call.poll or len(call.args) > _SMALL_BYTES:
        return False
    return not (app.gate.asks_outside(call.tool) or needs_history(app, call))


class Lead:
    """One wave. It guesses that nobody else writes to the run meanwhile."""

    def __init__(self, replicas: Replicas, fibers: Fibers, run: RunRef) -> None:
        self._replicas = replicas
        self._run = run
        self._opening = Lock(fibers)
        self._recorded = False
        self._claims: list[Sequel] = []
        self.left = 0  # steps with no drafted receipt
        self.holds = True  # until a receipt goes undrafted, which the replica then lacks

    def open(self, work: Callable[[], bool]) -> None:
        """`work` brings the replica as far as the wave's release, and returns whether that is recorded."""
        with self._opening:
            self._recorded = work()

    def is_recorded(self) -> bool:
        with self._opening:
            return self._recorded

    def claimed(self, sequel: Sequel) -> None:
        self._claims.append(sequel)

    def draft(self, sealed: bytes, at_us: int) -> Draft | None:
        """Returns None, for this receipt and all that follow, unless the run has nothing else under way."""
        if not (self.holds and self._recorded):
            return None
        with self._replicas.hold(self._run) as replica:
            claims, self._claims = self._claims, []
            for sequel in claims:
                self.holds = self.holds and replica.follow(sequel)
            state = replica.state
            if not self.holds or state.offers or len(state.held) != self.left:
                return None
            if draft := replica.draft(sealed, at_us):
                self.left -= 1
            return draft
