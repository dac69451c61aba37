"""Keeps a process's connection to one MCP server, and tells a call that was never sent from one that may have been."""

import asyncio
import logging
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import AsyncExitStack
from functools import cache
from typing import Any, TypeVar, cast

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import CallToolResult, RequestParamsMeta, TextContent

from tidegate.errors import Fail, Retry
from tidegate_workers.toolkits import mcp_stdio
from tidegate_workers.toolkits.credentials import Mask, check_headers, reveal
from tidegate_workers.toolkits.mcp_terms import Address, Offer, ToolFailed
from tidegate_workers.toolkits.processes import Child, environment
from tidegate_workers.toolkits.schema_tools import digest

T = TypeVar("T")

_READY_S = 60.0
_CONNECT_S = 10.0
_MAX_PAGES = 100
_QUOTED = 2000

_starting = threading.Lock()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """A loop of their own, since connections outlive calls, and an app may be imported inside a running loop."""
    # The client's lines quote messages, which hold arguments and results.
    for name in ("mcp.client", "mcp.shared", "client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="tidegate-mcp", daemon=True).start()
    return loop


def _submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    with _starting:
        return asyncio.run_coroutine_threadsafe(work, _loop())


class _Connection:
    """One task holds it from start to end, as the client's cancel scopes require."""

    def __init__(self, address: Address) -> None:
        self.users = 0
        self.retired = False
        self.mask = Mask(())
        self._stderr = b""
        self._client: Client | None = None
        self._failure: Exception = ConnectionError("the connection was closed")
        self._settled, self._unwanted = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._hold(address))

    @property
    def is_open(self) -> bool:
        return self._client is not None

    async def client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise self._failure
        return self._client

    async def offers(self) -> list[Offer]:
        client, offers, cursor = await self.client(), [], None
        for _ in range(_MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            offers += [Offer(t.name, t.description or "", t.input_schema, t.output_schema) for t in page.tools]
            if not (cursor := page.next_cursor):
                return offers
        raise Fail(f"the MCP server's list of tools has more than {_MAX_PAGES} pages.")

    def close(self) -> None:
        self.retired = True
        if not self._unwanted.is_set() and not self._settled.is_set():
            self.task.cancel()
        self._unwanted.set()

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        said = self.mask.data(self._stderr)[-_QUOTED:].decode(errors="replace").strip()
        text = self.mask.text(str(error) or type(error).__name__)
        return f"{text}. It last wrote: {said}" if said else text

    async def _hold(self, address: Address) -> None:
        try:
            async with AsyncExitStack() as stack:
                secrets = await asyncio.to_thread(reveal, address.secrets)
                self.mask = Mask(secrets.values())
                if address.url:
                    timeout = httpx2.Timeout(None, connect=_CONNECT_S)
                    http = httpx2.AsyncClient(headers=check_headers(secrets), timeout=timeout, trust_env=False)
                    transport = streamable_http_client(
                        address.url,
                        http_client=await stack.enter_async_context(http),
                        max_sse_event_size=mcp_stdio.MAX_MESSAGE_BYTES,
                        keep_open_on_network_error=True,
                    )
                else:
                    child = Child(address.command, environment(address.env | secrets), address.cwd)
                    stack.callback(child.end)
                    transport = mcp_stdio.transport(child, self._overhear)
                # The signature checks results, so that an effect with a bad one is still recorded as done.
                client = Client(transport, cache=None, validate_tool_results=False)
                self._client = await stack.enter_async_context(client)
                self._settled.set()
                await self._unwanted.wait()
        except Exception as error:
            self._failure = error
        finally:
            self._client, self.retired = None, True
            self._settled.set()

    def _overhear(self, chunk: bytes) -> None:
        self._stderr = (self._stderr + chunk)[-_QUOTED - self.mask.longest :]


class Connections:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._current: _Connection | None = None
        self._all: set[_Connection] = set()

    def offers(self) -> list[Offer]:
        """Leaves nothing running, since most processes that import an app never call a tool."""
        try:
            return _submit(self._list()).result()
        finally:
            self.close()

    def close(self) -> None:
        _submit(self._close()).result()

    async def call(self, offer: Offer, arguments: dict[str, Any], key: str, deadline: float) -> Any:
        return await asyncio.wrap_future(_submit(self._call(offer, arguments, key, deadline)))

    async def _list(self) -> list[Offer]:
        return (await self._ready(_READY_S))[1]

    async def _close(self) -> None:
        for connection in self._all:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self._all), return_exceptions=True)

    async def _call(self, offer: Offer, arguments: dict[str, Any], key: str, deadline: float) -> Any:
        # Short of the deadline, at which an effect would be in doubt though nothing was sent.
        connection, offers = await self._ready(min(_READY_S, (deadline - time.monotonic()) * 0.8))
        try:
            _require_unchanged(offer, offers)
            meta = cast(RequestParamsMeta, {"tidegate/idempotency-key": key})
            # The session sends once, where the client's own method may send again.
            result = await (await connection.client()).session.call_tool(offer.name, arguments, meta=meta)
        except Fail:
            raise
        except asyncio.CancelledError:
            # A server may ignore the cancellation, and act long after the deadline.
            connection.retired = True
            raise
        except Exception as error:
            if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
                raise RuntimeError(
                    f"the MCP server answered {error.code}: {connection.mask.text(str(error))}"
                ) from None
            connection.retired |= isinstance(error, ConnectionClosedError)
            raise ConnectionError(f"the MCP server gave no result: {connection.explain(error)}") from None
        finally:
            self._release(connection)
        return _value_of(result, offer, connection.mask)

    async def _ready(self, within_s: float) -> tuple[_Connection, list[Offer]]:
        """Asks for the tools before each call: a server that has gone is found while it is still safe to try again."""
        until = asyncio.get_running_loop().time() + within_s
        while True:
            connection = self._acquire()
            was_open = connection.is_open
            try:
                async with asyncio.timeout_at(until):
                    return connection, await connection.offers()
            except BaseException as error:
                connection.retired |= isinstance(error, Exception) and (connection.is_open or connection.users == 1)
                self._release(connection)
                if isinstance(error, Fail) or not isinstance(error, Exception):
                    raise
                if isinstance(error, TimeoutError) or not was_open:
                    raise Retry(f"the MCP server could not be reached: {connection.explain(error)}") from None

    def _acquire(self) -> _Connection:
        if self._current is None or self._current.retired:
            self._current = made = _Connection(self._address)
            self._all.add(made)
            made.task.add_done_callback(lambda _: self._all.discard(made))
        self._current.users += 1
        return self._current

    def _release(self, connection: _Connection) -> None:
        connection.users -= 1
        if connection.retired and not connection.users:
            connection.close()


def _require_unchanged(offer: Offer, offers: list[Offer]) -> None:
    now = next((each for each in offers if each.name == offer.name), None)
    if now is None or (now.parameters != offer.parameters and digest(now.parameters) != digest(offer.parameters)):
        change = "no longer has" if now is None else "has changed the parameters of"
        raise Fail(f'the MCP server {change} "{offer.name}". Delete its listing file, if any, and restart the workers.')


def _value_of(result: CallToolResult, offer: Offer, mask: Mask) -> Any:
    texts = [block.text for block in result.content if isinstance(block, TextContent)]
    if result.is_error:
        raise ToolFailed(mask.text("\n".join(texts) or str(result.structured_content or "the tool gave no reason")))
    if result.structured_content is not None or offer.returns:
        return _masked(result.structured_content, mask)
    if len(texts) == len(result.content):
        return mask.text("\n".join(texts))
    return _masked([block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content], mask)


def _masked(value: Any, mask: Mask) -> Any:
    if isinstance(value, dict):
        return {mask.text(key): _masked(member, mask) for key, member in value.items()}
    if isinstance(value, list):
        return [_masked(member, mask) for member in value]
    return mask.text(value) if isinstance(value, str) else value
