"""Remembers which steps need a look, so that a decision costs what is new and not what the run holds."""

import heapq
from collections import OrderedDict, defaultdict

from tidegate.kernel.recovery import Probe, Try


class Agenda:
    """Holds no truth: a step that is looked at needlessly, or twice, gets the same answer."""

    def __init__(self) -> None:
        self._now: dict[str, None] = {}
        self._timers: list[tuple[int, str]] = []
        self._queues: dict[str, str] = {}
        self.deferred: dict[str, int] = {}
        self.ready: defaultdict[str, OrderedDict[str, Try | Probe]] = defaultdict(OrderedDict)

    def touch(self, step: str) -> None:
        self.forget(step)
        self._now[step] = None

    def forget(self, step: str) -> None:
        self.deferred.pop(step, None)
        if (queue := self._queues.pop(step, None)) is not None:
            del self.ready[queue][step]

    def line_up(self, step: str, queue: str, move: Try | Probe) -> None:
        self._queues[step] = queue
        self.ready[queue][step] = move
        if isinstance(move, Try) and move.repeat_until_ms is not None:
            self.defer(step, move.repeat_until_ms)

    def defer(self, step: str, until_ms: int) -> None:
        self.deferred[step] = until_ms
        heapq.heappush(self._timers, (until_ms, step))

    def due(self, now_ms: int) -> list[str]:
        """Hands over each step that needs a look. The caller touches again any that still does."""
        while (first := self.next_ms()) is not None and first <= now_ms:
            self.touch(heapq.heappop(self._timers)[1])
        steps, self._now = self._now, {}
        return list(steps)

    def next_ms(self) -> int | None:
        while self._timers:
            until_ms, step = self._timers[0]
            if self.deferred.get(step) == until_ms:
                return until_ms
            heapq.heappop(self._timers)
        return None
