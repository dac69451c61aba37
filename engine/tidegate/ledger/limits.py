"""Holds a tool to its rate and concurrency across the whole fleet. A step that must wait stands in line in Redis."""

from contextlib import suppress
from typing import Any

import msgspec

from tidegate.kernel.program import Limit
from tidegate.kernel.seals import RunRef
from tidegate.ledger import names
from tidegate.ledger.scripts import load_scripts
from tidegate.ledger.store import Ledger

_SCRIPTS = load_scripts("limits", "acquire", "release")
_DUE_AT_ONCE = 200
_SWEPT_AT_ONCE = 1000


class Limits:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def acquire(
        self, name: str, limit: Limit, *, worker: str, permit: str, lasts_ms: int, run: str, hint: bytes, called: bool
    ) -> float | None:
        """Returns the seconds until the call may begin, or None if `hint` now stands in line.

        `hint` is a JSON array that opens with the run and ends with the step.
        """
        given = {"interval": limit.interval_us, "concurrency": limit.concurrency, "lasts": lasts_ms}
        wait_us = self._call("acquire", name, worker, {**given, "permit": permit, "run": run, "called": called}, hint)
        return None if wait_us is None else wait_us / 1e6

    def release(self, name: str, worker: str = "", permit: str | None = None) -> list[bytes]:
        """Returns the hints whose turn has come."""
        return list(self._call("release", name, worker, {"permit": permit or False}))

    def call_due(self, now_ms: int) -> list[bytes]:
        [due] = self._ledger.many([("ZRANGEBYSCORE", names.LIMITS_DUE, "-inf", now_ms, "LIMIT", 0, _DUE_AT_ONCE)])
        return [hint for name in due for hint in self._call_owed(name.decode(errors="replace"))]

    def release_all(self, worker: str) -> list[bytes]:
        key = _held(worker)
        permits, limiters = self._ledger.many([("HKEYS", key), ("HVALS", key)])
        pairs = zip(permits, limiters, strict=False)
        return [hint for permit, name in pairs for hint in self.release(name.decode(), worker, permit.decode())]

    def _call_owed(self, name: str) -> list[bytes]:
        """Clears the line of withdrawn steps when it meets one. A cancelled run's would each waste a whole turn."""
        called = self.release(name)
        if not (withdrawn := self._withdrawn(called)):
            return called
        line = _key("line", name)
        [front] = self._ledger.many([("ZRANGE", line, 0, _SWEPT_AT_ONCE - 1)])
        if more := self._withdrawn(front):
            self._ledger.many([("ZREM", line, *more)])
        return [hint for hint in called if hint not in withdrawn] or self.release(name)

    def _withdrawn(self, hints: list[bytes]) -> set[bytes]:
        slots = {}
        for hint in hints:
            with suppress(ValueError, TypeError):
                run, *_, step = msgspec.json.decode(hint)
                slots[hint] = ("HEXISTS", names.keys_of(RunRef(*run)).board, f"s:{step}")
        return {hint for hint, found in zip(slots, self._ledger.many(list(slots.values())), strict=True) if not found}

    def _call(self, script: str, name: str, worker: str, given: dict[str, Any], *more: bytes) -> Any:
        own = [_key(kind, name) for kind in ("limiter", "permits", "line", "places")]
        return self._ledger.run_script(
            _SCRIPTS[script], (*own, names.LIMITS_DUE, _held(worker)), given | {"name": name}, *more
        )


def _key(kind: str, name: str) -> str:
    return f"{names.LIMITS}:{kind}:{name}"


def _held(worker: str) -> str:
    return f"{names.LIMITS}:held:{worker}"
