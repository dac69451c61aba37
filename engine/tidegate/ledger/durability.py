"""Refuses a Redis that could forget what it acknowledged, and new runs on one that is nearly full."""

from typing import cast

import redis

from tidegate.errors import Unavailable

REQUIRED = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
FULL = 0.8


def require_durable(client: redis.Redis, where: str) -> None:
    try:
        found = cast("dict[str, str]", client.config_get(*REQUIRED))
    except redis.ResponseError as error:
        raise Unavailable(
            f"Redis at {where} does not show its settings, so it cannot be known to be durable. "
            f"Let this user run CONFIG GET. It said: {error}"
        ) from None
    if wrong := [name for name, value in REQUIRED.items() if found.get(name) != value]:
        changes = ", ".join(f'"{name} {REQUIRED[name]}" (it is "{found.get(name)}")' for name in wrong)
        raise Unavailable(f"Redis at {where} is not durable: a crash could repeat an effect. Set {changes}.")


def require_room(client: redis.Redis, where: str) -> None:
    memory = client.info("memory")
    used, limit = memory["used_memory"], memory["maxmemory"]
    if limit and used > limit * FULL:
        raise Unavailable(
            f"Redis at {where} uses {used / limit:.0%} of its maxmemory. New runs are refused above {FULL:.0%}, "
            "so that accepted ones can finish. Raise maxmemory."
        )
