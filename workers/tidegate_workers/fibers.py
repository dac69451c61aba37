"""Runs a worker's own code as greenlets on one thread, so that their Redis commands share a trip and an fsync.

With a thread for each slot, a step spent most of its time handing the GIL back and forth. Tools never run here.
"""

import heapq
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from greenlet import getcurrent, greenlet

from tidegate.errors import Unavailable
from tidegate.ledger.wire import Command, Trip
from tidegate.logs import log_crash

T = TypeVar("T")
_MAX_IDLE = 256

log = logging.getLogger(__name__)


class Cell(Generic[T]):
    """A value that one fiber waits for. Any thread may give it, and the first to do so stands."""

    __slots__ = ("_fibers", "_given", "_waiter")

    def __init__(self, fibers: "Fibers") -> None:
        self._fibers = fibers
        self._given: list[T] = []
        self._waiter: greenlet | None = None

    def give(self, value: T) -> None:
        self._given.append(value)
        self._fibers.soon(self._wake)

    def take(self, until: float | None = None) -> T | None:
        """Returns None if the monotonic clock reaches `until` first."""
        if not self._given:
            timer = None if until is None else self._fibers.at(until, self._wake)
            self._waiter = getcurrent()
            self._fibers.pause()
            if timer:
                self._fibers.cancel(timer)
        return self._given[0] if self._given else None

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter is not None:
            waiter.switch()


class Lock:
    """Fair, and for fibers alone."""

    def __init__(self, fibers: "Fibers") -> None:
        self._fibers = fibers
        self._held = False
        self._line: deque[Cell[bool]] = deque()

    def __enter__(self) -> None:
        if self._held:
            self._line.append(turn := Cell[bool](self._fibers))
            turn.take()
        self._held = True

    def __exit__(self, *_: object) -> None:
        if self._line:
            self._line.popleft().give(True)
        else:
            self._held = False


class Fibers:
    def __init__(self, send: Trip) -> None:
        self._send = send
        self._inbox: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._requests: list[tuple[greenlet, Sequence[Command], bool]] = []
        self._timers: list[list[Any]] = []
        self._cancelled = 0
        self._order = count()
        self._idle: list[greenlet] = []
        self._beginners: list[greenlet] = []
        self._thread = threading.Thread(target=self._loop, name="tidegate-fibers", daemon=True)
        self._thread.start()

    def spawn(self, work: Callable[[], object]) -> None:
        """Safe from any thread."""
        self.soon(lambda: self._idle_fiber().switch(work))

    def begin(self, work: Callable[[], object]) -> None:
        """From a fiber, which goes on as soon as the new one waits. So the new one's commands are sent first."""
        self._beginners.append(getcurrent())
        self._idle_fiber().switch(work)

    def soon(self, callback: Callable[[], object]) -> None:
        self._inbox.put(callback)

    def stop(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    def gather(self, works: Iterable[Callable[[], T]]) -> list[T]:
        """Runs all at once, the first in this fiber. The others must not raise."""
        first, *others = works
        cells: list[Cell[Any]] = [Cell(self) for _ in others]
        for cell, work in zip(cells, others, strict=True):
            self.spawn(lambda cell=cell, work=work: cell.give(work()))  # type: ignore[misc]
        results: list[Any] = [first(), *(cell.take() for cell in cells)]
        return results

    def sleep(self, seconds: float) -> None:
        Cell(self).take(time.monotonic() + seconds)

    def trip(self, commands: Sequence[Command], confirm: bool = False) -> tuple[list[Any], bool]:
        self._requests.append((getcurrent(), commands, confirm))
        answer: tuple[list[Any], bool] = self.pause()
        return answer

    def pause(self) -> Any:
        return (self._beginners.pop() if self._beginners else self._hub).switch()

    def at(self, when: float, callback: Callable[[], object]) -> list[Any]:
        timer = [when, next(self._order), callback]
        heapq.heappush(self._timers, timer)
        return timer

    def cancel(self, timer: list[Any]) -> None:
        timer[2] = None
        self._cancelled += 1
        if self._cancelled > 1000 + len(self._timers) // 2:
            self._timers = sorted(timer for timer in self._timers if timer[2])
            self._cancelled = 0

    def _idle_fiber(self) -> greenlet:
        return self._idle.pop() if self._idle else greenlet(self._serve, self._hub)

    def _serve(self, work: Callable[[], object]) -> None:
        while True:
            try:
                work()
            except Exception as error:
                log_crash(log, "a worker's task crashed", error)
            if len(self._idle) >= _MAX_IDLE and not self._beginners:
                return
            self._idle.append(getcurrent())
            del work
            work = self.pause()

    def _loop(self) -> None:
        self._hub = getcurrent()
        while True:
            with suppress(Empty):
                callback = self._inbox.get(not self._requests, self._pause_s())
                while callback is not None:
                    callback()
                    callback = self._inbox.get_nowait()
                return
            now = time.monotonic()
            while self._timers and self._timers[0][0] <= now:
                if callback := heapq.heappop(self._timers)[2]:
                    callback()
            if self._requests:
                self._make_trip()

    def _pause_s(self) -> float | None:
        while self._timers and not self._timers[0][2]:
            heapq.heappop(self._timers)
        return max(0.0, self._timers[0][0] - time.monotonic()) if self._timers else None

    def _make_trip(self) -> None:
        requests, self._requests = self._requests, []
        try:
            replies, confirmed = self._send(
                [command for _, commands, _ in requests for command in commands], any(each[2] for each in requests)
            )
        except Exception as error:
            for fiber, _, _ in requests:
                fiber.throw(Unavailable, Unavailable(str(error)))
            return
        start = 0
        for fiber, commands, _ in requests:
            fiber.switch((replies[start : start + len(commands)], confirmed))
            start += len(commands)
