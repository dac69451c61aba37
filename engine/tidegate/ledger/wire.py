"""Sends commands to Redis, many to a trip, and waits for the replicas where a write must survive a failover."""

import time
from collections.abc import Sequence
from typing import Any, Protocol

import redis

from tidegate.ledger.connection import connect, unavailable

Command = tuple[Any, ...]

_REPLICAS_WAIT_MS = 2000
_RECOUNT_S = 1.0


class Trip(Protocol):
    def __call__(self, commands: Sequence[Command], confirm: bool = False) -> tuple[list[Any], bool]:
        """Returns the raw replies, with a refused command's error in its place, and whether the replicas have all."""


class Wire:
    def __init__(self, url: str) -> None:
        self.url = url
        self.redis = connect(url)
        self._replicas = 0
        self._counted_at = float("-inf")

    def trip(self, commands: Sequence[Command], confirm: bool = False) -> tuple[list[Any], bool]:
        try:
            replicas = self._count_replicas() if confirm else 0
            if not replicas:
                return self._exchange(commands), True
            # On the same connection, since WAIT covers only that connection's writes.
            *replies, reached = self._exchange([*commands, ("WAIT", replicas, _REPLICAS_WAIT_MS)])
        except redis.RedisError as error:
            raise unavailable(self.url, error) from None
        return replies, isinstance(reached, int) and reached >= replicas

    def _count_replicas(self) -> int:
        if time.monotonic() - self._counted_at > _RECOUNT_S:
            self._replicas = self.redis.info("replication")["connected_slaves"]
            self._counted_at = time.monotonic()
        return self._replicas

    def _exchange(self, commands: Sequence[Command]) -> list[Any]:
        pool = self.redis.connection_pool
        connection = pool.get_connection()
        try:
            connection.send_packed_command(connection.pack_commands(commands))
            return [_reply(connection) for _ in commands]
        except BaseException:
            # Replies may be left unread, and the next caller would take them for its own.
            connection.disconnect()
            raise
        finally:
            pool.release(connection)


def _reply(connection: Any) -> Any:
    try:
        return connection.read_response()
    except redis.ReadOnlyError:
        raise  # it has become a replica, so the connection is of no more use
    except redis.ResponseError as error:
        return error
