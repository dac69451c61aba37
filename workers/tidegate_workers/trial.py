"""What `app.test()` gives: the real kernel, gate, scripts and worker, in this process, on a private Redis."""

import copy
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from tidegate.admission import KnownTool
from tidegate.app import App
from tidegate.continuation.service import Continuation
from tidegate.coordinator.hints import Hint
from tidegate.errors import BadInput
from tidegate.kernel.entries import Claim, Receipt
from tidegate.kernel.seals import RunRef
from tidegate.kernel.steps import Release
from tidegate.ledger.fleet import Fleet, Lease, Member, Roll
from tidegate.ledger.schedule import Schedule
from tidegate.ledger.store import Claimed, Ledger, Settled
from tidegate.link import Link
from tidegate.local.private import PrivateRedis
from tidegate.node import Node
from tidegate.settings import Settings
from tidegate.testing import Point, Trial
from tidegate.tools import Adapted
from tidegate_policies.durations import parse_duration
from tidegate_policies.gate import Gate
from tidegate_policies.problems import suggest
from tidegate_workers.fibers import Lock
from tidegate_workers.headers import Headers
from tidegate_workers.trial_time import Clock, SkippingFibers, TrialCaller

Fakes = Mapping[str, Callable[..., Any]]

_SLOTS = 16
_TICK_S = 0.01
_BLOCKED_S = 2.0  # a tool that takes longer is taken to be blocked, and the clock moves on without it


class _Roster(Fleet):
    def __init__(self, clock: Clock, worker: Member) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self.living = [worker, Member("test-continuation", "continuation")]
        self.dead: list[Member] = []

    def roll(self) -> Roll:
        with self._lock:
            now_ms = self._clock.now_us() // 1000
            living = [Lease(member, now_ms, True) for member in self.living]
            return Roll(now_ms - 1, living + [Lease(member, 0, False) for member in self.dead])

    def kill(self, member: Member) -> None:
        # A claim made in the millisecond of a roll is not judged by it.
        time.sleep(0.002)
        with self._lock:
            self.living.remove(member)
            self.dead.append(member)

    def remove(self, member: Member) -> None:
        self.dead.remove(member)


class _CrashingLedger(Ledger):
    """A doomed attempt is claimed for a worker of its own, so that its crash takes no other step with it."""

    roster: _Roster

    def __init__(self, url: str, clock: Clock) -> None:
        super().__init__(url, clock.now_us)
        self.claims = 0
        self.crashes: dict[str, list[Point]] = {}
        self.claimed: set[str] = set()
        self._doomed: dict[str | None, Member] = {}

    def claim(self, run: RunRef, release: Release, claim: Claim, *more: Any, **options: Any) -> Claimed | None:
        self.claims += 1
        self.claimed.add(claim.step)
        points = self.crashes.get(claim.step)
        if not points or release.call.probe:
            return super().claim(run, release, claim, *more, **options)
        worker = Member(f"crashed-{claim.nonce[:6]}", "worker")
        # On the roster as it claims, and dead only at the chosen point.
        self.roster.living.append(worker)
        claimed = super().claim(run, release, msgspec.structs.replace(claim, worker=worker.id), *more, **options)
        if claimed and (claimed.twin or claimed.overtaken):
            self.roster.kill(worker)
            return claimed
        if claimed and points.pop(0) == "after_effect":
            self._doomed[claim.nonce] = worker
            return claimed
        self.roster.kill(worker)
        return None

    def settle(self, run: RunRef, release: Release, receipt: Receipt, sealed: bytes, **options: Any) -> Settled:
        if worker := self._doomed.pop(receipt.nonce, None):
            self.roster.kill(worker)
            return Settled(eventful=bool(options.get("draft")), untaken=1)
        return super().settle(run, release, receipt, sealed, **options)


