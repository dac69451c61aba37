"""Waits for a run's end, through outages, with a thread or without."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from tidegate.errors import OUTAGE_S, Unavailable
from tidegate.kernel.entries import ENDED, Decision
from tidegate.kernel.seals import BadEntry, unseal

if TYPE_CHECKING:
    from tidegate.runs import Run

BLOCK_MS = 2000
_SHORTEST_BLOCK_MS = 20
_LONGEST_POLL_S = 0.2
_blockers = threading.Semaphore(3)  # asyncio has at least five threads

log = logging.getLogger(__name__)


async def poll(look: Callable[[int], bool]) -> None:
    """A few young waits block, and end at once. The rest poll, so that thousands hold no thread or connection."""
    pause_s = 0.002
    while True:
        next_at = time.monotonic() + pause_s
        if await asyncio.to_thread(_look_once, look, round(pause_s * 1000) if pause_s < _LONGEST_POLL_S else 0):
            return
        await asyncio.sleep(next_at - time.monotonic())
        pause_s = min(pause_s * 1.25, _LONGEST_POLL_S)


def _look_once(look: Callable[[int], bool], block_ms: int) -> bool:
    if not (block_ms and _blockers.acquire(blocking=False)):
        return look(0)
    try:
        return look(max(block_ms, _SHORTEST_BLOCK_MS))
    finally:
        _blockers.release()


class Patience:
    """A wait's time. What is recorded outlives a restart of Redis, and so does the wait for it."""

    def __init__(self, timeout: float | None) -> None:
        self._answered = time.monotonic()
        self._ends = float("inf") if timeout is None else self._answered + timeout
        self.spent = False  # when the last look began

    def look(self, ask: Callable[[int], bool], block_ms: int, outlasts: Callable[[], object] = lambda: True) -> bool:
        left_s = self._ends - time.monotonic()
        self.spent = left_s <= 0
        try:
            found = ask(round(max(0, min(left_s * 1000, block_ms))))
        except Unavailable:
            if self.spent or not outlasts() or time.monotonic() - self._answered > OUTAGE_S:
                raise
            time.sleep(0.1 if block_ms else 0)  # a caller that does not block pauses by itself, and holds no thread
            return False
        self._answered = time.monotonic()
        return found


class Ending:
    def __init__(self, run: "Run", timeout: float | None) -> None:
        self._run = run
        self._patience = Patience(timeout)
        self._noticed = time.monotonic()
        self._told: set[str] | None = set() if timeout is None else None
        self.end: Decision | None = None

    def look(self, block_ms: int) -> bool:
        """Returns whether the wait is over."""
        return self._patience.look(self._look, block_ms) or self._patience.spent

    def _look(self, block_ms: int) -> bool:
        self.end = self._ending(block_ms)
        if not self.end and self._told is not None and time.monotonic() - self._noticed > BLOCK_MS / 1000:
            self._tell(self._told)
        return self.end is not None

    def _tell(self, told: set[str]) -> None:
        """With no timeout there will be no error to say what is missing."""
        began = time.monotonic()
        for notice in self._run.notices():
            if notice not in told:
                told.add(notice)
                log.warning('run "%s": %s', self._run.id, notice)
        self._noticed = time.monotonic() + 10 * (time.monotonic() - began)

    def _ending(self, wait_ms: int) -> Decision | None:
        """The last decision is signed and holds the output, so nothing before it need be read."""
        run, node = self._run, self._run.link.node
        line = node.ledger.ending(run.ref, wait_ms)
        if line is None:
            return None
        with suppress(BadEntry):
            entry = unseal(run.ref, line, node.signer.keyring).entry
            if isinstance(entry, Decision) and entry.status in ENDED:
                return entry
        # It was pruned, or the board points at the wrong line.
        with run.verified() as state:
            end = state.end
        time.sleep(0 if end else wait_ms / 1000)
        return end
