"""Judges from the roster who is dead. A wrong judgement is safe, but costs an attempt or a spell of doubt."""

from tidegate.ledger.fleet import LEASE_MS, Lease, Member, Roll

RECONNECT_MS = 400  # for one closed connection
RETURN_MS = 2000  # for all of them, after Redis was away
_GAP_MS = 3000


class Liveness:
    def __init__(self, return_ms: int = RETURN_MS) -> None:
        self._return_ms = return_ms
        self._since_ms: int | None = None  # from when Redis has answered without a break
        self._last_ms = 0
        self._seen: set[str] = set()  # connected since the break
        self._closed_ms: dict[str, int] = {}

    def interrupt(self) -> None:
        """Redis was away, so nobody could renew: every member gets a new lease period."""
        self._since_ms = None

    def dead(self, roll: Roll) -> list[Member]:
        if self._since_ms is None or not 0 <= roll.now_ms - self._last_ms <= _GAP_MS:
            self._since_ms, self._seen = roll.now_ms, set()
        self._seen = {lease.member.id for lease in roll.leases if lease.connected or lease.member.id in self._seen}
        self._last_ms = roll.now_ms
        self._closed_ms = {
            lease.member.id: self._closed_ms.get(lease.member.id, roll.now_ms)
            for lease in roll.leases
            if not lease.connected
        }
        return [lease.member for lease in roll.leases if self._is_dead(lease, roll.now_ms, self._since_ms)]

    def _is_dead(self, lease: Lease, now_ms: int, since_ms: int) -> bool:
        if not lease.renewed_ms:
            return True
        if now_ms - max(lease.renewed_ms, since_ms) > LEASE_MS:
            return True
        if lease.connected:
            return False
        closed_ms = max(self._closed_ms[lease.member.id], lease.renewed_ms)
        # One that was seen, or renewed, since the break has shown that it can reach Redis again.
        returned = lease.member.id in self._seen or lease.renewed_ms > since_ms
        return (returned or now_ms - since_ms > self._return_ms) and now_ms - closed_ms > RECONNECT_MS
