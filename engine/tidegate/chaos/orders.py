"""Faults that a process must commit itself. Each is a file in the campaign's folder, taken by one process only."""

import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from tidegate.chaos.witness import Pen, Sprung

Point = Literal[
    "between release and publish", "before the claim", "after the claim", "after the call", "after the receipt"
]
Mishap = Literal["lose", "repeat", "delay"]


def run_id(campaign: str, number: int) -> str:
    return f"chaos-{campaign}-{number}"


class Trap(msgspec.Struct, frozen=True, tag=True):
    """Kills the process that reaches a point of a step, in this run or in a child run."""

    run: str
    step: str
    tool: str
    point: Point

    def is_at(self, run: str, step: str, tool: str, point: Point) -> bool:
        is_child = not re.fullmatch(r"chaos-\w+-\d+", run)
        return (self.step, self.tool, self.point) == (step, tool, point) and (run == self.run or is_child)


class Tamper(msgspec.Struct, frozen=True, tag=True):
    """Befalls the next messages that are published."""

    mishap: Mishap
    delay_s: float


Order = Trap | Tamper
_decode = msgspec.json.Decoder(Order).decode


class Orders:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "orders"
        self._folder.mkdir(exist_ok=True)
        self._pen = Pen(folder)

    def give(self, order: Order) -> str:
        """Returns the name under which the witness will hear of it."""
        name = secrets.token_hex(8)
        draft = self._folder.with_name(name)
        draft.write_bytes(msgspec.json.encode(order))
        draft.rename(self._folder / name)
        return name

    def withdraw(self) -> None:
        for path in self._folder.iterdir():
            path.unlink(missing_ok=True)

    def has_trap(self) -> bool:
        return any(isinstance(order, Trap) for _, order in self._pending())

    def take(self, applies: Callable[[Order], bool]) -> Order | None:
        for path, order in self._pending():
            if applies(order):
                with suppress(FileNotFoundError):
                    path.unlink()
                    self._pen.write(Sprung(path.name, time.time(), os.getpid()))
                    return order
        return None

    def _pending(self) -> Iterator[tuple[Path, Order]]:
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                yield path, _decode(path.read_bytes())
