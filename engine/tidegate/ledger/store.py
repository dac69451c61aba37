"""The atomic operations on one run's ledger, each a call of one Lua script."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha1
from importlib.resources import files
from typing import Any, NamedTuple

import redis
from redis.exceptions import NoScriptError

from tidegate.kernel.entries import DONE, ENDED, Call, Claim, Decision, Input, Lost, Receipt, Start, Withdrawn, encode
from tidegate.kernel.seals import UNSIGNED, RunRef, name_of
from tidegate.kernel.steps import Release
from tidegate.ledger import names
from tidegate.ledger.connection import connect, reaching, unavailable

# Enough of a line to hold its time in microseconds and its signature or nonce, which no other history shares.
_TIP_BYTES = 120
TODO_TTL_S = 3600
WATCH_MS = 1000  # after any entry, the continuation service looks at the run within this time


class Script(NamedTuple):
    source: bytes
    sha: str

    @classmethod
    def load(cls, name: str) -> "Script":
        source = b"".join((files(__package__) / "lua" / f"{part}.lua").read_bytes() for part in ("common", name))
        return cls(source, sha1(source, usedforsecurity=False).hexdigest())


SCRIPTS = {name: Script.load(name) for name in ("read", "commit", "take", "claim", "settle", "reschedule")}


class Mark(NamedTuple):
    """How far a reader has come."""

    seen: int = 0
    tip: bytes = b""

    def after(self, lines: Sequence[bytes]) -> "Mark":
        return Mark(self.seen + len(lines), lines[-1][:_TIP_BYTES]) if lines else self


class Page(NamedTuple):
    now_ms: int
    length: int  # -1: the reader's history is not the ledger's
    lines: list[bytes]
    position: int = -1  # of the entry that a commit appended


class Claimed(NamedTuple):
    position: int
    left_ms: int


@dataclass(slots=True)
class Settled:
    decide: bool = False  # the wave closed, or the receipt was not a timely success
    following: str | None = None
    untaken: int = 0


class Ledger:
    def __init__(self, url: str, clock_us: Callable[[], int] | None = None) -> None:
        """`clock_us` replaces Redis's clock, for tests."""
        self.url = url
        self.redis: redis.Redis = connect(url)
        self.clock_us = clock_us

    def read(self, run: RunRef, mark: Mark) -> Page:
        return Page(*self._call("read", run, (), {"seen": mark.seen}, b"", mark.tip))

    def commit(
        self, run: RunRef, mark: Mark, entry: Start | Input | Decision, sealed: bytes, kept: Call | None = None
    ) -> Page:
        """Appends by compare-and-set. `kept` is a call that the caller will run itself, so nobody else takes it."""
        keys = names.keys_of(run)
        more_keys = [keys.bell, names.runs(keys.shard, run.app), names.apps(keys.shard)]
        given: dict[str, Any] = {"seen": mark.seen}
        match entry:
            case Start():
                given.update(strict=True, status="running", id=run.id, app=run.app)
            case Input():
                given.update(close=[(entry.says.step, False)])
            case Decision():
                by_queue: defaultdict[str, list[str]] = defaultdict(list)
                for call in sorted(entry.calls, key=lambda call: call is not kept):
                    by_queue[call.queue].append(call.step)
                more_keys += [names.todo(run, entry.wave, queue) for queue in by_queue]
                given.update(
                    strict=bool(entry.verdicts) or not entry.calls,
                    status=entry.status,
                    ended=entry.status in ENDED,
                    close=[
                        (verdict.step, isinstance(verdict, Lost) and verdict.nonce)
                        for verdict in entry.verdicts
                        if isinstance(verdict, Lost | Withdrawn)
                    ],
                    wave=entry.wave,
                    ttl=TODO_TTL_S,
                    release=name_of(run, sealed),
                    todo=[
                        {"steps": steps, "kept": int(kept is not None and kept.queue == queue)}
                        for queue, steps in by_queue.items()
                    ],
                )
        return Page(*self._call("commit", run, more_keys, given, sealed, mark.tip))

    def take(
        self, run: RunRef, wave: int, queue: str, position: int | None = None, sent_ms: int | None = None
    ) -> tuple[str, bytes] | None:
        """Returns a step of the wave that nobody has taken and, given its position, the wave's decision."""
        keys = (names.todo(run, wave, queue), names.served(names.keys_of(run).shard))
        given = {} if position is None else {"position": position, "sent": sent_ms, "queue": f"{run.app}/{queue}"}
        taken = self._call("take", run, keys, given)
        return (taken[0].decode(errors="replace"), taken[-1] or b"") if taken else None

    def claim(self, run: RunRef, release: Release, claim: Claim) -> Claimed | None:
        call = release.call
        given = {"step": call.step, "release": release.name, "nonce": claim.nonce, "timeout": call.timeout_ms}
        if call.repeat_until_ms is not None:
            given["before"] = call.repeat_until_ms
        keys = (names.held(names.keys_of(run).shard, claim.worker),)
        claimed = self._call("claim", run, keys, given, b" ".join((UNSIGNED, UNSIGNED, encode(claim))))
        return Claimed(*claimed) if claimed else None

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
    ) -> Settled:
        """Records a receipt. `position` is its claim's; `take` asks for the wave's next step in the same trip."""
        keys = (names.held(names.keys_of(run).shard, worker), names.todo(run, release.wave, release.call.queue))
        given = {
            "step": receipt.step,
            "release": receipt.release,
            "nonce": receipt.nonce or False,
            "position": position,
            "success": receipt.outcome == "done",
            "effect": effect,
            "happened": effect and receipt.outcome in DONE,
            "take": take,
        }
        decide, following, untaken = self._call("settle", run, keys, given, sealed)
        return Settled(bool(decide), following.decode(errors="replace") if following else None, untaken)

    def reschedule(self, run: RunRef, mark: Mark, at_ms: int | None, *, sooner: bool = False) -> None:
        self._call("reschedule", run, (), {"seen": mark.seen, "at": at_ms or False, "sooner": sooner}, b"", mark.tip)

    def many(self, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Runs plain commands in one trip."""
        with reaching(self.url), self.redis.pipeline(transaction=False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

    def _call(self, name: str, run: RunRef, more_keys: Sequence[str], given: dict[str, Any], *more: bytes) -> Any:
        keys = names.keys_of(run)
        given["member"] = keys.member
        given["watch"] = WATCH_MS
        if self.clock_us:
            given["stamp"] = str(self.clock_us())
        script = SCRIPTS[name]
        arguments = (3 + len(more_keys), keys.log, keys.board, keys.due, *more_keys, encode(given), *more)
        try:
            try:
                return self.redis.execute_command("EVALSHA", script.sha, *arguments)
            except NoScriptError:
                return self.redis.execute_command("EVAL", script.source, *arguments)
        except redis.RedisError as error:
            raise unavailable(self.url, error) from None
