"""Remembers which steps need a look, so that a decision costs what is new and not what the run holds."""

import heapq
from collections import Counter, OrderedDict, defaultdict

from tidegate.kernel.moves import Awaited, Probe, Try


class Agenda:
    """Holds no truth: a step that is looked at needlessly, or twice, gets the same answer."""

    def __init__(self) -> None:
        self._now: OrderedDict[str, None] = OrderedDict()
        self._timers: list[tuple[int, str]] = []
        self._deferred: dict[str, int] = {}
        self._queues: dict[str, str] = {}
        self.awaiting: dict[str, Awaited] = {}
        self.awaited: Counter[Awaited] = Counter()
        self.ready: defaultdict[str, OrderedDict[str, Try | Probe]] = defaultdict(OrderedDict)

    def touch(self, step: str) -> None:
        self.forget(step)
        self._now[step] = None

    def forget(self, step: str) -> None:
        self._deferred.pop(step, None)
        if on := self.awaiting.pop(step, None):
            self.awaited[on] -= 1
        if (queue := self._queues.pop(step, None)) is not None:
            del self.ready[queue][step]

    def line_up(self, step: str, queue: str, move: Try | Probe) -> None:
        self._queues[step] = queue
        self.ready[queue][step] = move

    def note(self, step: str, on: Awaited) -> None:
        self.awaiting[step] = on
        self.awaited[on] += 1

    def defer(self, step: str, until_ms: int) -> None:
        self._deferred[step] = until_ms
        heapq.heappush(self._timers, (until_ms, step))

    def ring(self, now_ms: int) -> None:
        while (first := self.next_ms()) is not None and first <= now_ms:
            self.touch(heapq.heappop(self._timers)[1])

    def take(self) -> str | None:
        """Hands over a step that needs a look. The caller touches it again if it still does."""
        return self._now.popitem(last=False)[0] if self._now else None

    def next_ms(self) -> int | None:
        while self._timers:
            until_ms, step = self._timers[0]
            if self._deferred.get(step) == until_ms:
                return until_ms
            heapq.heappop(self._timers)
        return None
