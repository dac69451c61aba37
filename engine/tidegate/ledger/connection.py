"""Connects to Redis, and words its failures for people."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import redis

from tidegate.errors import BadInput, Unavailable

SOCKET_TIMEOUT_S = 5.0


def connect(url: str) -> redis.Redis:
    try:
        # No limit on connections: each waiting thread holds one, and the number of threads is bounded elsewhere.
        return redis.Redis.from_url(
            url, socket_timeout=SOCKET_TIMEOUT_S, socket_connect_timeout=SOCKET_TIMEOUT_S, max_connections=1 << 20
        )
    except ValueError:
        raise BadInput("TIDEGATE_REDIS_URL is not a URL such as redis://host:6379/0, rediss://… or unix://…") from None


def without_secrets(url: str) -> str:
    scheme, address, path, _, _ = urlsplit(url)
    if "@" in url and "@" not in address:
        # An unescaped "/", "?" or "#" in the password has put part of it where the host would be.
        return f"{scheme}://…"
    return f"{scheme}://{address.rpartition('@')[2]}{path}"


def unavailable(url: str, error: Exception) -> Unavailable:
    return Unavailable(f"Redis at {without_secrets(url)} cannot be used: {error}")


@contextmanager
def reaching(url: str) -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise unavailable(url, error) from None
