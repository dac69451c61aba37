"""A trial's clock, and the parts of a worker that must keep its time for a hung tool to meet its timeout."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from queue import SimpleQueue

from tidegate_workers.calling import Caller, Invocation, Report
from tidegate_workers.fibers import Fibers
from tidegate_workers.threads import Threads

_UNWIND_S = 2.0  # for an async tool to finish being cancelled


class Clock:
    """Runs as a real one does, from any time, and can be put forward."""

    def __init__(self, start: datetime | None) -> None:
        start_us = time.time_ns() // 1000 if start is None else round(start.timestamp() * 1e6)
        self._origin_us = start_us - time.monotonic_ns() // 1000
        self.ahead_us = 0

    def now_us(self) -> int:
        return self._origin_us + time.monotonic_ns() // 1000 + self.ahead_us


class SkippingFibers(Fibers):
    def skip(self, seconds: float) -> None:
        """Brings every timer nearer, and returns once those that are then due have rung."""
        rung = threading.Event()

        def shift() -> None:
            for timer in self._timers:
                timer[0] -= seconds
            self.at(time.monotonic(), rung.set)

        self.soon(shift)
        rung.wait()

    def next_timer_s(self) -> float | None:
        answer: SimpleQueue[float | None] = SimpleQueue()
        self.soon(lambda: answer.put(self._pause_s()))
        return answer.get()


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self._trial_clock = clock

    def time(self) -> float:
        return super().time() + self._trial_clock.ahead_us / 1e6


class _PassingThreads(Threads):
    """A thread for each call, so that none outlives its trial for want of work."""

    def run(self, job: Callable[[], object]) -> None:
        threading.Thread(target=job, name="tidegate-tool", daemon=True).start()


class TrialCaller(Caller):
    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self.threads = _PassingThreads()
        self.calling: list[str] = []
        self._loop = self._own_loop = _Loop(clock)
        self._closing = False
        self._thread = threading.Thread(target=self._spin, name="tidegate-async", daemon=True)
        self._thread.start()

    def start(self, call: Invocation, is_async: bool) -> None:
        def conclude(report: Report) -> None:
            call.conclude(report)
            self.calling.remove(call.tool)

        self.calling.append(call.tool)
        super().start(call._replace(conclude=conclude), is_async)

    def wake(self) -> None:
        """Lets async tools notice that the clock has moved."""
        if self._tasks:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(asyncio.sleep(0.005), self._own_loop).result(_UNWIND_S)

    def close(self) -> None:
        self._closing = True
        self._own_loop.call_soon_threadsafe(self._own_loop.stop)
        self._thread.join(2 * _UNWIND_S)

    def _spin(self) -> None:
        loop = self._own_loop
        while True:
            # A task that a tool started may raise SystemExit, which stops the loop.
            with suppress(BaseException):
                loop.run_forever()
                if self._closing:
                    break
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=_UNWIND_S))
        loop.close()
