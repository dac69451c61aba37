"""Publishes a worker's hints from a thread of its own, so that no slot waits for the broker."""

import threading
from collections.abc import Sequence
from queue import SimpleQueue

from tidegate.coordinator.hints import Courier, Hint
from tidegate.kernel.seals import RunRef


class Outbox:
    def __init__(self, courier: Courier) -> None:
        self._courier = courier
        self._letters: SimpleQueue[Hint | RunRef | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._deliver, name="tidegate-outbox", daemon=True)
        self._thread.start()

    def send(self, hints: Sequence[Hint]) -> None:
        for hint in hints:
            self._letters.put(hint)

    def send_body(self, run: RunRef) -> None:
        self._letters.put(run)

    def backlog(self, app: str, queue: str) -> int:
        return self._courier.backlog(app, queue)

    def check(self) -> None:
        self._courier.check()

    def close(self) -> None:
        self._letters.put(None)
        self._thread.join(2)

    def _deliver(self) -> None:
        while True:
            letters = [self._letters.get(), *(self._letters.get() for _ in range(self._letters.qsize()))]
            if hints := [letter for letter in letters if isinstance(letter, Hint)]:
                self._courier.send(hints)
            for run in {letter for letter in letters if isinstance(letter, RunRef)}:
                self._courier.send_body(run)
            if None in letters:
                return
