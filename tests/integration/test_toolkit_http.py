"""The HTTP toolkit reaches only listed hosts, and never says that nothing was done on a guess."""

import asyncio
import gzip
import json
import socket
import threading
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tidegate import App, BadInput, Context, Fail, Refused, Retry, RunFailed
from tidegate_workers.toolkits import http

TOKEN = "sesame/42+open"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        sent = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.server.seen.append((self.command, self.headers))
        url = urlsplit(self.path)
        headers = dict(parse_qsl(url.query))
        if url.path == "/hang-up":
            return
        self.send_response(int(headers.pop("status", 200)))
        body = json.dumps({"sent": sent, "auth": self.headers["authorization"]}).encode()
        if url.path == "/packed":
            body, headers["content-encoding"] = gzip.compress(b"a" * 5_000_000), "gzip"
        for name, value in {
            "content-type": "application/json",
            "echo": self.headers["authorization"],
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(body)
            while url.path == "/dribble":
                self.wfile.write(b" ")
                time.sleep(0.02)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *args):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site():
    with serving() as server:
        yield server


@pytest.fixture
def other():
    with serving() as server:
        yield server


def sender(**options):
    app = App("web")
    http.add_to(app, **options)
    context = Context("run", "step", 1, "key", datetime.now(UTC) + timedelta(seconds=30), "local", {})
    return lambda *args, **more: asyncio.run(app.tools["http_request"](context, *args, **more))


def test_the_gate_sees_the_method_and_the_host(site, other):
    app = App("web")
    http.add_to(app, reads=[site.url], hosts=[site.url, other.url])

    def plan(url, timeout="30s", **args):
        step = {"tool": "http_request", "args": {"url": url, **args}, "timeout": timeout, "retry": {"attempts": 1}}
        return {"steps": {"s": step}, "output": "${steps.s.data.sent}"}

    with app.test() as trial:
        assert trial.start(plan(site.url)).result(30) == ""
        assert trial.start(plan(site.url, method="POST", json=[1]), intent="operate").result(30) == "[1]"
        for refused, intent in [(plan(other.url), "observe"), (plan(site.url, method="DELETE"), "operate")]:
            with pytest.raises(Refused):
                trial.start(refused, intent=intent)
        with pytest.raises(RunFailed, match="time"):
            trial.start(plan(f"{site.url}/dribble", timeout="500ms")).result(30)
    assert not other.seen


def test_an_unlisted_host_gets_nothing(site, other, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, other.url)
    send = sender(reads=[site.url])
    assert send(site.url).status == 200
    there = other.url.removeprefix("http://")
    for url in (other.url, f"{site.url}@{there}", there, "", f"{site.url}/?status=302&location=//{there}"):
        with pytest.raises(Fail):
            send(url)
    for args in ({"method": "POST"}, {"body": "x"}, {"headers": {"Host": there}}, {"headers": {"accept": "a\r\nb: c"}}):
        with pytest.raises(Fail):
            send(site.url, **args)
    assert (len(site.seen), other.seen) == (2, [])


def test_a_redirect_cannot_widen_a_call(site, other):
    send = sender(reads=[site.url], hosts=[site.url, other.url])
    assert send(f"{site.url}/?status=302&location=/next").url == f"{site.url}/next"
    with pytest.raises(Fail, match="not listed for reads"):
        send(f"{site.url}/?status=302&location={other.url}")
    with pytest.raises(Fail, match="after 5 redirects"):
        send(f"{site.url}/?status=302&location=%23again")
    with pytest.raises(http.RequestFailed, match="307"):
        send(f"{site.url}/?status=307&location={other.url}", "POST")
    assert send(f"{site.url}/?status=303&location={other.url}", "POST").headers["location"] == other.url
    with pytest.raises(http.RequestFailed, match="not listed"):
        sender(hosts=[site.url])(f"{site.url}/?status=302&location={other.url}")
    assert not other.seen


def test_credentials_go_only_to_their_host_and_never_come_back(site, other, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password from-netrc")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    options = {"reads": [site.url, other.url], "credentials": {site.url: {"Authorization": lambda: f"Bearer {TOKEN}"}}}
    send = sender(**options)
    assert "sesame" not in send(f"{site.url}/?set-cookie=sesame").model_dump_json(exclude={"url"})
    assert site.seen[0][1]["authorization"] == f"Bearer {TOKEN}"
    assert "ses" not in sender(**options, max_bytes=64)(site.url).body
    with pytest.raises(Fail) as failure:
        send(f"{site.url}/?status=403")
    assert "sesame" not in str(failure.value)
    send(f"{site.url}/?status=302&location={other.url}")
    send(f"{other.url}/?status=302&location={site.url}")
    assert [headers["authorization"] for _, headers in (*other.seen, site.seen[-1])] == [None] * 3


def test_a_body_is_bounded_after_inflating(site):
    response = sender(reads=[site.url], max_bytes=200)(f"{site.url}/packed")
    assert (response.body, response.truncated, response.data) == ("a" * 100, True, None)


@pytest.mark.parametrize(
    ("path", "read", "effect", "trusted"),
    [
        ("?status=429&retry-after=7", Retry, http.RequestFailed, Retry),
        ("?status=503&retry-after=7", Retry, http.RequestFailed, Retry),
        ("?status=503", Retry, http.RequestFailed, http.RequestFailed),
        ("?status=404", Fail, http.RequestFailed, Fail),
        ("hang-up", Retry, http.RequestFailed, http.RequestFailed),
    ],
)
def test_retry_and_fail_are_raised_only_where_nothing_was_done(site, path, read, effect, trusted):
    for kind, method, trust in [(read, "GET", []), (effect, "POST", []), (trusted, "POST", [site.url])]:
        with pytest.raises(kind) as failure:
            sender(reads=[site.url], hosts=[site.url], trust_refusals=trust)(f"{site.url}/{path}", method)
        assert getattr(failure.value, "after_ms", None) == (7000 if kind is Retry and "after" in path else None)
    assert len(site.seen) == 3


def test_an_effect_that_could_not_connect_is_tried_again():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(Retry):
            sender(hosts=[url])(url, "POST")


@pytest.mark.parametrize(
    "options",
    [{}, {"hosts": "a.test"}, {"hosts": ["*.test"]}, {"reads": ["a.test/v1"]}, {"credentials": {"a.test": {}}}],
)
def test_a_list_that_could_mislead_is_refused(options):
    with pytest.raises(BadInput):
        http.add_to(App("web"), **options)
