"""Finds runs, and reads the boards' unsigned notes. Nothing here is evidence."""

import heapq
from collections.abc import Iterator
from itertools import islice, product
from typing import Any, NamedTuple

from tidegate.kernel.seals import RunRef
from tidegate.ledger import names
from tidegate.ledger.connection import reaching
from tidegate.ledger.store import Ledger, Mark


class Listed(NamedTuple):
    run: RunRef
    started_ms: int
    status: str


class Catalog:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._redis: Any = ledger.redis

    def apps(self) -> list[str]:
        found = self._ledger.many([("SMEMBERS", names.apps(shard)) for shard in names.SHARDS])
        return sorted({app.decode(errors="replace") for apps in found for app in apps})

    def find(self, run_id: str, app: str | None) -> list[RunRef]:
        runs = [RunRef(name, run_id) for name in ([app] if app else self.apps())]
        exists = self._ledger.many([("EXISTS", names.keys_of(run).log) for run in runs])
        return [run for run, found in zip(runs, exists, strict=True) if found]

    def newest(self, app: str | None, limit: int) -> list[Listed]:
        indexes = list(product([app] if app else self.apps(), names.SHARDS))
        with reaching(self._ledger.url), self._redis.pipeline(transaction=False) as pipeline:
            for name, shard in indexes:
                pipeline.zrevrange(names.runs(shard, name), 0, limit - 1, withscores=True)
            pages = [
                [(int(started_ms), RunRef(name, run_id.decode(errors="replace"))) for run_id, started_ms in page]
                for (name, _), page in zip(indexes, pipeline.execute(), strict=True)
            ]
        newest = list(islice(heapq.merge(*pages, reverse=True), limit))
        statuses = self._ledger.many([("HGET", names.keys_of(run).board, "status") for _, run in newest])
        return [
            Listed(run, started_ms, (status or b"running").decode(errors="replace"))
            for (started_ms, run), status in zip(newest, statuses, strict=True)
        ]

    def lines(self, run: RunRef) -> Iterator[tuple[int, bytes]]:
        """Yields the run's lines as they stood at the first read, each with their number."""
        mark = Mark()
        page = self._ledger.read(run, mark)
        length = page.length
        while page.lines:
            yield from ((length, line) for line in page.lines[: length - mark.seen])
            mark = mark.after(page.lines)
            if mark.seen >= length:
                return
            page = self._ledger.read(run, mark)

    def note(self, run: RunRef, step: str | None, text: str | None) -> None:
        """Says why a step was passed by or, with no step, why the run was set aside."""
        board, field = names.keys_of(run).board, "note" if step is None else f"n:{step}"
        self._ledger.many([("HDEL", board, field) if text is None else ("HSET", board, field, text)])

    def notes(self, run: RunRef, steps: list[str]) -> list[str]:
        [found] = self._ledger.many([("HMGET", names.keys_of(run).board, "note", *(f"n:{step}" for step in steps))])
        return [text.decode(errors="replace") for text in found if text]
