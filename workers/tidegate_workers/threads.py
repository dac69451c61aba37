"""Threads for sync tools: as many as are blocked, yet a burst of quick calls wakes only one or two."""

import threading
from collections import deque
from collections.abc import Callable

_IDLE_S = 30.0


class Threads:
    """While a job waits, one thread is on its way to the line. It sends for the next before it starts a job."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: deque[Callable[[], object]] = deque()
        self._asleep: list[threading.Lock] = []
        self._coming = False

    def run(self, job: Callable[[], object]) -> None:
        """The job must not raise."""
        with self._lock:
            self._jobs.append(job)
            self._send_for_one()

    def _send_for_one(self) -> None:
        if self._coming or not self._jobs:
            return
        if self._asleep:
            self._asleep.pop().release()
        else:
            threading.Thread(target=self._serve, name="tidegate-tool", daemon=True).start()
        self._coming = True

    def _serve(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        sent_for = True
        while True:
            with self._lock:
                self._coming &= not sent_for
                job = self._jobs.popleft() if self._jobs else None
                if job is None:
                    self._asleep.append(bell)
                self._send_for_one()
            sent_for = job is None
            if job is not None:
                job()
            elif not bell.acquire(timeout=_IDLE_S):
                with self._lock:
                    if bell in self._asleep:
                        self._asleep.remove(bell)
                        return
                bell.acquire()
