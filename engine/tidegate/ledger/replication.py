"""Knows which replicas must hold a write before it counts: every one that could become the master."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tidegate.kernel.seals import FORMAT
from tidegate.ledger.sentinels import Address, Sentinels, resolved

# In Redis, so that a process which starts beside a master that is cut off knows it too.
MOST_REPLICAS = f"tg{FORMAT}:{{fleet}}:replicas"

Ask = Callable[..., Any]


class Expected(Protocol):
    def refresh(self, ask: Ask, online: Sequence[Address]) -> None: ...

    def shortfall(self, online: Sequence[Address]) -> str | None:
        """Says what is missing from the replicas that are online, and what to do about it."""


class Remembered:
    """With no Sentinel to ask, a master is expected to keep as many replicas as it was ever seen with."""

    def __init__(self) -> None:
        self._most = 0

    def refresh(self, ask: Ask, online: Sequence[Address]) -> None:
        self._most = int(ask("GET", MOST_REPLICAS) or 0)
        if len(online) > self._most:
            ask("SET", MOST_REPLICAS, len(online))
            self._most = len(online)

    def shortfall(self, online: Sequence[Address]) -> str | None:
        if len(online) >= self._most:
            return None
        return (
            f"only {len(online)} of its {self._most} replicas follow it. "
            f'Bring back the rest or, if they are gone for good, run DEL "{MOST_REPLICAS}"'
        )


class Promotable:
    """A replica that is down counts too, and so does a former master: either may return and be promoted unsynced."""

    def __init__(self, sentinels: Sentinels) -> None:
        self._sentinels = sentinels

    def refresh(self, ask: Ask, online: Sequence[Address]) -> None:
        """The Sentinels' survey keeps itself fresh."""

    def shortfall(self, online: Sequence[Address]) -> str | None:
        survey = self._sentinels.survey()
        missing = survey.promotable.difference(online)
        if missing:
            missing -= {resolved(*address) for address in online}
        if not missing or (missing <= survey.down and len(missing) <= self._sentinels.url.away):
            return None
        listed = ", ".join(f"{host}:{port}" for host, port in sorted(missing))
        return (
            f"Sentinel could promote {listed}, which does not follow it. Bring that back or, if it is gone for good, "
            f"run SENTINEL RESET {self._sentinels.url.service} on each Sentinel"
        )
