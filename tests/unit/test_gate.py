"""The gate allows only what scope, intent, rules and clearance all allow, and closes on any error."""

import contextlib
import json
import logging
import multiprocessing
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import MappingProxyType

import pytest

from tidegate_policies.gate import Allow, Authority, Deny, Gate, NeedsApproval
from tidegate_policies.policy import load_policy

POLICY = """
scopes:
  support: {tools: [find, refund], max_impact: operate}
  audit: {tools: [report], max_impact: observe}
  admin: {tools: [wipe]}
principals:
  helpdesk: {scopes: [support], max_intent: operate}
  both: {scopes: [support, audit], max_intent: override}
  root: {scopes: [admin], max_intent: override}
  intern: {scopes: [support]}
  manager: {}
"""
HELPDESK = Authority("helpdesk", "operate", MappingProxyType({"env": "prod"}))
YES = b'{"allow": true}'


@pytest.fixture
def gate_with(tmp_path):
    def gate_with(more=""):
        (tmp_path / "policy.yaml").write_text(POLICY + more)
        return Gate(load_policy(tmp_path / "policy.yaml"))

    return gate_with


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.path = self.path
        self.server.asked.append((json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.headers))
        with contextlib.suppress(OSError):
            self.wfile.write(self.server.reply)
            while self.server.dribbles and not self.server.over.wait(0.02):
                self.wfile.write(b" ")
        self.server.hung_up.set()


def reply(body, status="200 OK"):
    return f"HTTP/1.0 {status}\r\nLocation: /other\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


@pytest.fixture
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.asked, server.reply, server.dribbles = [], reply(YES), False
        server.over, server.hung_up = threading.Event(), threading.Event()
        server.url = f"http://user:s3cret@127.0.0.1:{server.server_port}/clear?key=s3cret"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def refund(gate, **args):
    return gate.check(HELPDESK, "refund", "operate", args)


def test_without_a_policy_every_tool_is_in_scope_and_the_intent_still_binds():
    gate, authority = Gate(None), Authority("anyone", "observe", {})
    assert gate.check(authority, "any", "observe", {}) == Allow()
    assert gate.check(authority, "any", "operate", {}) == Deny('needs intent "operate", but the run has "observe"')


@pytest.mark.parametrize(
    ("principal", "intent", "tool", "impact", "needs"),
    [
        ("helpdesk", "operate", "refund", "operate", None),
        ("helpdesk", "override", "refund", "operate", None),
        ("helpdesk", "observe", "refund", None, None),
        ("root", "override", "wipe", "override", None),
        ("both", "operate", "report", "observe", None),
        ("both", "operate", "refund", "operate", 'max_impact "operate", but scope "audit" has "observe"'),
        ("helpdesk", "observe", "refund", "operate", 'intent "operate", but the run has "observe"'),
        ("intern", "operate", "refund", "operate", 'max_intent "operate", but principal "intern" has "observe"'),
        ("helpdesk", "override", "wipe", None, 'a scope with wipe ("admin")'),
        ("manager", "observe", "find", "observe", "a scope with find"),
        ("stranger", "override", "find", None, "a principal that the policy knows"),
    ],
)
def test_authority_is_the_least_of_intent_ceiling_and_cap(gate_with, principal, intent, tool, impact, needs):
    verdict = gate_with().covers(Authority(principal, intent, {}), tool, impact)
    assert verdict == Allow() if needs is None else f"needs {needs}" in verdict.reason


@pytest.mark.parametrize("impact", [None, "OPERATE", 0, ["observe"]])
def test_an_impact_that_is_not_a_level_is_denied(impact):
    assert isinstance(Gate(None).check(HELPDESK, "refund", impact, {}), Deny)


def test_a_rule_denies_only_its_tools_and_only_when_it_holds(gate_with):
    when = "args.cents > 100 && principal == 'helpdesk' && labels.env == 'prod'"
    gate = gate_with(f'rules: [{{tools: [refund], when: "{when}", then: deny}}]')
    assert refund(gate, cents=100) == gate.check(HELPDESK, "find", "observe", {"cents": 101}) == Allow()
    assert "rule 1" in refund(gate, cents=100.5).reason
    assert isinstance(refund(gate_with("rules: [{tools: [refund], then: deny}]")), Deny)


@pytest.mark.parametrize("args", [{}, {"cents": "1"}, {"cents": None}, {"cents": float("nan")}, {"cents": 2**70}])
def test_a_rule_that_fails_denies(gate_with, args):
    gate = gate_with("rules: [{tools: [refund], when: args.cents > 100, then: deny}]")
    assert "failed" in refund(gate, **args).reason


