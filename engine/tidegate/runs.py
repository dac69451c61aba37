"""A handle on one run, with a method for each verb of the command line."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from tidegate.errors import RunFailed, Unavailable
from tidegate.evidence import Verification, export_lines, verdict_on
from tidegate.kernel.entries import ENDED, Decision, RunStatus
from tidegate.kernel.seals import BadEntry, RunRef, unseal
from tidegate.kernel.state import RunState
from tidegate.ledger.cache import Replica
from tidegate.link import Link
from tidegate.reports import notices_of, report_of
from tidegate.resolving import NO_RESULT, resolve

_BLOCK_MS = 2000
OUTAGE_S = 60.0

log = logging.getLogger(__name__)


class Run:
    def __init__(self, link: Link, ref: RunRef) -> None:
        self.link = link
        self.ref = ref
        self.app, self.id = ref

    def __repr__(self) -> str:
        return f"Run({self.app!r}, {self.id!r})"

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the end, and returns the output. Raises `RunFailed` or `TimeoutError`."""
        end = self._await_end(timeout)
        if end is None:
            raise TimeoutError("; ".join([f'run "{self.id}" is {self.status()} after {timeout:g}s', *self.notices()]))
        if end.status != "succeeded":
            raise RunFailed(f'run "{self.id}" {end.status}: {end.error}')
        return msgspec.json.decode(end.output)

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """Waits for the end or the timeout, and returns what `show` does."""
        self._await_end(timeout)
        return self.show()

    def show(self) -> dict[str, Any]:
        """Returns the document that `tidegate show --json` prints."""
        with self.verified() as state:
            return report_of(state, notices_of(state, self.link.node))

    def status(self) -> RunStatus:
        with self.verified() as state:
            return "waiting" if state.stalled and not state.end else state.status

    def residual(self) -> list[str]:
        with self.verified() as state:
            return state.residual

    def notices(self) -> list[str]:
        """Says what the run is waiting for that it cannot bring about itself."""
        with self.verified() as state:
            return notices_of(state, self.link.node)

    def resolve(
        self, step: str, *, done: bool = False, result: Any = NO_RESULT, absent: bool = False, principal: str = "local"
    ) -> None:
        """Settles an effect that may have happened. `absent=True` raises `TooEarly` while it still could."""
        resolve(self.link.node, self.ref, step, done=done, result=result, absent=absent, principal=principal)

    def export(self) -> Iterator[str]:
        """Yields the ledger as JSON Lines, each with its line break."""
        return export_lines(self.ref, self.link.node.catalog.lines(self.ref))

    def verify(self) -> Verification:
        """Checks every entry anew, trusting nothing that this process remembers."""
        node = self.link.node
        replica = Replica(self.ref, node.ledger, node.signer.keyring)
        replica.catch_up()
        return verdict_on(replica.state)

    @contextmanager
    def verified(self) -> Iterator[RunState]:
        with self.link.node.replicas.hold(self.ref) as replica:
            replica.catch_up()
            yield replica.state

    def _await_end(self, timeout: float | None) -> Decision | None:
        began = answered = time.monotonic()
        told: set[str] = set()
        while True:
            left_ms = _BLOCK_MS if timeout is None else round((began + timeout - time.monotonic()) * 1000)
            try:
                if end := self._end(max(0, min(left_ms, _BLOCK_MS))):
                    return end
                if timeout is None:
                    for notice in set(self.notices()) - told:
                        told.add(notice)
                        log.warning('run "%s" needs attention: %s', self.id, notice)
                answered = time.monotonic()
            except Unavailable:
                # The run outlives a restart of Redis, and so does the wait for it.
                if left_ms <= 0 or time.monotonic() - answered > OUTAGE_S:
                    raise
                time.sleep(0.1)
            if left_ms <= 0:
                return None

    def _end(self, wait_ms: int) -> Decision | None:
        """The last decision is signed and holds the output, so nothing before it need be read."""
        node = self.link.node
        if line := node.ledger.ending(self.ref, wait_ms):
            with suppress(BadEntry):
                entry = unseal(self.ref, line, node.signer.keyring).entry
                if isinstance(entry, Decision) and entry.status in ENDED:
                    return entry
            time.sleep(wait_ms / 1000)
        return None
