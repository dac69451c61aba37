"""Refuses a Redis that could forget what it acknowledged, and new runs on one that is nearly full."""

from collections.abc import Callable, Sequence
from typing import Any

import redis

from tidegate.errors import Unavailable
from tidegate.ledger.sentinels import Address, Sentinels, resolved

REQUIRED = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
FULL = 0.8


def require_durable(ask: Callable[..., Any], where: str) -> None:
    """`ask` sends one command, and returns its raw reply."""
    try:
        reply = ask("CONFIG", "GET", *REQUIRED)
    except redis.ResponseError as error:
        raise Unavailable(
            f"Redis at {where} does not show its settings, so it cannot be known to be durable. "
            f"Let this user run CONFIG GET. It said: {error}"
        ) from None
    pairs = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
    found = {name.decode(): value.decode() for name, value in pairs}
    if wrong := [name for name, value in REQUIRED.items() if found.get(name) != value]:
        changes = ", ".join(f'"{name} {REQUIRED[name]}" (it is "{found.get(name)}")' for name in wrong)
        raise Unavailable(f"Redis at {where} is not durable: a crash could repeat an effect. Set {changes}.")


def require_durable_replicas(sentinels: Sentinels, online: Sequence[Address]) -> None:
    """A replica that is not online holds up writes anyway, and is checked when it returns."""
    for host, port in sentinels.survey().promotable & {resolved(*address) for address in online}:
        require_durable(sentinels.replica((host, port)).execute_command, f"{host}:{port}, a promotable replica,")


def require_room(client: redis.Redis, where: str) -> None:
    memory = client.info("memory")
    used, limit = memory["used_memory"], memory["maxmemory"]
    if limit and used > limit * FULL:
        raise Unavailable(
            f"Redis at {where} uses {used / limit:.0%} of its maxmemory. New runs are refused above {FULL:.0%}, "
            "so that accepted ones can finish. Raise maxmemory."
        )
