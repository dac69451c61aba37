"""Deals a campaign's runs and faults into rounds. The same seed deals the same rounds."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Literal, get_args

Kind = Literal[
    "worker killed",
    "worker paused",
    "host silent",
    "continuation killed",
    "continuation paused",
    "Redis restarted",
    "broker emptied",
    "message lost",
    "message repeated",
    "message delayed",
    "connections cut",
]
KINDS: tuple[Kind, ...] = get_args(Kind)

# Recovery can be put down to a fault only if it came alone.
_ALONE: tuple[Kind, ...] = (
    "worker killed",
    "worker killed",
    "worker killed",
    "host silent",
    "Redis restarted",
    "Redis restarted",
    "broker emptied",
    "message lost",
    "connections cut",
)
_BURSTS = (3, 4, 5, 6, 6, 7)
_SPREAD_S = 0.1
# A silence outlasts a lease, which makes it by far the slowest fault, so few hands have one in a burst.
_SILENT_BURSTS = 0.2


@dataclass(frozen=True)
class Fault:
    kind: Kind
    after_s: float  # the first fault of its round
    dice: int  # seeds its victim and its length

    @property
    def needs_a_message(self) -> bool:
        return self.kind.startswith(("message", "broker"))


@dataclass(frozen=True)
class Round:
    runs: int
    moment: float  # the share of its runs' calls that begin before the faults
    faults: list[Fault]


def deal(seed: int, runs: int, faults: int) -> list[Round]:
    dice = Random(seed)
    groups: list[list[Kind]] = []
    supply = _groups(dice)
    while faults:
        groups.append(next(supply)[:faults])
        faults -= len(groups[-1])
    count = max(1, min(runs, len(groups)))
    rounds = []
    for index in range(count):
        kinds = [kind for group in groups[index::count] for kind in group]
        dealt = [
            Fault(kind, dice.uniform(0, _SPREAD_S) if at else 0, dice.getrandbits(32)) for at, kind in enumerate(kinds)
        ]
        rounds.append(Round(len(range(index, runs, count)), dice.random(), dealt))
    return rounds


def _groups(dice: Random) -> Iterator[list[Kind]]:
    """Yields hands of 40 faults, each with every kind: nine alone, and the rest in bursts."""
    while True:
        pile: list[Kind] = ["host silent" if dice.random() < _SILENT_BURSTS else "worker killed"]
        pile.extend(kind for kind in KINDS * 3 if kind != "host silent")
        dice.shuffle(pile)
        hand = [[kind] for kind in _ALONE] + [[pile.pop() for _ in range(size)] for size in _BURSTS]
        dice.shuffle(hand)
        yield from hand
