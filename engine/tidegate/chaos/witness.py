"""A file outside the ledger, to which every process of a campaign appends what it really did."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

# "declined" is Retry or Fail, the tool's word that it did nothing. Only a probe ends "absent".
Ending = Literal["returned", "declined", "raised", "absent"]


class Began(msgspec.Struct, frozen=True, tag=True):
    id: str
    at_s: float
    pid: int
    run: str
    step: str
    tool: str
    kind: Literal["read", "effect", "probe"]
    key: str
    args: str  # a digest
    deadline_s: float
    window_s: float  # for how long the provider knows the key; 0 unless the tool is idempotent


class Ended(msgspec.Struct, frozen=True, tag=True):
    id: str
    at_s: float
    how: Ending
    result: str | None = None  # an effect's, as JSON


class Released(msgspec.Struct, frozen=True, tag=True):
    run: str
    wave: int
    at_s: float


class Resent(msgspec.Struct, frozen=True, tag=True):
    run: str


class Sprung(msgspec.Struct, frozen=True, tag=True):
    """A process has carried out an order."""

    order: str
    at_s: float
    pid: int


Note = Began | Ended | Released | Resent | Sprung
_decode = msgspec.json.Decoder(Note).decode


@dataclass
class Seen:
    """One call of a tool or a probe."""

    began: Began
    ended: Ended | None = None

    @property
    def how(self) -> Ending | None:
        return self.ended.how if self.ended else None


class Pen:
    def __init__(self, folder: Path) -> None:
        self._file = os.open(folder / "witness", os.O_WRONLY | os.O_APPEND)

    def write(self, note: Note) -> None:
        # One unbuffered write, which outlives a SIGKILL. The first break fences off a line that a kill has torn.
        os.write(self._file, b"\n" + msgspec.json.encode(note) + b"\n")


class Witness:
    """What has been written so far."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "witness"
        self._path.touch()
        self._offset = 0
        self.calls: defaultdict[str, list[Seen]] = defaultdict(list)  # by run, in the order in which they began
        self.open: dict[str, Seen] = {}
        self.begun = 0
        self.released_s: defaultdict[str, dict[int, float]] = defaultdict(dict)  # by run and wave
        self.resends = 0
        self.sprung: dict[str, Sprung] = {}

    def catch_up(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            whole, _, _ = file.read().rpartition(b"\n")
        self._offset += len(whole)
        for line in filter(None, whole.split(b"\n")):
            with suppress(msgspec.DecodeError):
                self._absorb(_decode(line))

    def _absorb(self, note: Note) -> None:
        match note:
            case Began():
                self.open[note.id] = seen = Seen(note)
                self.calls[note.run].append(seen)
                self.begun += 1
            case Ended():
                self.open.pop(note.id).ended = note
            case Released():
                self.released_s[note.run][note.wave] = note.at_s
            case Resent():
                self.resends += 1
            case Sprung():
                self.sprung[note.order] = note
