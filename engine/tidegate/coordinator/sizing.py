"""How many header tasks a wave gets. Each goes on to its wave's other steps, and a message costs more than a step."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from tidegate.kernel.entries import Call
from tidegate.ledger.fleet import Fleet

_FEWEST_SLOTS = 32  # assumed, since workers may be on their way
_QUICK_STEPS_PER_HEADER = 50
_FRESH_S = 0.5


class Capacity(NamedTuple):
    workers: int
    slots: int
    quick: frozenset[str]


class Sizing:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._known: dict[tuple[str, str], tuple[Capacity, float]] = {}

    def is_quick(self, app: str, queue: str, calls: Sequence[Call]) -> bool:
        if len(calls) < 2:
            return False
        quick = self._capacity(app, queue).quick
        return all(call.tool in quick and call.attempt == 1 for call in calls)

    def full(self, app: str, queue: str, steps: int) -> int:
        """One for each step that the fleet can run at once."""
        return steps if steps <= _FEWEST_SLOTS else min(steps, max(_FEWEST_SLOTS, self._capacity(app, queue).slots))

    def thin(self, app: str, queue: str, steps: int) -> int:
        """At most one for each worker, which runs the steps in all of its free slots."""
        return max(1, min(steps // _QUICK_STEPS_PER_HEADER, self._capacity(app, queue).workers))

    def _capacity(self, app: str, queue: str) -> Capacity:
        known = self._known.get((app, queue))
        if known is None or time.monotonic() - known[1] > _FRESH_S:
            workers = self._fleet.roll().serving(app, queue)
            quick = frozenset(tool for worker in workers for tool in worker.quick)
            capacity = Capacity(len(workers), sum(worker.slots for worker in workers), quick)
            known = self._known[app, queue] = capacity, time.monotonic()
        return known[0]
