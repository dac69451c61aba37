"""What the continuation service reads across runs: which are due, what a worker held, which hints have arrived."""

from typing import Any

from tidegate.kernel.seals import RunRef
from tidegate.ledger import names
from tidegate.ledger.changes import TODO_TTL_S
from tidegate.ledger.connection import reaching
from tidegate.ledger.store import WATCH_MS, Ledger

_DUE_PER_SHARD = 16


class Schedule:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._redis: Any = ledger.redis

    def any_due(self, by_ms: int) -> bool:
        """Whether a run, or a line at a tool's limits, falls due by then."""
        keys = (*map(names.due, names.SHARDS), names.LIMITS_DUE)
        return any(self._ledger.many([("ZRANGEBYSCORE", key, "-inf", by_ms, "LIMIT", 0, 1) for key in keys]))

    def take_due(self, now_ms: int) -> list[RunRef]:
        """Returns some due runs and puts them off briefly, so that services share the work and a crash loses none."""
        found = self._ledger.many(
            [("ZRANGEBYSCORE", names.due(shard), "-inf", now_ms, "LIMIT", 0, _DUE_PER_SHARD) for shard in names.SHARDS]
        )
        due = [(shard, member) for shard, members in zip(names.SHARDS, found, strict=True) for member in members]
        self._ledger.many([("ZADD", names.due(shard), "XX", now_ms + WATCH_MS, member) for shard, member in due])
        return [names.run_of(member) for _, member in due]

    def next_due_ms(self) -> int | None:
        with reaching(self._ledger.url), self._redis.pipeline(transaction=False) as pipeline:
            for key in (*map(names.due, names.SHARDS), names.LIMITS_DUE):
                pipeline.zrange(key, 0, 0, withscores=True)
            return min((int(first[0][1]) for first in pipeline.execute() if first), default=None)

    def put_off(self, run: RunRef, until_ms: int) -> None:
        keys = names.keys_of(run)
        self._ledger.many([("ZADD", keys.due, until_ms, keys.member)])

    def held_by(self, worker: str) -> list[RunRef]:
        found = self._ledger.many([("HVALS", names.held(shard, worker)) for shard in names.SHARDS])
        return sorted({names.run_of(member) for members in found for member in members})

    def forget_worker(self, worker: str) -> None:
        self._ledger.many([("DEL", names.held(shard, worker)) for shard in names.SHARDS])

    def served_ms(self, app: str, queue: str) -> int:
        """Returns when the newest hint that has reached a worker on this queue was sent."""
        found = self._ledger.many([("HGET", names.served(shard), f"{app}/{queue}") for shard in names.SHARDS])
        return max(int(float(sent_ms or 0)) for sent_ms in found)

    def offer_again(self, run: RunRef, wave: int, queue: str, steps: list[str]) -> None:
        todo = names.todo(run, wave, queue)
        self._ledger.many([("MULTI",), ("DEL", todo), ("RPUSH", todo, *steps), ("EXPIRE", todo, TODO_TTL_S), ("EXEC",)])
