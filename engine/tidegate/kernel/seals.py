"""The stored form of an entry, and the check of who may have written it.

A line is `<Redis's time in µs> <key id> <signature> <JSON>`. A claim has `-` for the key and the signature.
"""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal, NamedTuple, Protocol

import msgspec

from tidegate.kernel.entries import Claim, Close, Decision, Entry, Input, Propose, Receipt, Start, decode

FORMAT = 1
UNSIGNED = b"-"

Role = Literal["submit", "decide", "coordinate", "work"]


class RunRef(NamedTuple):
    app: str
    id: str


class TrustedKey(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    public: bytes
    roles: tuple[Role, ...]
    queues: tuple[str, ...] | None = None  # None: every queue
    revoked_ms: int | None = None
    name: str = ""  # for people

    @property
    def id(self) -> str:
        return blake2b(self.public, digest_size=6).hexdigest()

    def serves(self, queue: str) -> bool:
        return self.queues is None or queue in self.queues

    def covers(self, other: "TrustedKey") -> bool:
        """Whether it has all the other's roles and queues."""
        queues = self.queues is None or (other.queues is not None and set(other.queues) <= set(self.queues))
        return set(other.roles) <= set(self.roles) and (queues or "work" not in other.roles)

    def matches(self, other: "TrustedKey") -> bool:
        return self.covers(other) and other.covers(self)

    @property
    def authority(self) -> str:
        work = "work" if self.queues is None else f"work on {', '.join(self.queues)}"
        return ", ".join(work if role == "work" else role for role in self.roles) or "nothing"


class Trust(Protocol):
    def find(self, key_id: str) -> TrustedKey | None: ...

    def authentic(self, key: TrustedKey, digest: bytes, signature: bytes) -> bool: ...


class BadEntry(Exception):
    """An entry that is no evidence. The text says why, and holds none of the entry's data."""


class UnknownKey(BadEntry):
    def __init__(self, key_id: str, entry: Entry) -> None:
        super().__init__(f"it is signed by the key {key_id}, which is not trusted here")
        self.key_id = key_id
        self.entry = entry


class RevokedRelease(BadEntry):
    """Workers that had not heard of the revocation may have made its calls."""


def digest_of(run: RunRef, body: bytes) -> bytes:
    """Returns what is signed. It names the run, so that an entry is worthless in any other."""
    hashed = blake2b(f"tidegate/{FORMAT}\0{run.app}\0{run.id}\0".encode(), digest_size=32)
    hashed.update(body)
    return hashed.digest()


def line_of(at_us: int, sealed: bytes) -> bytes:
    return b"%d %b" % (at_us, sealed)


def extend(frontier: str, line: bytes) -> str:
    hashed = blake2b(frontier.encode(), digest_size=16)
    hashed.update(line)
    return hashed.hexdigest()


@dataclass(slots=True)
class Opened:
    entry: Entry
    at_ms: int
    key: TrustedKey | None  # None for a claim
    name: str  # its digest, by which a receipt names a release


def unseal(run: RunRef, line: bytes, trust: Trust, not_before_ms: int = 0) -> Opened:
    """Returns a line's entry if a key with the right role signed it for this run. Raises `BadEntry` otherwise."""
    try:
        stamp, signer, signature, body = line.split(b" ", 3)
        at_ms = int(stamp) // 1000
        key_id = signer.decode("ascii")
        entry = decode(body)
    except (ValueError, msgspec.MsgspecError, RecursionError):
        raise BadEntry("it is not a well-formed entry") from None
    if isinstance(entry, Claim):
        return Opened(entry, at_ms, None, "")
    if not (key_id.isalnum() and len(key_id) == 12):
        raise BadEntry("it is not signed")
    key = trust.find(key_id)
    if key is None:
        raise UnknownKey(key_id, entry)
    digest = digest_of(run, body)
    if not trust.authentic(key, digest, signature):
        raise BadEntry("its signature does not match: it was edited, forged or copied from another run")
    if (role := _role_for(entry)) not in key.roles:
        raise BadEntry(f'the key {key_id} lacks the role "{role}"')
    # The time is not signed, so an entry counts as no older than those before it.
    if key.revoked_ms is not None and max(at_ms, not_before_ms) >= key.revoked_ms:
        bad = RevokedRelease if isinstance(entry, Decision) and entry.calls else BadEntry
        raise bad(f"the key {key_id} had been revoked")
    return Opened(entry, at_ms, key, _name(digest))


def _role_for(entry: Start | Input | Decision | Receipt) -> Role:
    match entry:
        case Receipt():
            return "work"
        case Start(parent=None) | Input(says=Propose() | Close()):
            return "submit"
        case Input(by=str()):
            return "decide"
        case _:
            return "coordinate"


def name_of(run: RunRef, sealed: bytes) -> str:
    """Returns the name that `unseal` will give an entry that is not yet stored."""
    return _name(digest_of(run, sealed.split(b" ", 2)[2]))


def _name(digest: bytes) -> str:
    return digest[:16].hex()
