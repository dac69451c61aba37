"""Orders the three levels of impact, which are also the levels of intent."""

from typing import Literal

Impact = Literal["observe", "operate", "override"]
IMPACTS: tuple[Impact, ...] = ("observe", "operate", "override")


def exceeds(impact: Impact, ceiling: Impact) -> bool:
    return IMPACTS.index(impact) > IMPACTS.index(ceiling)
