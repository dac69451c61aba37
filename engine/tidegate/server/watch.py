"""Reads runs for the server, and works on one again only when its ledger has changed."""

import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from datetime import datetime
from hashlib import blake2b
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from tidegate import client
from tidegate.app import App
from tidegate.errors import RunNotFound
from tidegate.kernel.seals import RunRef
from tidegate.ledger import names
from tidegate.ledger.catalog import Listed
from tidegate.ledger.store import Sequel
from tidegate.runs import Run
from tidegate.server.glances import Glance, glance_at
from tidegate.server.outlines import Snapshot, snapshot_of

T = TypeVar("T")

_PAGE = 200
_GLANCES = 10_000  # beyond those of unfinished runs
_FAILED = 1000  # the newest failed runs, in which a sweep looks for steps that are possibly done
_STEPS = 100_000  # in all the snapshots
_NOTICES_S = 2.0  # notices also depend on the fleet, which no entry records
_REST = 4  # times its cost, for which work that is costly is reused though it may be stale
_COSTLY_SNAPSHOT_S = 0.03
_COSTLY_SWEEP_S = 0.25


class Kept(NamedTuple, Generic[T]):
    value: T
    tip: bytes | None
    at: float
    cost_s: float  # of this thread's CPU

    def rests(self, costly_s: float) -> bool:
        return self.cost_s > costly_s and time.monotonic() - self.at < _REST * self.cost_s


class Recent(Generic[T]):
    """Forgets the least recently used, once their weights exceed `room`."""

    def __init__(self, room: int) -> None:
        self.room = room
        self._lock = threading.Lock()
        self._kept: OrderedDict[str, tuple[Kept[T], int]] = OrderedDict()
        self._weight = 0

    def get(self, key: str) -> Kept[T] | None:
        with self._lock:
            if key not in self._kept:
                return None
            self._kept.move_to_end(key)
            return self._kept[key][0]

    def put(self, key: str, kept: Kept[T], weight: int = 1) -> None:
        with self._lock:
            self._weight += weight - self._kept.pop(key, (None, 0))[1]
            self._kept[key] = kept, weight
            while self._weight > self.room and len(self._kept) > 1:
                self._weight -= self._kept.popitem(last=False)[1][1]


class Watch:
    def __init__(self, app: App) -> None:
        self._app = app
        self._glances: Recent[Glance] = Recent(_GLANCES)
        self._snapshots: Recent[Snapshot] = Recent(_STEPS)
        self._sweeping = threading.Lock()
        self._swept: Kept[list[RunRef]] | None = None

    def glance(self, run: Run) -> Glance | None:
        return next(self.glances([run.ref]))

    def glimpse(self, run: Run, steps: Sequence[str]) -> Glance | None:
        """A glance at these steps alone, which costs the same however many others the run has."""
        try:
            with run.verified() as state:
                return glance_at(state, steps)
        except RunNotFound:
            return None

    def submitter(self, run: Run) -> str | None:
        """Verifies at most a page, however long the run. Returns None if that does not tell."""
        node = self._app.link.node
        with node.replicas.hold(run.ref) as replica:
            mark = replica.mark
            if (page := node.ledger.read(run.ref, mark)).length < 0:
                return None
            replica.follow(Sequel(mark, page))
            return None if replica.state.started_ms is None else replica.state.start.grant.principal

    def glances(self, runs: Sequence[RunRef]) -> Iterator[Glance | None]:
        for run, tip in zip(runs, self._tips(runs), strict=True):
            if (kept := self._glances.get(run.id)) and tip and kept.tip == tip:
                yield kept.value
                continue
            try:
                with Run(self._app.link, run).verified() as state:
                    glance, final = glance_at(state), not state.unknown_keys
            except RunNotFound:
                glance = None
            if glance:
                self._glances.put(run.id, Kept(glance, tip if final else None, 0, 0))
            yield glance

    def snapshot(self, run: Run, *, patient: bool = False) -> Snapshot | None:
        """Of a large run, a `patient` caller takes one that is a moment old, so that many viewers cost as one."""
        kept = self._snapshots.get(run.id)
        resting = kept is not None and kept.rests(_COSTLY_SNAPSHOT_S)
        if kept and patient and resting:
            return kept.value
        [tip] = self._tips([run.ref])
        fresh = kept and (kept.value.report["ended"] or resting or time.monotonic() - kept.at < _NOTICES_S)
        if kept and fresh and tip and kept.tip == tip:
            return kept.value
        with run.verified() as state:
            began = time.thread_time()
            # The report comes first, since it may bring the state further up to date.
            report = run.show()
            if not (glance := glance_at(state)):
                return None
            snapshot, tip = snapshot_of(state, glance, report), None if state.unknown_keys else tip
            # Large values weigh as much as many steps.
            weight = 100 + len(report["steps"]) + sum(len(step.result) for step in state.steps.values()) // 1000
        self._snapshots.put(run.id, Kept(snapshot, tip, time.monotonic(), time.thread_time() - began), weight)
        self._glances.put(run.id, Kept(glance, tip, 0, 0))
        return snapshot

    def newest(
        self,
        status: str | None,
        labels: dict[str, str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[tuple[Listed, Glance | None]]:
        link, name, after = self._app.link, self._app.name, None
        while page := client.newest(
            link, name, status=status, labels=labels, since=since, until=until, after=after, limit=_PAGE
        ):
            yield from zip(page, self.glances([listed.run for listed in page]), strict=True)
            if len(page) < _PAGE:
                return
            after = page[-1].run.id

    def needy(self) -> list[Glance]:
        """The runs that need a person, the oldest first. Failed ones come last, since nothing waits on them."""
        with self._sweeping:
            if self._swept and self._swept.rests(_COSTLY_SWEEP_S):
                return [glance for glance in self.glances(self._swept.value) if glance and glance.needs]
            began, seen, found = time.thread_time(), 0, {}
            for status in ("running", "waiting", "in_doubt", "failed"):
                for listed, glance in islice(self.newest(status), _FAILED if status == "failed" else None):
                    seen += 1
                    self._glances.room = max(self._glances.room, _GLANCES + seen)
                    if glance and glance.needs:
                        found[status == "failed", listed.started_us, listed.run] = glance
            self._glances.room = _GLANCES + seen
            order = sorted(found)
            self._swept = Kept([run for _, _, run in order], None, time.monotonic(), time.thread_time() - began)
            return [found[key] for key in order]

    def _tips(self, runs: Sequence[RunRef]) -> list[bytes | None]:
        """Names each ledger by its last line, since after a failover one can regrow to the same length."""
        lines = self._app.link.node.ledger.many([("LINDEX", names.keys_of(run).log, -1) for run in runs])
        return [line and blake2b(line, digest_size=16).digest() for line in lines]
