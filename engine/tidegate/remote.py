"""The thin client, for a service that cannot import the tools, and the signed schemas that workers publish for it."""

import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from tidegate.client import Client
from tidegate.errors import Unavailable
from tidegate.kernel.entries import encode
from tidegate.kernel.program import Declaration
from tidegate.kernel.seals import RunRef, digest_of
from tidegate.ledger import names
from tidegate.link import Link
from tidegate.local.embedded import EmbeddedRedis
from tidegate.node import Node
from tidegate.settings import Settings
from tidegate_policies.gate import Gate
from tidegate_policies.impact import Impact

if TYPE_CHECKING:
    from tidegate.app import App

_FRESH_S = 1.0


class Published(msgspec.Struct, frozen=True):
    parameters: dict[str, Any]
    declaration: Declaration
    description: str = ""

    @property
    def returns(self) -> dict[str, Any]:
        return self.declaration.returns

    def foresee(self, args: bytes) -> Impact | None:
        """An impact that depends on the arguments needs the tool's code, so it is left to the gate."""
        return None


class Offer(msgspec.Struct, frozen=True):
    """One queue's tools, and the scopes and principals of its workers' policy."""

    tools: dict[str, Published]
    policy: dict[str, Any] | None


def _signed_for(app: str, queue: str) -> RunRef:
    # No run's id is empty or holds a line break, so this signature is good for nothing else.
    return RunRef(app, f"\ntools\n{queue}")


def publish_tools(node: Node, app: "App", queues: Iterable[str]) -> None:
    commands = []
    for queue in queues:
        tools = {
            t.name: Published(t.parameters, t.declaration, t.description)
            for t in app.tools.values()
            if t.queue == queue
        }
        sealed = node.signer.sign(_signed_for(app.name, queue), encode(Offer(tools, app.gate.summary())))
        commands.append(("HSET", names.tools(app.name), queue, sealed))
    node.ledger.many(commands)


class Connection(Client):
    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        # The embedded Redis is used if it is running, and is never started or kept running.
        url = settings.redis_url or EmbeddedRedis(settings.home).url
        self._link = Link(Settings(settings.home, url, settings.broker_url))
        self._stored: list[bytes] = []
        self._known: tuple[dict[str, Published], Gate] = {}, Gate(None)
        self._read_at = float("-inf")

    @property
    def link(self) -> Link:
        return self._link

    def close(self) -> None:
        self._link.close()

    def _offered(self) -> tuple[Mapping[str, Published], Gate]:
        if time.monotonic() - self._read_at > _FRESH_S:
            node = self._link.node
            [queues] = node.ledger.many([("HKEYS", names.tools(self.name))])
            stored = node.ledger.many([("HGET", names.tools(self.name), queue) for queue in sorted(queues)])
            if stored != self._stored or not stored:
                self._known = self._verified(node, zip(sorted(queues), stored, strict=True))
                self._stored = stored
                vars(self).pop("_library", None)
            self._read_at = time.monotonic()
        return self._known

    def _verified(self, node: Node, stored: Iterable[tuple[bytes, bytes]]) -> tuple[dict[str, Published], Gate]:
        keyring = node.signer.keyring
        offers = []
        for field, sealed in stored:
            queue = field.decode(errors="replace")
            key_id, signature, body = [*(sealed or b"").split(b" ", 2), b"", b""][:3]
            key = keyring.find(key_id.decode(errors="replace"))
            trusted = key and "work" in key.roles and key.serves(queue) and key.revoked_ms is None
            if key and trusted and keyring.authentic(key, digest_of(_signed_for(self.name, queue), body), signature):
                offers.append(msgspec.json.decode(body, type=Offer))
        if not offers:
            raise Unavailable(
                f'no worker whose key this home trusts has published the tools of the app "{self.name}". '
                "Check the name, or start one with `tidegate worker`."
            )
        policy = next((offer.policy for offer in offers if offer.policy is not None), None)
        tools = {name: tool for offer in offers for name, tool in offer.tools.items()}
        return tools, Gate(None) if policy is None else Gate.from_summary(policy)


def connect(app: str) -> Connection:
    """Returns an app's `start`, `get`, `runs` and `check`, by the schemas that its workers have published."""
    return Connection(app, Settings.from_environment())
