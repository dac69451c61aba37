"""The three shapes of run, as the widths of their waves.

Every step returns one more than the largest result of the wave before it, so a run's result is its number of waves.
"""

from typing import NamedTuple


class Shape(NamedTuple):
    name: str
    waves: tuple[int, ...]
    runs: int  # in one measurement
    at_once: int

    @property
    def steps(self) -> int:
        return sum(self.waves)


SHAPES = (
    Shape("chain", (1,) * 10, runs=320, at_once=32),
    Shape("agent", (4, 4, 1), runs=320, at_once=32),
    Shape("fan", (200, 1), runs=16, at_once=4),
)


def step(before: list[int]) -> int:
    return max(before, default=0) + 1
