"""Counts the work under way in a worker, lets a suspect run alone, and tells when a drain is over."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Slots:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._busy = 0
        self._attempts = 0
        self._suspects = 0  # waiting or running
        self.draining = False

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Covers anything that a drain must wait for."""
        with self._changed:
            self._busy += 1
        try:
            yield
        finally:
            with self._changed:
                self._busy -= 1
                if self.draining:
                    self._changed.notify_all()

    @contextmanager
    def attempt(self, *, alone: bool) -> Iterator[None]:
        with self._changed:
            self._suspects += alone
            self._changed.wait_for(lambda: not (self._attempts if alone else self._suspects))
            self._attempts += 1
        try:
            yield
        finally:
            with self._changed:
                self._attempts -= 1
                self._suspects -= alone
                if alone or self._suspects:
                    self._changed.notify_all()

    def wait_until_idle(self, timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._busy, timeout_s)
