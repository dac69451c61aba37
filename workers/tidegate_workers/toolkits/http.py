"""Offers a tool that sends HTTP requests to listed hosts, and to no others."""

import asyncio
import base64
import ssl
import time
import zlib
from collections.abc import Collection, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal

import httpx
import msgspec
from pydantic import BaseModel, Field

from tidegate.errors import BadInput, Fail, Retry
from tidegate.tools import Context
from tidegate_policies.impact import Impact
from tidegate_policies.values import plain_problem
from tidegate_workers.toolkits.credentials import Mask, Secrets, check_headers, reveal
from tidegate_workers.toolkits.sizes import DEFAULT_BYTES, check_size

if TYPE_CHECKING:
    from tidegate.app import App

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]

_FETCHES = ("GET", "HEAD")
_PORTS = {"http": 80, "https": 443}
# Listed, since others can choose another site behind the same address (Host) or method (X-HTTP-Method-Override).
_HEADERS = ("accept", "accept-language", "content-type", "if-match", "if-modified-since", "if-none-match")
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 5
_CONNECT_S = 10.0
_QUOTED = 1000


class Response(BaseModel):
    status: int
    url: str = Field(description="After any redirects.")
    headers: dict[str, str] = Field(description="By names in lower case.")
    body: str
    encoding: Literal["text", "base64"] = Field(description="How `body` is written.")
    data: Any = Field(description="The body as a value, if it is JSON and whole; else null.")
    truncated: bool = Field(description="True if the body was longer than is kept.")


class RequestFailed(Exception):
    """A request went wrong after the host may have acted on it."""


def add_to(
    app: "App",
    *,
    hosts: Collection[str] = (),
    reads: Collection[str] = (),
    credentials: Mapping[str, Secrets] | None = None,
    trust_refusals: Collection[str] = (),
    headers: Collection[str] = (),
    tls: ssl.SSLContext | None = None,
    max_bytes: int = DEFAULT_BYTES,
    prefix: str = "",
    queue: str = "default",
    timeout: str = "1m",
) -> None:
    """Registers http_request. It may send anything to `hosts`, and fetch from `reads`, where a fetch is a read.

    A host is "example.com", "example.com:8443" or, without TLS, "http://127.0.0.1:8000".
    """
    web = _Web(
        _origins("hosts", hosts),
        _origins("reads", reads),
        {_listed(host): secrets for host, secrets in (credentials or {}).items()},
        _origins("trust_refusals", trust_refusals),
        frozenset(name.lower() for name in (*_HEADERS, *headers)),
        tls,
        check_size(max_bytes) // 2,  # a JSON body is in the result twice
    )
    if not (allowed := web.hosts | web.reads):
        raise BadInput("the HTTP toolkit reaches only listed hosts. Give hosts=[…] or reads=[…].")
    if strays := sorted({*web.credentials, *web.trust_refusals} - allowed):
        raise BadInput(f"{strays[0]} is in credentials or trust_refusals, but in neither hosts nor reads.")
    tool = app.tool(impact=web.impact, name=f"{prefix}http_request", queue=queue, timeout=timeout)(web.http_request)
    tool.__doc__ = f"{tool.__doc__} It reaches only {', '.join(sorted(allowed))}."


def _origins(option: str, hosts: Collection[str]) -> frozenset[str]:
    if isinstance(hosts, str):
        raise BadInput(f"{option} must be a list, such as [{hosts!r}].")
    return frozenset(map(_listed, hosts))


def _listed(host: str) -> str:
    url = _parse(host if "://" in host else f"https://{host}")
    if url is None or url.raw_path != b"/" or "*" in host:
        advice = 'Write "example.com", "example.com:8443" or "http://127.0.0.1:8000", with no user, path or wildcard.'
        raise BadInput(f'"{host.rpartition("@")[2]}" is not a host. {advice}')
    return _origin(url)


def _parse(text: str, base: httpx.URL | None = None) -> httpx.URL | None:
    """What is judged is the very object that is sent, so no second parser can read another host in it."""
    with suppress(httpx.InvalidURL, ValueError):
        url = base.join(text) if base else httpx.URL(text)
        if url.scheme in _PORTS and url.host and not url.userinfo:
            return url
    return None


def _origin(url: httpx.URL) -> str:
    host = url.raw_host.decode().lower()
    port = "" if url.port in (None, _PORTS[url.scheme]) else f":{url.port}"
    return f"{url.scheme}://{f'[{host}]' if ':' in host else host}{port}"


