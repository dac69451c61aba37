"""The atomic operations on one run's ledger, each a call of one Lua script."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from redis import Redis
from redis.exceptions import NoScriptError

from tidegate.errors import Unavailable
from tidegate.kernel.entries import DONE, ENDED, Call, Claim, Decision, Input, Receipt, Start, encode
from tidegate.kernel.seals import UNSIGNED, RunRef, line_of
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Release
from tidegate.ledger import names
from tidegate.ledger.changes import changes_of
from tidegate.ledger.cluster import open_wire
from tidegate.ledger.connection import accepted
from tidegate.ledger.scripts import Script, load_scripts
from tidegate.ledger.wire import Command, Trip

# Enough of a line to hold its time in microseconds and its signature or nonce, which no other history shares.
_TIP_BYTES = 120
_LEEWAY_US = 250_000  # by which a drafted time may lie behind Redis's
WATCH_MS = 1000  # after any entry, the continuation service looks at the run within this time


SCRIPTS = load_scripts(
    "common", "read", "commit", "take", "claim", "settle", "reschedule", "ending", "prune", "confirm"
)


class Mark(NamedTuple):
    """How far a reader has come."""

    seen: int = 0
    tip: bytes = b""

    def after(self, lines: Sequence[bytes]) -> "Mark":
        return Mark(self.seen + len(lines), lines[-1][:_TIP_BYTES]) if lines else self


class Page(NamedTuple):
    now_us: int
    length: int  # -1: the reader's history is not the ledger's
    lines: list[bytes]
    position: int = -1  # of the entry that a commit appended

    @property
    def now_ms(self) -> int:
        return self.now_us // 1000


class Sequel(NamedTuple):
    """A page that was read with no replica held, and the mark that it follows."""

    mark: Mark
    page: Page


class Draft(NamedTuple):
    """Where, and with what time, a replica has folded a receipt that the ledger does not have yet."""

    mark: Mark
    at_us: int


class Claimed(NamedTuple):
    position: int
    left_ms: int
    twin: bytes | None = None  # then nothing was claimed
    overtaken: int = 0  # likewise, since the gate judged without a claim that has come since
    sequel: Sequel | None = None  # the claim's own line


@dataclass(slots=True)
class Settled:
    closed: bool = False
    eventful: bool = False  # anything but a timely success, so the run needs a decision now
    following: str | None = None
    untaken: int = 0
    sequel: Sequel | None = None


class Ledger:
    def __init__(self, url: str, clock_us: Callable[[], int] | None = None) -> None:
        """`clock_us` replaces Redis's clock, for tests."""
        self.url = url
        self.wire = open_wire(url)
        self.trip: Trip = self.wire.trip  # a worker sends its fibers' commands together instead
        self.clock_us = clock_us
        self.page_lines = 512

    def read(self, run: RunRef, mark: Mark, wait_ms: int = 0) -> Page:
        """For an agent's run, it can wait up to `wait_ms` for a receipt or a decision."""
        stir = ("XREAD", "BLOCK", wait_ms, "STREAMS", names.stir(run), mark.seen) if wait_ms else None
        return Page(*self._call("read", run, (), {"seen": mark.seen}, b"", mark.tip, first=stir))

    @property
    def redis(self) -> Redis:
        """On a Cluster this is its client, which has the same commands."""
        client: Redis = self.wire.redis
        return client

    def commit(
        self, state: RunState, mark: Mark, entry: Start | Input | Decision, sealed: bytes, kept: Sequence[Call] = ()
    ) -> Page:
        """Appends by compare-and-set. `kept` are the first calls of one queue, which the caller will run itself."""
        run = state.run
        keys = names.keys_of(run)
        more_keys = [keys.bell, names.runs(keys.shard, run.app), names.apps(keys.shard), names.stir(run)]
        given: dict[str, Any] = {"seen": mark.seen, "id": run.id} | changes_of(state, entry, sealed, kept)
        more_keys += [names.todo(run, given["wave"], todo["queue"]) for todo in given.get("todo", ())]
        # Nobody is told of a start, an input or an end that a failover could undo.
        confirm = not isinstance(entry, Decision) or entry.status in ENDED
        page = Page(*self._call("commit", run, more_keys, given, sealed, mark.tip, confirm=confirm))
        if mark.seen + len(page.lines) == page.position:
            page.lines.append(line_of(page.now_us, sealed))
        return page

    def take(
        self,
        run: RunRef,
        wave: int,
        queue: str,
        count: int,
        position: int | None = None,
        sent_ms: int = 0,
        step: str | None = None,
        known: str | None = None,
    ) -> tuple[list[str], bytes | None]:
        """Returns steps that nobody has taken and, given its position, the wave's decision unless it is `known`."""
        keys = (names.todo(run, wave, queue), names.served(names.keys_of(run).shard))
        given: dict[str, Any] = {"count": count, "step": step or False}
        if position is not None:
            given.update(position=position, sent=sent_ms, queue=f"{run.app}/{queue}", known=known or "")
        steps, line = self._call("take", run, keys, given)
        return [step.decode(errors="replace") for step in steps], line

    def untaken(self, run: RunRef, wave: int, queue: str) -> int:
        return int(self.many([("LLEN", names.todo(run, wave, queue))])[0])

    def ending(self, run: RunRef, wait_ms: int = 0) -> bytes | None:
        """Returns the line that ended the run, waiting up to `wait_ms` for one."""
        line: bytes | None = self._call("ending", run, (), {})
        if line is None and wait_ms:
            bell = ("XREAD", "BLOCK", wait_ms, "STREAMS", names.keys_of(run).bell, 0)
            line = self._call("ending", run, (), {}, first=bell)
        return line

    def claim(
        self,
        run: RunRef,
        release: Release,
        claim: Claim,
        identity: str | None = None,
        tip: bytes = b"",
        with_sequel: bool = False,
        again: bool = False,
    ) -> Claimed | None:
        """`tip` is that of the history in which the gate found the claim's grounds. `again`: it may have been sent."""
        call = release.call
        given = {"step": call.step, "release": release.name, "nonce": claim.nonce, "timeout": call.timeout_ms}
        if identity:
            given.update(identity=identity, supersedes=call.supersedes or "")
        if claim.grounds:
            given.update(seen=claim.grounds.seen, stale=claim.grounds.until_ms or False)
        if call.before_ms is not None:
            given["before"] = call.before_ms
        if again:
            given["since"] = release.position
        if with_sequel:
            given["tip"] = _TIP_BYTES
        keys = (names.held(names.keys_of(run).shard, claim.worker),)
        line = b" ".join((UNSIGNED, UNSIGNED, encode(claim)))
        claimed = self._call("claim", run, keys, given, line, tip, confirm=claim.impact != "observe")
        match claimed:
            case [position, left_ms, _, _, bytes(before), now_us]:
                page = Page(now_us, position + 1, [line_of(now_us, line)])
                return Claimed(position, left_ms, sequel=Sequel(Mark(position, before), page))
        return Claimed(*claimed[:4]) if claimed else None

    def settle(
        self,
        run: RunRef,
        release: Release,
        receipt: Receipt,
        sealed: bytes,
        *,
        worker: str,
        position: int = 0,
        effect: bool = False,
        take: bool = False,
        mark: Mark | None = None,
        draft: Draft | None = None,
    ) -> Settled:
        """Records a receipt. `position` is its claim's; `take` asks for the wave's next step in the same trip.

        With a `mark`, a receipt that closes its wave also brings back the entries since. One that does not land
        as its `draft` says is recorded all the same, and is eventful.
        """
        keys = [names.held(names.keys_of(run).shard, worker), names.todo(run, release.wave, release.call.queue)]
        if release.call.once:
            keys.append(names.stir(run))
        mark = draft.mark if draft else mark
        given = {
            "step": receipt.step,
            "release": receipt.release,
            "nonce": receipt.nonce or False,
            "position": position,
            "success": receipt.outcome == "done",
            "effect": effect,
            "happened": effect and receipt.outcome in DONE,
            "take": take,
            "seen": mark.seen if mark else False,
        }
        if draft:
            given.update(drafted=draft.at_us, leeway=_LEEWAY_US)
        tip = mark.tip if mark else b""
        closed, eventful, following, untaken, page = self._call("settle", run, keys, given, sealed, tip, confirm=effect)
        following = following.decode(errors="replace") if following else None
        sequel = Sequel(mark, Page(*page)) if mark and page else None
        return Settled(bool(closed), bool(eventful), following, untaken, sequel)

    def reschedule(self, run: RunRef, mark: Mark, at_ms: int | None, *, sooner: bool = False) -> None:
        self._call("reschedule", run, (), {"seen": mark.seen, "at": at_ms or False, "sooner": sooner}, b"", mark.tip)

    def prune(self, state: RunState, mark: Mark, tombstone: bytes) -> bool:
        """Frees an ended run and leaves a tombstone, unless an entry has come since `mark`."""
        run = state.run
        given = {"seen": mark.seen, "id": run.id, "indexes": names.indexes(state.start.grant.labels, state.status)}
        keys = (names.runs(names.keys_of(run).shard, run.app),)
        return bool(self._call("prune", run, keys, given, tombstone, mark.tip, confirm=True))

    def confirm(self, marks: Mapping[RunRef, Mark]) -> None:
        """Raises `Unavailable` unless no failover can now undo what was read of these runs."""
        calls = [
            self._arguments((names.keys_of(run).log, names.keys_of(run).board), {"seen": mark.seen}, b"", mark.tip)
            for run, mark in marks.items()
            if mark.seen
        ]
        if calls and not all(self._run_all(SCRIPTS["confirm"], calls, confirm=True)):
            raise Unavailable("a failover of Redis has undone entries that were just read")

    def many(self, commands: Sequence[Command]) -> list[Any]:
        """Runs plain commands in one trip, and returns their raw replies."""
        return accepted(self.url, self.trip(commands)[0]) if commands else []

    def _call(
        self,
        name: str,
        run: RunRef,
        more_keys: Sequence[str],
        given: dict[str, Any],
        *more: bytes,
        confirm: bool = False,
        first: Command | None = None,
    ) -> Any:
        keys = names.keys_of(run)
        given["member"] = keys.member
        given["watch"] = WATCH_MS
        given["page"] = self.page_lines
        all_keys = (keys.log, keys.board, keys.due, *more_keys)
        return self.run_script(SCRIPTS[name], all_keys, given, *more, confirm=confirm, first=first)

    def run_script(
        self,
        script: Script,
        keys: Sequence[str],
        given: dict[str, Any],
        *more: bytes,
        confirm: bool = False,
        first: Command | None = None,
    ) -> Any:
        return self._run_all(script, [self._arguments(keys, given, *more)], confirm=confirm, first=first)[-1]

    def _arguments(self, keys: Sequence[str], given: dict[str, Any], *more: bytes) -> Command:
        if self.clock_us:
            given["stamp"] = str(self.clock_us())
        return (len(keys), *keys, encode(given), *more)

    def _run_all(
        self, script: Script, calls: Sequence[Command], *, confirm: bool, first: Command | None = None
    ) -> list[Any]:
        commands = [("EVALSHA", script.sha, *arguments) for arguments in calls]
        replies, confirmed = self.trip([first, *commands] if first else commands, confirm)
        for reply in replies:
            if isinstance(reply, Exception):
                if NoScriptError in map(type, replies):
                    replies, confirmed = self.trip([("EVAL", script.source, *each) for each in calls], confirm)
                accepted(self.url, replies)
                break
        if confirm and not confirmed:
            raise Unavailable("a replica of Redis has not confirmed a write, so a failover could lose it")
        return replies
