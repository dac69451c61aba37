"""Sends commands to Redis, many to a trip, and waits for the replicas where a write must survive a failover."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import redis
from hiredis import pack_command

from tidegate.errors import Unavailable
from tidegate.ledger.connection import accepted, connect, reaching, unavailable, without_secrets
from tidegate.ledger.durability import require_durable, require_room
from tidegate.ledger.replication import BySentinels, Expected, Remembered
from tidegate.ledger.sentinels import MasterPool
from tidegate.ledger.urls import Address

Command = tuple[Any, ...]

_REPLICAS_WAIT_MS = 2000
_RECHECK_S = 1.0
_WARM_S = 0.02


class Trip(Protocol):
    def __call__(self, commands: Sequence[Command], confirm: bool = False) -> tuple[list[Any], bool]:
        """Returns the raw replies, with a refused command's error in its place, and whether the replicas have all."""


class Wire:
    """Leads to one master. A Cluster gives each of its own a `client`, and says which replicas are `expected`."""

    def __init__(self, url: str, client: redis.Redis | None = None, expected: Expected | None = None) -> None:
        self.url = url
        self.redis = client or connect(url)
        self.roster = self.redis  # the server on which members keep their subscriptions
        self._pool: Any = self.redis.connection_pool
        self.sentinels = self._pool.sentinels if isinstance(self._pool, MasterPool) else None
        self.fails_over = self.sentinels is not None
        self.guarded = False  # whether Redis must still be durable at each write that is to be confirmed
        self._expected: Expected = expected or (BySentinels(self.sentinels) if self.sentinels else Remembered())
        # By connection, since each new one may lead to another server, or to one restarted with other settings.
        self._checked_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._warm: list[tuple[Any, float, int]] = []  # connections, each with when and by which process it was used

    def require_durable(self) -> None:
        """Raises `Unavailable` unless Redis is a durable master; and from now on, so does a trip that confirms."""
        self.guarded = True
        with self._connection() as connection:
            self._inspect(connection)

    def require_room(self) -> None:
        with reaching(self.url):
            require_room(self.redis, without_secrets(self.url))

    def masters(self) -> list["Wire"]:
        return [self]

    def clocks(self) -> dict[str, int]:
        """Returns the time on each shard that may have another clock than the roster's."""
        return {}

    def close(self) -> None:
        self.redis.close()

    def many(self, commands: Sequence[Command]) -> list[Any]:
        return accepted(self.url, self.trip(commands)[0])

    def trip(self, commands: Sequence[Command], confirm: bool = False) -> tuple[list[Any], bool]:
        with self._connection() as connection:
            self._send(connection, commands, confirm)
            return self._receive(connection, commands, confirm)

    def in_halves(self, commands: Sequence[Command], confirm: bool) -> Iterator[tuple[list[Any], bool] | None]:
        """A trip that yields once when its commands are sent, and then its outcome."""
        with self._connection() as connection:
            self._send(connection, commands, confirm)
            yield None
            outcome = self._receive(connection, commands, confirm)
        yield outcome

    def _send(self, connection: Any, commands: Sequence[Command], confirm: bool) -> None:
        if confirm:
            if time.monotonic() - self._checked_at.get(connection, float("-inf")) > _RECHECK_S:
                self._admit(connection)
            commands = [*commands, ("ROLE",)]
        # redis-py would first pass each argument through Python, at several times the cost.
        connection.send_packed_command([b"".join(map(pack_command, commands))])

    def _receive(self, connection: Any, commands: Sequence[Command], confirm: bool) -> tuple[list[Any], bool]:
        replies = [_reply(connection) for _ in commands]
        if not confirm:
            return replies, True
        online = self._online(_reply(connection))
        reached = 0
        if online:
            # On the same connection, since WAIT covers only that connection's writes. It gives a bare count,
            # so the replicas are listed again, in case one has taken the place of another.
            self._send(connection, [("WAIT", len(online), _REPLICAS_WAIT_MS), ("ROLE",)], False)
            reached, role = _reply(connection), _reply(connection)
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
        ask, where = partial(_ask, connection), without_secrets(self.url)
        if self.guarded:
            require_durable(ask, where)
        online = self._online(ask("ROLE"))
        self._expected.refresh(ask, online)
        if self.guarded:
            self._expected.require_safe(ask, online, where)
        return online

    def _online(self, role: Any) -> list[Address]:
        if isinstance(role, Exception):
            raise unavailable(self.url, role)
        if role[0] != b"master":
            raise redis.ReadOnlyError("it is a replica, and not the master")
        return [(host.decode(), int(port)) for host, port, _ in role[2]]

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        connection = None
        try:
            yield (connection := self._borrow())
        except BaseException as error:
            if connection:
                if not isinstance(error, Unavailable):
                    # Replies may be left unread, and the next caller would take them for its own.
                    connection.disconnect()
                self._pool.release(connection)
            with reaching(self.url):
                raise
        self._warm.append((connection, time.monotonic(), os.getpid()))

    def _borrow(self) -> Any:
        """The pool's checks of a connection cost a third of a trip, so one that has only just answered skips them."""
        while True:
            try:
                connection, used_at, pid = self._warm.pop()
            except IndexError:
                return self._pool.get_connection()
            if pid != os.getpid():
                continue
            # Sentinel's pool also checks who is master.
            if time.monotonic() - used_at < _WARM_S and not self.sentinels:
                return connection
            self._pool.release(connection)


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
