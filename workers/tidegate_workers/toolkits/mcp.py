"""Offers the tools of an MCP server as an app's own."""

import asyncio
import json
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from tidegate.errors import BadInput, Fail, Retry
from tidegate.files import publish
from tidegate.tools import Context
from tidegate_policies.impact import Impact
from tidegate_policies.problems import suggest
from tidegate_workers.toolkits.credentials import Secrets
from tidegate_workers.toolkits.mcp_terms import Address, Offer, ToolFailed
from tidegate_workers.toolkits.schema_tools import SchemaSignature, SchemaTool

if TYPE_CHECKING:
    from tidegate.app import App
    from tidegate_workers.toolkits.mcp_client import Connections

__all__ = ["Declared", "Server", "ToolFailed", "add_to"]

log = logging.getLogger(__name__)

_NO_PACKAGE = 'MCP servers need the "mcp" package. Install Tidegate with its extra "mcp".'


@dataclass(frozen=True, kw_only=True)
class Declared:
    """The app's word about one of a server's tools, as `@app.tool` takes it. None leaves the toolkit's own."""

    impact: Impact | Callable[..., Impact] | None = None
    idempotent: bool | str = False
    timeout: str | None = None
    name: str | None = None
    attempts: int = 3
    backoff: str = "1s"
    rate: str | None = None
    concurrency: int | None = None


class Server:
    """What `add_to` returns. `tools` is by the server's own names."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._connections: Connections | None = None
        self.tools: dict[str, SchemaTool] = {}

    def close(self) -> None:
        """Ends this process's connection now and not at its exit. A later call makes a new one."""
        if self._connections:
            self._connections.close()

    def _connect(self) -> "Connections":
        """Imports the client, which is too slow for the loop that async tools share."""
        with self._lock:
            if self._connections is None:
                if find_spec("mcp") is None:
                    raise Fail(_NO_PACKAGE)
                from tidegate_workers.toolkits.mcp_client import Connections

                self._connections = Connections(self._address)
            return self._connections

    def _offers(self, listing: Path | None) -> list[Offer]:
        if listing and listing.exists():
            try:
                return msgspec.json.decode(listing.read_bytes(), type=list[Offer])
            except (OSError, msgspec.DecodeError) as error:
                raise BadInput(f"{listing} is not a listing of tools: {error}. Delete it to list them anew.") from None
        try:
            offers = self._connect().offers()
        except (Retry, Fail) as error:
            raise BadInput(f"the tools of an MCP server could not be listed: {error}") from None
        if listing:
            try:
                publish(listing, json.dumps(msgspec.to_builtins(offers), indent=2).encode() + b"\n")
                listing.chmod(0o644)
            except OSError as error:
                raise BadInput(f"the listing {listing} could not be written: {error.strerror}.") from None
        return offers

    def _function(self, offer: Offer) -> Callable[..., Any]:
        # The context's name is one that no server's argument will have.
        async def call(_tidegate_context: Context, **arguments: Any) -> Any:
            is_read = self.tools[offer.name].impact_of(arguments) == "observe"
            deadline = time.monotonic() + _tidegate_context.deadline.timestamp() - time.time()
            try:
                connections = self._connections or await asyncio.to_thread(self._connect)
                return await connections.call(offer, arguments, _tidegate_context.idempotency_key, deadline)
            except ToolFailed as error:
                # An error result does not say how far the tool got, which matters only for an effect.
                raise (Fail(str(error)) if is_read else error) from None

        call.__name__, call.__doc__ = offer.name, offer.description
        return call


def add_to(
    app: "App",
    *,
    command: Sequence[str] | None = None,
    url: str | None = None,
    tools: Mapping[str, Declared] | None = None,
    only: bool = False,
    impact: Impact = "override",
    listing: str | os.PathLike[str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    secrets: Secrets | None = None,
    prefix: str = "",
    queue: str = "default",
    timeout: str = "10m",
) -> Server:
    """Registers the tools of the server that `command` starts or `url` names; with `only`, just those in `tools`.

    They are listed now, unless the file `listing` holds them already. `secrets` are a command's variables or a URL's
    headers.
    """
    if (command is None) == (url is None) or isinstance(command, str) or not (command or url):
        raise BadInput('give an MCP server either command=["program", "argument", …] or url="https://…".')
    if url and (not re.match(r"https?://[^/@]+(/|$)", url) or cwd or env):
        raise BadInput("an MCP server's url begins with http:// or https://, and takes no user, cwd or env.")
    if impact not in ("operate", "override"):
        raise BadInput('impact is "operate" or "override", since it covers tools yet unseen. Declare reads in tools=.')
    folder = None if cwd is None else Path(cwd).absolute()
    server = Server(Address(tuple(command or ()), url, folder, dict(env or {}), dict(secrets or {})))
    offers = {offer.name: offer for offer in server._offers(None if listing is None else Path(listing).absolute())}
    tools = tools or {}
    if missing := sorted(tools.keys() - offers.keys()):
        raise BadInput(f'the MCP server has no tool "{missing[0]}".{suggest(missing[0], offers)}')
    for name in tools if only else offers:
        offer, declared = offers[name], tools.get(name, Declared())
        settings = vars(declared) | {
            "name": declared.name or prefix + re.sub(r"[^\w-]", "_", name, flags=re.ASCII),
            "impact": declared.impact or impact,
            "timeout": declared.timeout or timeout,
        }
        try:
            signature = SchemaSignature(offer.parameters, offer.returns)
        except BadInput as error:
            if name in tools:
                raise BadInput(f'the MCP tool "{name}" cannot be used: {error}.') from None
            log.warning("the MCP tool %r is left out: %s.", name, error)
            continue
        server.tools[name] = tool = SchemaTool(server._function(offer), signature, queue=queue, **settings)
        app.add(tool)
    return server
