"""Bounds the attempts under way in a worker, in the order in which they asked, and lets a suspect run alone."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from tidegate_workers.fibers import Cell, Fibers


class Slots:
    def __init__(self, fibers: Fibers, total: int) -> None:
        self._fibers = fibers
        self._line: deque[tuple[int, Cell[bool]]] = deque()
        self.total = total
        self.free = total
        self.busy = 0  # all that a drain must wait for
        self.draining = False

    @contextmanager
    def working(self) -> Iterator[None]:
        self.busy += 1
        try:
            yield
        finally:
            self.busy -= 1

    @contextmanager
    def attempt(self, *, alone: bool) -> Iterator[None]:
        needed = self.total if alone else 1
        if self._line or self.free < needed:
            self._line.append((needed, turn := Cell[bool](self._fibers)))
            turn.take()
        else:
            self.free -= needed
        try:
            yield
        finally:
            self.free += needed
            while self._line and self._line[0][0] <= self.free:
                wanted, turn = self._line.popleft()
                self.free -= wanted
                turn.give(True)
