"""Asks a majority of Sentinels which Redis is the master, and which replicas they could promote."""

import socket
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError, SentinelConnectionPool

SCHEME = "sentinel://"
ASK_TIMEOUT_S = 1.0
_PORT = 26379
_FRESH_S = 1.0

Address = tuple[str, int]


class SentinelUrl(NamedTuple):
    sentinels: list[Address]
    service: str
    db: int
    username: str | None
    password: str | None
    sentinel_password: str | None
    away: int  # how many replicas that are down need not be waited for

    @classmethod
    def parse(cls, url: str) -> "SentinelUrl":
        """Raises `ValueError`, whose text may quote a password."""
        address, _, query = url.removeprefix(SCHEME).partition("?")
        authority, _, path = address.partition("/")
        login, _, hosts = authority.rpartition("@")
        username, _, password = map(unquote, login.partition(":"))
        service, _, db = path.partition("/")
        places = [urlsplit(f"//{host}") for host in hosts.split(",")]
        options = dict(parse_qsl(query, strict_parsing=True))
        secret, away = options.pop("sentinel_password", None), int(options.pop("away", 0))
        if options or away < 0 or not service or "@" in path or not all(place.hostname for place in places):
            raise ValueError(url)
        sentinels = list(dict.fromkeys((place.hostname or "", place.port or _PORT) for place in places))
        return cls(sentinels, unquote(service), int(db or 0), username or None, password or None, secret, away)


class Survey(NamedTuple):
    master: Address
    promotable: frozenset[Address]
    down: frozenset[Address]  # by the word of a majority


def resolved(host: str, port: int) -> Address:
    """A Sentinel and a master may know one replica by its name and by its address."""
    with suppress(OSError):
        return socket.gethostbyname(host), port
    return host, port


class Sentinels:
    def __init__(self, url: SentinelUrl) -> None:
        self.url = url
        self._clients = [_client(address, None, url.sentinel_password) for address in url.sentinels]
        self._replicas: dict[Address, redis.Redis] = {}
        self._known: tuple[Survey, float] | None = None
        self._lock = threading.Lock()

    def discover_master(self, _service: str) -> Address:
        """redis-py's pool calls this. Its own would believe a single Sentinel, even one that is cut off."""
        return self.survey().master

    def survey(self) -> Survey:
        known = self._known
        if known is None or time.monotonic() - known[1] > _FRESH_S:
            known = self._known = self._ask(), time.monotonic()
        return known[0]

    def replica(self, address: Address) -> redis.Redis:
        if address not in self._replicas:
            self._replicas[address] = _client(address, self.url.username, self.url.password)
        return self._replicas[address]

    def _ask(self) -> Survey:
        majority = len(self._clients) // 2 + 1
        views: defaultdict[Address, list[list[dict[str, Any]]]] = defaultdict(list)
        trouble: Exception | str = "they disagree"
        with self._lock:
            clients = list(self._clients)
        for client in clients:
            try:
                asking = client.pipeline(transaction=False).sentinel_master(self.url.service)
                master, replicas = asking.sentinel_slaves(self.url.service).execute()
            except redis.AuthenticationError as error:
                raise redis.AuthenticationError(f"a Sentinel wants the right ?sentinel_password=: {error}") from None
            except redis.RedisError as error:
                trouble = error
                # Asked last from now on, so that a silent one does not cost its timeout every second.
                with self._lock:
                    self._clients.remove(client)
                    self._clients.append(client)
                continue
            address = master["ip"], master["port"]
            views[address].append(replicas)
            if len(views[address]) == majority:
                return _combine(address, views[address])
        raise MasterNotFoundError(f'no majority of the Sentinels names a master for "{self.url.service}": {trouble}')


def _combine(master: Address, views: list[list[dict[str, Any]]]) -> Survey:
    listed = [(resolved(each["ip"], each["port"]), each) for view in views for each in view]
    down = Counter(address for address, each in listed if each["is_sdown"])
    return Survey(
        master,
        frozenset(address for address, each in listed if int(each["slave-priority"])),
        frozenset(address for address, votes in down.items() if votes >= len(views)),
    )


def _client(address: Address, username: str | None, password: str | None) -> Any:
    return redis.Redis(
        *address,
        username=username,
        password=password,
        socket_timeout=ASK_TIMEOUT_S,
        socket_connect_timeout=ASK_TIMEOUT_S,
        retry=Retry(NoBackoff(), 0),
    )


class MasterPool(SentinelConnectionPool):
    """Leaves a master that has been replaced, even while that one still answers."""

    def __init__(self, url: SentinelUrl, **options: Any) -> None:
        self.sentinels = Sentinels(url)
        super().__init__(  # type: ignore[no-untyped-call]
            url.service, self.sentinels, db=url.db, username=url.username, password=url.password, **options
        )

    def get_connection(self, *args: Any, **options: Any) -> Any:
        self.get_master_address()  # type: ignore[no-untyped-call]
        return super().get_connection(*args, **options)