def test_clearance_is_told_the_call_and_ignores_proxy_settings(gate_with, endpoint, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{endpoint.server_port}")
    monkeypatch.setenv("no_proxy", "")
    assert refund(gate_with(f"clearance: {{url: '{endpoint.url}'}}"), cents=9007199254740993) == Allow()
    [(body, headers)] = endpoint.asked
    assert body == {"tool": "refund", "params": {"cents": 9007199254740993}, "user": "helpdesk"}
    assert headers["Authorization"] == "Basic dXNlcjpzM2NyZXQ="
    # A request meant for a proxy names the whole URL.
    assert endpoint.path == "/clear?key=s3cret"
    assert "s3cret" not in caplog.text


def test_clearance_is_asked_last_and_only_about_its_tools(gate_with, endpoint):
    gate = gate_with(f"rules: [{{tools: [refund], then: deny}}]\nclearance: {{url: '{endpoint.url}', tools: [refund]}}")
    assert isinstance(refund(gate), Deny)
    assert gate.check(HELPDESK, "find", "observe", {}) == Allow()
    assert endpoint.asked == []


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (reply(b'{"allow": false, "reason": "frozen"}'), "said no: frozen"),
        (reply(b'{"allow": "true"}'), "without"),
        (reply(b'{"allow": 1}'), "without"),
        (reply(b"true"), "without"),
        (reply(b'{"allow": false, "allow": true}'), "repeated"),
        (reply(b"<html>"), "other than JSON"),
        (reply(YES, "201 Created"), "201"),
        (reply(YES, "307 Temporary Redirect"), "307"),
        (reply(YES, "500 Oops"), "500"),
        (reply(YES + b" " * 100_000), "64 KB"),
        (reply(YES + b"  ")[:-1], "could not be asked"),
        (b"", "could not be asked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_but_a_clear_yes_is_a_no(gate_with, endpoint, answer, reason):
    endpoint.reply = answer
    verdict = refund(gate_with(f"clearance: {{url: '{endpoint.url}'}}"))
    assert reason in verdict.reason
    assert "s3cret" not in verdict.reason


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nX-Slow: a", b"HTTP/1.0 200 OK\r\n\r\n" + YES])
def test_a_dribbling_reply_meets_the_deadline_and_is_hung_up_on(gate_with, endpoint, start):
    endpoint.reply, endpoint.dribbles = start, True
    gate = gate_with(f"clearance: {{url: '{endpoint.url}', timeout: 1s}}")
    assert refund(gate) == Deny("clearance did not answer within 1s")
    assert endpoint.hung_up.wait(30)


def test_an_endpoint_that_is_down_denies(gate_with):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        gate = gate_with(f"clearance: {{url: 'http://127.0.0.1:{reserved.getsockname()[1]}/'}}")
        assert "could not be asked" in refund(gate).reason


def test_clearance_works_in_a_forked_worker(gate_with, endpoint):
    gate = gate_with(f"clearance: {{url: '{endpoint.url}'}}")

    def ask():
        assert refund(gate) == Allow()

    ask()
    child = multiprocessing.get_context("fork").Process(target=ask)
    child.start()
    child.join(30)
    assert child.exitcode == 0


APPROVALS = """
rules:
  - {tools: [refund], when: args.cents > 100, then: approve, by: [helpdesk, manager], expires: 1h}
  - {tools: [refund], when: args.cents > 1000, then: approve, by: [root]}
  - {tools: [refund], when: args.cents > 5000, then: deny}
  - {tools: [find], then: approve}
"""


def test_each_matching_rule_needs_one_of_its_approvers_and_never_the_submitter(gate_with):
    gate = gate_with(APPROVALS)

    def verdict(cents, *approvers):
        return gate.check(HELPDESK, "refund", "operate", {"cents": cents}, approvers)

    first = NeedsApproval("approval is required by rule 1 of the policy: args.cents > 100", ("manager",), 3_600_000)
    assert verdict(100) == verdict(101, "manager") == verdict(1001, "root", "manager") == Allow()
    assert verdict(101) == verdict(101, "helpdesk") == verdict(1001, "root") == first
    assert (verdict(1001, "manager").by, verdict(1001, "manager").expires_ms) == (("root",), None)
    assert gate.check(HELPDESK, "find", "observe", {}).by == ("both", "root", "intern", "manager")


def test_a_denial_or_a_failing_rule_outranks_any_approval(gate_with):
    gate = gate_with(APPROVALS)
    for approvers in ((), ("manager", "root")):
        assert "denied by rule 3" in gate.check(HELPDESK, "refund", "operate", {"cents": 5001}, approvers).reason
        assert "rule 1 of the policy failed" in gate.check(HELPDESK, "refund", "operate", {}, approvers).reason


def test_a_call_that_only_its_submitter_could_approve_is_denied(gate_with):
    verdict = refund(gate_with("rules: [{tools: [refund], then: approve, by: [helpdesk]}]"))
    assert verdict == Deny('rule 1 of the policy needs an approval that only "helpdesk", the submitter, could give')


def test_clearance_is_asked_only_once_the_call_is_approved(gate_with, endpoint):
    gate = gate_with(f"{APPROVALS}clearance: {{url: '{endpoint.url}'}}")
    assert isinstance(refund(gate, cents=101), NeedsApproval)
    assert not endpoint.asked
    assert gate.check(HELPDESK, "refund", "operate", {"cents": 101}, ["manager"]) == Allow()
    assert len(endpoint.asked) == 1


def test_a_summary_covers_what_the_policy_covers_but_allows_no_call(gate_with, endpoint):
    gate = gate_with(f"{APPROVALS}clearance: {{url: '{endpoint.url}'}}")
    summary = json.loads(json.dumps(gate.summary()))
    assert set(summary) == {"scopes", "principals"}
    remote = Gate.from_summary(summary)
    assert remote.principals == gate.principals
    for principal in (*gate.principals, "stranger"):
        for tool in ("refund", "report", "wipe"):
            asked = (Authority(principal, "override"), tool, "operate")
            assert remote.covers(*asked) == gate.covers(*asked)
    assert isinstance(refund(remote, cents=1), Deny)
    assert Gate.from_summary(Gate(None).summary()).principals is None