class _Handover:
    """Stands where the broker would, and gives each hint straight to the worker."""

    headers: Headers

    def __init__(self) -> None:
        self.under_way: list[object] = []

    def send(self, hints: Sequence[Hint]) -> None:
        for hint in hints:
            self._spawn(partial(self._serve, hint))

    def send_body(self, run: RunRef) -> None:
        self._spawn(partial(self.headers.advance, run))

    def backlog(self, app: str, queue: str) -> int:
        return 0

    def check(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _serve(self, hint: Hint) -> None:
        if self.headers.serve(hint):
            self.headers.advance(hint.run)

    def _spawn(self, work: Callable[[], None]) -> None:
        def counted() -> None:
            try:
                work()
            finally:
                self.under_way.pop()

        self.under_way.append(work)
        self.headers.fibers.spawn(counted)


class _OpenLink(Link):
    def __init__(self, node: Node) -> None:
        super().__init__(node.settings)
        self._open_node: Node | None = node

    @property
    def node(self) -> Node:
        if self._open_node is None:
            raise BadInput("this run was made by app.test(), and is gone with its block.")
        return self._open_node

    def close(self) -> None:
        self._open_node = None


class _Trial(Trial):
    def __init__(self, app: App, folder: Path, url: str, clock: Clock) -> None:
        self.name = app.name
        self._app = app
        self._clock = clock
        settings = Settings(folder / "home", url)
        member = Member("test-worker", "worker", app.name, app.queues, _SLOTS)
        roster, self._handover = _Roster(self._clock, member), _Handover()
        self._ledger = ledger = _CrashingLedger(url, self._clock)
        self._fibers = fibers = SkippingFibers(ledger.wire.trip)
        ledger.trip, ledger.roster = fibers.trip, roster
        self._node = Node(settings, Ledger(url, self._clock.now_us), self._handover)
        inner = Node(settings, ledger, self._handover, lambda: Lock(fibers))
        self._node.fleet = inner.fleet = roster
        self._handover.headers = Headers(app, inner, fibers, member.id, member.queues, _SLOTS)
        self._handover.headers.attempts.caller = self._caller = TrialCaller(clock)
        self._link = _OpenLink(self._node)
        self._continuation = Continuation(self._node)
        self._ticking = threading.Lock()
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._continue, name="tidegate-test", daemon=True)
        self._thread.start()

    @property
    def link(self) -> Link:
        return self._link

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._clock.now_us() / 1e6, UTC)

    def crash(self, step: str, at: Point = "after_effect", *, times: int = 1) -> None:
        if at not in ("before_effect", "after_effect"):
            raise BadInput(f'a crash comes "before_effect" or "after_effect", not {at!r}.')
        if times < 1:
            raise BadInput("a crash comes at least once.")
        self._ledger.crashes.setdefault(step, []).extend([at] * times)

    def advance(self, duration: str | timedelta) -> None:
        try:
            left_us = (
                (parse_duration(duration) * 1000) if isinstance(duration, str) else duration // timedelta.resolution
            )
        except ValueError as error:
            raise BadInput(str(error)) from None
        if left_us < 0:
            raise BadInput("the clock moves only forward.")
        quiet = self.settle()
        while left_us > 0:
            next_us = self._next_stop_us(quiet)
            step_us = left_us if next_us is None else min(left_us, max(1000, next_us))
            with self._ticking:
                # A roll is a millisecond behind, and would miss what has only just fallen due.
                self._clock.ahead_us += step_us + 1000
                self._caller.wake()
                self._fibers.skip(step_us / 1e6)
            left_us -= step_us
            quiet = self.settle()

    def settle(self) -> bool:
        headers = self._handover.headers
        progress, since = self._ledger.claims, time.monotonic()
        while True:
            idle = not (self._handover.under_way or headers.slots.busy or self._ledger.roster.dead)
            if not self._tick() and idle and not (self._handover.under_way or headers.slots.busy):
                return True
            if self._ledger.claims != progress or not self._caller.calling:
                progress, since = self._ledger.claims, time.monotonic()
            elif time.monotonic() - since > _BLOCKED_S:
                return False
            time.sleep(0.001)

    def _next_stop_us(self, quiet: bool) -> int | None:
        if quiet:
            due_ms = Schedule(self._node.ledger).next_due_ms()
            return None if due_ms is None else due_ms * 1000 - self._clock.now_us()
        # Straight to the blocked call's deadline, since each stop on the way would wait for the tool again.
        timer_s = self._fibers.next_timer_s()
        return None if timer_s is None else round(timer_s * 1e6)

    def _require_crashes_met(self) -> None:
        """A test whose crash names no step would pass, and prove nothing."""
        claimed = self._ledger.claimed
        for step in self._ledger.crashes.keys() - claimed:
            raise BadInput(f'the crash of "{step}" never came: no such step was attempted.{suggest(step, claimed)}')

    def _offered(self) -> tuple[Mapping[str, KnownTool], Gate]:
        return self._app.tools, self._app.gate

    def _tick(self) -> bool:
        with self._ticking:
            return self._continuation.tick(self._node.fleet.roll())

    def _continue(self) -> None:
        while not self._over.wait(_TICK_S):
            self._tick()

    def _close(self) -> None:
        self._over.set()
        self._thread.join()
        self._fibers.stop()
        self._caller.close()
        self._ledger.redis.close()
        self._node.close()


@contextmanager
def trial(app: App, tools: Fakes, probes: Fakes, now: datetime | None) -> Iterator[Trial]:
    if now is not None and now.tzinfo is None:
        raise BadInput(f"{now.isoformat()} has no time zone. Give one, such as UTC.")
    faked = _with_fakes(app, tools, probes)
    # The checker is imported on first use, which should be part of the set-up and not of a test's first run.
    for module in ("tidegate.plans.library", "networkx"):
        import_module(module)
    with ExitStack() as stack:
        # Not TMPDIR, whose path may be too long for a socket.
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="tidegate-", dir="/tmp")))
        running = _Trial(faked, folder, stack.enter_context(PrivateRedis(folder / "redis")).url, Clock(now))
        stack.callback(running._close)
        stack.enter_context(app.using(running.link))
        yield running
        running._require_crashes_met()


def _with_fakes(app: App, tools: Fakes, probes: Fakes) -> App:
    """A fake has the real tool's types, impact and limits, so that the gate and recovery treat it alike."""
    _ = app.gate
    faked = copy.copy(app)
    faked.tools = {name: copy.copy(tool) for name, tool in app.tools.items()}
    for name in (*tools, *probes):
        if name not in faked.tools:
            raise BadInput(f'the app "{app.name}" has no tool "{name}" to replace.{suggest(name, faked.tools)}')
    for name, fake in tools.items():
        tool = faked.tools[name]
        tool.body = tool.companion(fake, "its fake")
        # The real probe would ask the real provider about an effect that was only faked.
        tool.probe = tool.probe and Adapted(partial(_cannot_tell, name))
    for name, fake in probes.items():
        faked.tools[name].reconcile(fake)
    return faked


def _cannot_tell(tool: str) -> None:
    raise LookupError(f'the tool is faked and its probe is not; give app.test(probes={{"{tool}": …}})')