@cache
def _default_tls() -> ssl.SSLContext:
    return httpx.create_ssl_context(trust_env=False)


@dataclass(frozen=True)
class _Web:
    hosts: frozenset[str]
    reads: frozenset[str]
    credentials: dict[str, Secrets]
    trust_refusals: frozenset[str]
    headers: frozenset[str]
    tls: ssl.SSLContext | None
    max_bytes: int

    def impact(self, url: str, method: Method) -> Impact:
        if method in _FETCHES:
            target = _parse(url)
            return "observe" if target and _origin(target) in self.reads else "operate"
        return "operate" if method == "POST" else "override"

    async def http_request(
        self,
        ctx: Context,
        url: str,
        method: Method = "GET",
        headers: dict[str, str] = {},  # noqa: B006
        body: Annotated[str | None, Field(description="Text to send.")] = None,
        json: Annotated[Any, Field(description="A value to send as JSON, in place of `body`.")] = None,
        accept: Annotated[list[int], Field(description="Statuses, besides 2xx, that are not a failure.")] = [],  # noqa: B006
    ) -> Response:
        """Sends an HTTP request."""
        request = self._request(url, method, headers, body, json)
        origin = _origin(request.url)
        # A function may read a file or ask a vault, and every async tool shares this loop.
        secrets = await asyncio.to_thread(reveal, self.credentials[origin]) if origin in self.credentials else {}
        exchange = _Exchange(self, request, self.impact(url, method) == "observe", check_headers(secrets), accept)
        # Well before the deadline, at which an effect would be in doubt though nothing was sent.
        return await exchange.run(min(_CONNECT_S, (ctx.deadline.timestamp() - time.time()) / 3))

    def _request(self, url: str, method: Method, headers: dict[str, str], body: str | None, json: Any) -> httpx.Request:
        if (target := _parse(url)) is None:
            raise Fail("the url must begin with http:// or https:// and a host, with no user or password.")
        allowed = self.hosts | self.reads if method in _FETCHES else self.hosts
        if _origin(target) not in allowed:
            raise Fail(f"{_origin(target)} is not listed for {method}. Listed: {', '.join(sorted(allowed)) or 'none'}.")
        if unlisted := [name for name in headers if name.lower() not in self.headers]:
            raise Fail(f"the header {unlisted[0]!r} may not be set. These may: {', '.join(sorted(self.headers))}.")
        sent = httpx.Headers({"user-agent": "tidegate", "accept": "*/*", "accept-encoding": "identity"})
        content = None if body is None else body.encode()
        if json is not None:
            if body is not None:
                raise Fail("give body or json, not both.")
            content, sent["content-type"] = msgspec.json.encode(json), "application/json"
        if content and method in _FETCHES:
            raise Fail(f"a {method} has no body.")
        sent.update(check_headers(headers))
        return httpx.Request(method, target, headers=sent, content=content)


