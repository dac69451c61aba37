"""Bounds the attempts under way in a worker, in the order in which they asked, and lets a suspect run alone."""

from collections import deque

from tidegate_workers.fibers import Cell, Fibers


class Slots:
    def __init__(self, fibers: Fibers, total: int) -> None:
        self._fibers = fibers
        self._line: deque[tuple[int, Cell[bool]]] = deque()
        self.total = total
        self.free = total
        self.busy = 0  # all that a drain must wait for
        self.draining = False

    def take(self, *, alone: bool) -> int:
        """Waits for its turn. Returns how many it took, which must be given back."""
        needed = self.total if alone else 1
        if self._line or self.free < needed:
            self._line.append((needed, turn := Cell[bool](self._fibers)))
            turn.take()
        else:
            self.free -= needed
        return needed

    def give_back(self, taken: int) -> None:
        self.free += taken
        while self._line and self._line[0][0] <= self.free:
            wanted, turn = self._line.popleft()
            self.free -= wanted
            turn.give(True)
