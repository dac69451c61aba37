"""Sends commands to Redis, many to a trip, and waits for the replicas where a write must survive a failover."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import redis

from tidegate.errors import Unavailable
from tidegate.ledger.connection import connect, reaching, unavailable, without_secrets
from tidegate.ledger.durability import require_durable, require_durable_replicas
from tidegate.ledger.replication import Expected, Promotable, Remembered
from tidegate.ledger.sentinels import Address, MasterPool

Command = tuple[Any, ...]

_REPLICAS_WAIT_MS = 2000
_RECHECK_S = 1.0


class Trip(Protocol):
    def __call__(self, commands: Sequence[Command], confirm: bool = False) -> tuple[list[Any], bool]:
        """Returns the raw replies, with a refused command's error in its place, and whether the replicas have all."""


class Wire:
    def __init__(self, url: str) -> None:
        self.url = url
        self.redis = connect(url)
        self._pool: Any = self.redis.connection_pool
        self.sentinels = self._pool.sentinels if isinstance(self._pool, MasterPool) else None
        self.guarded = False  # whether Redis must still be durable at each write that is to be confirmed
        self._expected: Expected = Promotable(self.sentinels) if self.sentinels else Remembered()
        # By connection, since each new one may lead to another server, or to one restarted with other settings.
        self._checked_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()

    def require_durable(self) -> None:
        """Raises `Unavailable` unless Redis is a durable master; and from now on, so does a trip that confirms."""
        self.guarded = True
        with self._connection() as connection:
            self._inspect(connection)

    def trip(self, commands: Sequence[Command], confirm: bool = False) -> tuple[list[Any], bool]:
        with self._connection() as connection:
            if not confirm:
                return _exchange(connection, commands), True
            if time.monotonic() - self._checked_at.get(connection, float("-inf")) > _RECHECK_S:
                self._admit(connection)
            *replies, role = _exchange(connection, [*commands, ("ROLE",)])
            online = self._online(role)
            reached = 0
            if online:
                # On the same connection, since WAIT covers only that connection's writes. It gives a bare count,
                # so the replicas are listed again, in case one has taken the place of another.
                reached, role = _exchange(connection, [("WAIT", len(online), _REPLICAS_WAIT_MS), ("ROLE",)])
                online = self._online(role)
            confirmed = isinstance(reached, int) and reached >= len(online) and not self._expected.shortfall(online)
            if not confirmed:
                self._checked_at.clear()
            return replies, confirmed

    def _admit(self, connection: Any) -> None:
        """Refuses before anything is written: a claim that cannot be confirmed would only use up its deadline."""
        if shortfall := self._expected.shortfall(self._inspect(connection)):
            raise Unavailable(f"Redis at {without_secrets(self.url)} could lose a write in a failover: {shortfall}.")
        self._checked_at[connection] = time.monotonic()
        connection.register_connect_callback(self._forget)

    def _forget(self, connection: Any) -> None:
        self._checked_at.pop(connection, None)

    def _inspect(self, connection: Any) -> list[Address]:
        ask = partial(_ask, connection)
        if self.guarded:
            require_durable(ask, without_secrets(self.url))
        online = self._online(ask("ROLE"))
        if self.guarded and self.sentinels:
            require_durable_replicas(self.sentinels, online)
        self._expected.refresh(ask, online)
        return online

    def _online(self, role: Any) -> list[Address]:
        if isinstance(role, Exception):
            raise unavailable(self.url, role)
        if role[0] != b"master":
            raise redis.ReadOnlyError("it is a replica, and not the master")
        return [(host.decode(), int(port)) for host, port, _ in role[2]]

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        with reaching(self.url):
            connection = self._pool.get_connection()
            try:
                yield connection
            except BaseException as error:
                if not isinstance(error, Unavailable):
                    # Replies may be left unread, and the next caller would take them for its own.
                    connection.disconnect()
                raise
            finally:
                self._pool.release(connection)


def _exchange(connection: Any, commands: Sequence[Command]) -> list[Any]:
    connection.send_packed_command(connection.pack_commands(commands))
    return [_reply(connection) for _ in commands]


def _ask(connection: Any, *command: Any) -> Any:
    connection.send_command(*command)
    return connection.read_response()


def _reply(connection: Any) -> Any:
    try:
        return connection.read_response()
    except redis.ReadOnlyError:
        raise  # it has become a replica, so the connection is of no more use
    except redis.ResponseError as error:
        return error
