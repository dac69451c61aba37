"""Exports a ledger, and verifies one with public keys alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from tidegate.kernel.entries import encode
from tidegate.kernel.fold import fold
from tidegate.kernel.seals import FORMAT, RunRef, Trust, extend
from tidegate.kernel.state import Fault, RunState


class Exported(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One line of an export."""

    format: int
    app: str
    run: str
    position: int
    of: int  # how many entries the export has, so that one cut short shows it
    frontier: str  # after this entry, so that an edit shows where it is and not only at the next decision
    at: int = 0
    key: str = ""
    signature: str = ""
    entry: msgspec.Raw = msgspec.Raw()
    malformed: bytes | None = None  # the whole stored line, where it has no such parts

    @property
    def line(self) -> bytes:
        if self.malformed is not None:
            return self.malformed
        return f"{self.at} {self.key} {self.signature} ".encode() + msgspec.json.format(bytes(self.entry), indent=-1)

    def line_after(self, frontier: str) -> bytes:
        """Undoes another JSON writer's spelling of strings and numbers, if that gives the recorded frontier."""
        line = self.line
        if self.malformed is not None or extend(frontier, line) == self.frontier:
            return line
        entry = msgspec.Raw(encode(msgspec.json.decode(self.entry)))
        respelt = msgspec.structs.replace(self, entry=entry).line
        return respelt if extend(frontier, respelt) == self.frontier else line


@dataclass(frozen=True)
class Verification:
    app: str | None
    id: str | None
    entries: int
    frontier: str
    status: str | None
    finished: bool  # whole, sound and ended
    fault: Fault | None  # the first bad entry

    @property
    def sound(self) -> bool:
        return self.fault is None


def export_lines(run: RunRef, lines: Iterable[tuple[int, bytes]]) -> Iterator[str]:
    frontier = ""
    for position, (length, line) in enumerate(lines):
        frontier = extend(frontier, line)
        row = Exported(FORMAT, run.app, run.id, position, length, frontier)
        try:
            at, key, signature, body = line.split(b" ", 3)
            whole = msgspec.structs.replace(
                row, at=int(at), key=key.decode(), signature=signature.decode(), entry=msgspec.Raw(body)
            )
            if whole.line == line:
                yield encode(whole).decode() + "\n"
                continue
        except (ValueError, RecursionError):
            pass
        yield encode(msgspec.structs.replace(row, malformed=line)).decode() + "\n"


def verdict_on(state: RunState, whole: bool) -> Verification:
    fault = min(state.faults, key=lambda fault: fault.position, default=None)
    finished = whole and fault is None and state.end is not None
    status = None if state.started_ms is None else state.status
    return Verification(
        state.run.app or None, state.run.id or None, state.seen, state.frontier, status, finished, fault
    )


def verify_export(lines: Iterable[str], trust: Trust) -> Verification:
    return verdict_on(*fold_export(lines, trust))


def fold_export(lines: Iterable[str], trust: Trust) -> tuple[RunState, bool]:
    """Verifies up to the first bad entry. Returns the state, and whether the export had all that it says it has."""
    state = RunState(RunRef("", ""))
    expected = 0
    for position, text in enumerate(line for line in lines if line.strip()):
        try:
            row = msgspec.json.decode(text.removeprefix("\ufeff"), type=Exported)
            line = row.line_after(state.frontier)
        except (ValueError, RecursionError):
            return _broken(state, position, "it is not a line of an export; was the file cut short or indented?")
        if not position:
            state, expected = RunState(RunRef(row.app, row.run)), row.of
        if row.format != FORMAT:
            return _broken(state, position, f"it has the format {row.format}, which this release cannot read")
        if (row.app, row.run) != state.run:
            return _broken(state, position, "it belongs to another run")
        if row.position != position or row.of != expected or position >= expected:
            return _broken(state, position, "it is out of place: an entry was removed, added or moved")
        fold(state, line, trust)
        if state.faults:
            return state, False
        if state.frontier != row.frontier:
            return _broken(state, position, "it was edited: it does not give the frontier that it records")
    return (state, state.seen == expected) if state.seen else _broken(state, 0, "the file is empty")


def _broken(state: RunState, position: int, reason: str) -> tuple[RunState, bool]:
    state.faults.append(Fault(position, reason))
    return state, False