class _Exchange:
    """One call: its request, the redirects that follow, and what its failure says about what was done."""

    def __init__(
        self, web: _Web, request: httpx.Request, is_read: bool, secrets: dict[str, str], accept: list[int]
    ) -> None:
        self._web = web
        self._first = request
        self._is_read = is_read
        self._secrets = secrets
        self._mask = Mask(secrets.values())
        self._accept = accept
        self._redirects = 0

    async def run(self, connect_s: float) -> Response:
        url = self._first.url
        # A bare transport knows no proxy variables, .netrc or cookies, follows nothing and logs no URL.
        async with httpx.AsyncHTTPTransport(verify=self._web.tls or _default_tls(), trust_env=False) as transport:
            while True:
                try:
                    async with aclosing(await transport.handle_async_request(self._hop(url, connect_s))) as reply:
                        if not self._redirects_us(reply):
                            return self._judge(url, reply, await self._read(url, reply))
                except httpx.HTTPError as error:
                    unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._redirects
                    message = self._mask.text(f"{_origin(url)}: {type(error).__name__}: {error}")
                    raise (Retry(message) if unsent or self._is_read else RequestFailed(message)) from None
                url = self._follow(url, reply.headers["location"])

    def _hop(self, url: httpx.URL, connect_s: float) -> httpx.Request:
        first = self._first
        headers = first.headers.copy()
        del headers["host"]
        # Only where the call itself pointed: one host cannot borrow another's credentials by a redirect.
        if _origin(url) == _origin(first.url):
            headers.update(self._secrets)
        extensions = {"timeout": {"connect": connect_s}}
        return httpx.Request(first.method, url, headers=headers, content=first.content, extensions=extensions)

    def _redirects_us(self, reply: httpx.Response) -> bool:
        # A change is never sent on to an address that the gate did not see.
        is_redirect = reply.status_code in _REDIRECTS and "location" in reply.headers
        return is_redirect and self._first.method in _FETCHES and reply.status_code not in self._accept

    def _follow(self, url: httpx.URL, location: str) -> httpx.URL:
        self._redirects += 1
        target = _parse(location, url)
        if target is None:
            why = "an address that is not plain HTTP"
        elif _origin(target) not in (self._web.reads if self._is_read else self._web.reads | self._web.hosts):
            why = f"{_origin(target)}, which is not listed{' for reads' if self._is_read else ''}"
        elif self._redirects > _MAX_REDIRECTS:
            why = f"yet another address, after {_MAX_REDIRECTS} redirects"
        else:
            return target
        message = self._mask.text(f"{_origin(url)} redirects to {why}.")
        raise Fail(message) if self._is_read else RequestFailed(message)

    async def _read(self, url: httpx.URL, reply: httpx.Response) -> Response:
        # A little more is read, so that the cut cannot leave half of a secret unmasked.
        raw = await _start_of(reply, self._web.max_bytes + self._mask.longest + 1)
        truncated = len(raw) > self._web.max_bytes
        raw = self._mask.data(raw)[: self._web.max_bytes]
        text, data = _text_of(raw, reply.charset_encoding, truncated), None
        text = text and self._mask.text(text)
        if text and not truncated and reply.headers.get("content-type", "").partition(";")[0].strip().endswith("json"):
            with suppress(msgspec.DecodeError, RecursionError):
                # Written again before it is masked, since JSON has many ways to escape a letter.
                plain = self._mask.data(again := msgspec.json.encode(msgspec.json.decode(text)))
                text = text if plain == again else plain.decode()
                data = msgspec.json.decode(plain)
        return Response(
            status=reply.status_code,
            url=self._mask.text(str(url)),
            headers={name: self._mask.text(value) for name, value in reply.headers.items() if name != "set-cookie"},
            body=base64.b64encode(raw).decode() if text is None else text,
            encoding="base64" if text is None else "text",
            data=None if plain_problem([[data]]) else data,
            truncated=truncated,
        )

    def _judge(self, url: httpx.URL, reply: httpx.Response, response: Response) -> Response:
        status = response.status
        # 303 is how a host says that a change is made, and where to see it.
        if reply.is_success or status == 303 or status in self._accept:
            return response
        detail = response.headers.get("location") or (response.body[:_QUOTED] if response.encoding == "text" else "")
        message = f"{_origin(url)} answered {status}: {detail}".strip(": ")
        after = _pause_s(reply.headers.get("retry-after", ""))
        # A gateway may refuse after the service behind it has acted, so only the app can vouch for a refusal.
        refused = reply.is_client_error or (status == 503 and after is not None)
        if not self._is_read and not (refused and not self._redirects and _origin(url) in self._web.trust_refusals):
            raise RequestFailed(message)
        raise Retry(message, after=after) if status in (408, 429) or reply.is_server_error else Fail(message)


async def _start_of(reply: httpx.Response, limit: int) -> bytes:
    """Inflates by itself, since httpx would inflate a small chunk to any size."""
    packed = reply.headers.get("content-encoding", "").lower() in ("gzip", "deflate")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    data = bytearray()
    async for chunk in reply.aiter_raw():
        room = limit - len(data)
        try:
            data += inflater.decompress(chunk, room) if packed else chunk[:room]
        except zlib.error as error:
            raise httpx.DecodingError(str(error)) from None
        if len(data) >= limit or inflater.unused_data:
            break
    return bytes(data)


def _text_of(raw: bytes, charset: str | None, truncated: bool) -> str | None:
    # The cut may fall inside a character.
    for cut in range(4 if truncated else 1):
        with suppress(ValueError, LookupError):
            text = raw[: len(raw) - cut].decode(charset or "utf-8")
            return None if plain_problem(text) else text
    return None


def _pause_s(retry_after: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return float(retry_after)
        if date := parsedate_tz(retry_after):
            return max(0, mktime_tz(date) - time.time())
    return None
