"""Asks an outside endpoint whether a call may run, and takes anything but a clear yes as no."""

import asyncio
import json
import os
import ssl
import threading
from collections.abc import Mapping
from typing import Any

import httpx

MAX_REPLY_BYTES = 64 * 1024
_MAX_REASON_CHARS = 300


def objection(url: str, timeout_ms: int, tool: str, args: Mapping[str, Any], principal: str) -> str | None:
    """Returns why the call is not cleared, or None if it is. No reason quotes the URL, which may hold a secret."""
    try:
        body = json.dumps({"tool": tool, "params": dict(args), "user": principal}, allow_nan=False).encode()
        return _judge(_connections().post(url, body, timeout_ms / 1000))
    except TimeoutError:
        return f"clearance did not answer within {timeout_ms / 1000:g}s"
    except _BadReply as error:
        return f"clearance {error}"
    except Exception as error:
        return f"clearance could not be asked ({type(error).__name__})"


class _BadReply(Exception):
    pass


def _judge(reply: bytes) -> str | None:
    try:
        answer = json.loads(reply, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        raise _BadReply("answered with something other than JSON") from None
    if not isinstance(answer, dict) or not isinstance(answer.get("allow"), bool):
        raise _BadReply('answered without "allow": true or false')
    if answer["allow"]:
        return None
    reason = answer.get("reason")
    if not isinstance(reason, str) or not reason:
        return "clearance said no"
    return "clearance said no: " + "".join(c if c.isprintable() else " " for c in reason[:_MAX_REASON_CHARS])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        raise _BadReply("answered with a repeated key")
    return entries


class _Connections:
    """A pool on an event loop of its own: blocking httpx times each read, so a dribbling reply could last for ever."""

    def __init__(self) -> None:
        self._transports: dict[str, httpx.AsyncHTTPTransport] = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="tidegate-clearance", daemon=True).start()

    def post(self, url: str, body: bytes, timeout_s: float) -> bytes:
        headers = {"Content-Type": "application/json", "Accept": "application/json", "Accept-Encoding": "identity"}
        request = httpx.Request("POST", url, content=body, headers=headers)
        if request.url.userinfo:
            request = next(httpx.BasicAuth(request.url.username, request.url.password).auth_flow(request))
        future = asyncio.run_coroutine_threadsafe(self._send(self._transport(request.url.scheme), request), self._loop)
        try:
            return future.result(timeout_s)
        finally:
            future.cancel()

    def _transport(self, scheme: str) -> httpx.AsyncHTTPTransport:
        # A bare transport, unlike a client, reads no proxy settings, follows no redirect and logs no URL.
        if scheme not in self._transports:
            # Loading the system's certificates is slow, so plain HTTP gets a context that trusts none.
            tls = ssl.create_default_context() if scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=32)
            self._transports.setdefault(scheme, httpx.AsyncHTTPTransport(verify=tls, limits=limits))
        return self._transports[scheme]

    async def _send(self, transport: httpx.AsyncHTTPTransport, request: httpx.Request) -> bytes:
        try:
            response = await transport.handle_async_request(request)
        except (httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
            # The server may have closed a pooled connection just as it was reused, and asking twice does no harm.
            response = await transport.handle_async_request(request)
        try:
            if response.status_code != 200:
                raise _BadReply(f"answered with status {response.status_code}")
            reply = b""
            async for chunk in response.aiter_raw():
                reply += chunk
                if len(reply) > MAX_REPLY_BYTES:
                    raise _BadReply(f"answered with more than the limit of {MAX_REPLY_BYTES >> 10} KB")
            return reply
        finally:
            await response.aclose()


# By process id, because a forked child inherits the loop but not its thread.
_by_process: dict[int, _Connections] = {}
_locks: dict[int, threading.Lock] = {}


def _connections() -> _Connections:
    process = os.getpid()
    with _locks.setdefault(process, threading.Lock()):
        if process not in _by_process:
            _by_process[process] = _Connections()
        return _by_process[process]
