"""Keeps runs' verified state, so that each entry is read and checked once in a process."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from tidegate.errors import Refused, TidegateError
from tidegate.kernel.entries import Call, Decision, Entry, Input, Start
from tidegate.kernel.fold import fold
from tidegate.kernel.seals import RunRef, Trust, line_of
from tidegate.kernel.state import RunState
from tidegate.ledger.store import Draft, Ledger, Mark, Page, Sequel

_MAX_RUNS = 2000
_MAX_BYTES = 64 * 1024 * 1024
_ALWAYS_KEPT = 8  # a run larger than the whole cache must not be read from its start for every decision
# A wrong draft has its run read again from the start, so only a short run may draft, or one whose drafts have paid.
_SHORT_BYTES = 1024 * 1024
_BYTES_PER_DRAFT = 2048

Seal = Callable[[RunRef, Entry], bytes]
AnyLock = AbstractContextManager[object, None]


class Replica:
    """One run's verified state, and how far into its ledger that reaches."""

    lock: AnyLock

    def __init__(self, run: RunRef, ledger: Ledger, trust: Trust) -> None:
        self.run = run
        self.now_us = 0
        self.misled = False  # by a draft, so it makes no more
        self._drafts = 0
        self.counted_bytes = 0
        self._ledger = ledger
        self._trust = trust
        self.reset()

    def reset(self) -> None:
        self.state = RunState(self.run)
        self.mark = Mark()
        self.bytes = 0
        self.ahead = False  # of what it has heard from the ledger

    @property
    def now_ms(self) -> int:
        return self.now_us // 1000

    def catch_up(self, page: Page | None = None) -> None:
        """Verifies all new entries, beginning with any that a script has just returned."""
        if any(map(self._trust.find, self.state.unknown_keys)):
            self.reset()
            page = None
        while True:
            page = page or self._ledger.read(self.run, self.mark)
            self.now_us, self.misled = page.now_us, self.misled or (self.ahead and page.length < 0)
            self.ahead = False
            if page.length < 0:
                self.reset()
            else:
                self._absorb(page.lines)
                if self.mark.seen >= page.length:
                    return
            page = None

    def take_up(self, sequel: Sequel | None) -> None:
        """Catches up, and reads only if others have moved this replica since the sequel's mark."""
        self.catch_up(sequel.page if sequel and sequel.mark == self.mark else None)

    def follow(self, sequel: Sequel) -> bool:
        """Returns whether the replica now reaches at least as far as the sequel. It never reads."""
        if sequel.mark == self.mark:
            self.now_us = max(self.now_us, sequel.page.now_us)
            self._absorb(sequel.page.lines)
        return self.mark.seen >= sequel.page.length

    def draft(self, sealed: bytes, at_us: int) -> Draft | None:
        """Folds a receipt that is about to be sent. If it lands otherwise, the next read or commit finds that out.

        That is as after a failover: the replica's history is not the ledger's, and nothing can be appended on it.
        """
        if self.misled or self.bytes + len(sealed) > _SHORT_BYTES + _BYTES_PER_DRAFT * self._drafts:
            return None
        self.now_us = max(self.now_us, at_us)
        draft = Draft(self.mark, self.now_us)
        self._absorb([line_of(self.now_us, sealed)])
        self._drafts += 1
        self.ahead = True
        return draft

    def append(self, entry: Start | Input | Decision, seal: Seal, kept: Sequence[Call] = ()) -> int | None:
        """Returns the entry's position, or None if another came first. Either way it catches up."""
        page = self._ledger.commit(self.state, self.mark, entry, seal(self.run, entry), kept)
        faults = len(self.state.faults)
        self.catch_up(page)
        if own := [fault for fault in self.state.faults[faults:] if fault.position == page.position]:
            # Or its author would make the same entry again without end.
            self.state.stalled = f"what this process signs does not verify: {own[0]}"
            raise Refused(self.state.stalled)
        return None if page.position < 0 else page.position

    def _absorb(self, lines: list[bytes]) -> None:
        try:
            for line in lines:
                fold(self.state, line, self._trust)
        except BaseException:
            self.reset()
            raise
        self.mark = self.mark.after(lines)
        self.bytes += sum(map(len, lines))


class Hold:
    def __init__(self, replica: Replica, account: Callable[[Replica], None]) -> None:
        self._replica = replica
        self._account = account

    def __enter__(self) -> Replica:
        self._replica.lock.__enter__()
        return self._replica

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if error is not None and not isinstance(error, TidegateError):
                # A crash or Ctrl-C may have come in the middle of an update.
                self._replica.reset()
            self._account(self._replica)
        finally:
            self._replica.lock.__exit__(None, None, None)


class Replicas:
    def __init__(self, ledger: Ledger, trust: Trust, new_lock: Callable[[], AnyLock] = threading.RLock) -> None:
        self._new_lock = new_lock
        self._ledger = ledger
        self._trust = trust
        self._lock = threading.Lock()
        self._replicas: OrderedDict[RunRef, Replica] = OrderedDict()
        self._bytes = 0

    def hold(self, run: RunRef) -> Hold:
        """Gives this thread the run's replica, which may be behind the ledger."""
        with self._lock:
            replica = self._replicas.get(run)
            if replica is None:
                replica = self._replicas[run] = Replica(run, self._ledger, self._trust)
                replica.lock = self._new_lock()
            self._replicas.move_to_end(run)
        return Hold(replica, self._account)

    def mark(self, run: RunRef) -> Mark:
        """How far the run's replica had come a moment ago."""
        replica = self._replicas.get(run)
        return replica.mark if replica else Mark()

    def _account(self, replica: Replica) -> None:
        with self._lock:
            if self._replicas.get(replica.run) is not replica:
                return
            self._bytes += replica.bytes - replica.counted_bytes
            replica.counted_bytes = replica.bytes
            if replica.state.end:
                self._bytes -= self._replicas.pop(replica.run).counted_bytes
            while len(self._replicas) > _ALWAYS_KEPT and (len(self._replicas) > _MAX_RUNS or self._bytes > _MAX_BYTES):
                self._bytes -= self._replicas.popitem(last=False)[1].counted_bytes
