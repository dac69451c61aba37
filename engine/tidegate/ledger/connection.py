"""Connects to Redis, and words its failures for people."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import redis

from tidegate.errors import BadInput, Unavailable
from tidegate.ledger.sentinels import SCHEME, MasterPool, SentinelUrl

SOCKET_TIMEOUT_S = 5.0

# No limit on connections: each waiting thread holds one, and the number of threads is bounded elsewhere.
_OPTIONS = {"socket_timeout": SOCKET_TIMEOUT_S, "socket_connect_timeout": SOCKET_TIMEOUT_S, "max_connections": 1 << 20}


class Away(Unavailable):
    """The server does not answer, which time alone may mend."""


class Loading(Away):
    """Redis is reading its data, and will answer when it has."""


class Damaged(Unavailable):
    """Redis works, but a key holds something that Tidegate did not put there."""


def sentinel_url(url: str) -> SentinelUrl:
    try:
        return SentinelUrl.parse(url)
    except ValueError:
        raise BadInput(
            "a Sentinel URL is sentinel://[[user]:password@]host:port,host:port/service[/db], "
            "with no options but ?sentinel_password=… and ?away=N."
        ) from None


def connect(url: str) -> redis.Redis:
    if url.startswith(SCHEME):
        return redis.Redis.from_pool(MasterPool(sentinel_url(url), **_OPTIONS))
    try:
        return redis.Redis.from_url(url, **_OPTIONS)
    except ValueError:
        raise BadInput(
            "TIDEGATE_REDIS_URL is not a URL such as redis://host:6379/0, rediss://…, unix://… or sentinel://…"
        ) from None


def without_secrets(url: str) -> str:
    scheme, _, rest = url.partition("://")
    # Not urlsplit, which raises for a list of IPv6 hosts.
    address, slash, path = re.split("[?#]", rest)[0].partition("/")
    if not rest:
        return "…"
    if "@" in url and "@" not in address:
        # An unescaped "/", "?" or "#" in the password has put part of it where the host would be.
        return f"{scheme}://…"
    return f"{scheme}://{address.rpartition('@')[2]}{slash}{path}"


def unavailable(url: str, error: Exception) -> Unavailable:
    return _kind_of(error)(f"Redis at {without_secrets(url)} cannot be used: {error}")


def _kind_of(error: Exception) -> type[Unavailable]:
    match error:
        case redis.BusyLoadingError():
            return Loading
        case redis.AuthenticationError():
            return Unavailable
        case redis.ConnectionError() | redis.TimeoutError() | redis.ReadOnlyError():
            return Away
        case _:
            return Damaged if "WRONGTYPE" in str(error) else Unavailable


@contextmanager
def reaching(url: str) -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise unavailable(url, error) from None
