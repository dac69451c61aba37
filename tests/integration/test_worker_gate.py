"""Guarantee 3: a plan is refused before it starts, and each call is judged again on its worker."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.harness import call, ended, shared_fleet
from tidegate import Refused, RunNotFound

TOOLS = """
    @app.tool(impact="observe")
    def echo(text: str) -> str:
        witness(text)
        return text

    @app.tool(impact="operate")
    def pay(name: str, cents: int = 500) -> None:
        witness(name)

    @app.tool(impact=lambda path: {"tmp": "operate", "etc": "override"}[path])
    def write(name: str, path: str) -> None:
        witness(name)

    @app.tool(impact="operate", backoff="1ms")
    def ship(name: str, answers: list[str]) -> None:
        witness(name)
        if len(answers) > calls(name):
            raise Retry
"""
POLICY = """
    scopes:
      all: {tools: [echo, pay, write, ship], max_impact: override}
      reading: {tools: [echo], max_impact: observe}
    principals:
      local: {scopes: [all], max_intent: override}
      clerk: {scopes: [all], max_intent: operate}
      reader: {scopes: [reading], max_intent: observe}
    rules:
      - {tools: [pay], when: args.cents > 100, then: deny}
      - {tools: [pay], when: "'frozen' in labels", then: deny}
    clearance: {url: "http://127.0.0.1:PORT/", tools: [ship], timeout: 2s}
"""
ANSWERS = {
    "yes": (200, b'{"allow": true}'),
    "no": (200, b'{"allow": false, "reason": "embargo"}'),
    "error": (500, b'{"allow": true}'),
    "malformed": (200, b'{"allow": "true"}'),
}


class Clearance(BaseHTTPRequestHandler):
    """Gives each attempt the answer that the call's own arguments list for it."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(asked)
        answer = asked["params"]["answers"][self.server.calls(asked["params"]["name"])]
        if answer == "silence":
            self.rfile.read()
            return
        status, body = ANSWERS[answer]
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def clearance():
    with ThreadingHTTPServer(("127.0.0.1", 0), Clearance) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def shop(clearance):
    with shared_fleet(TOOLS, POLICY.replace("PORT", str(clearance.server_port))) as fleet:
        clearance.calls = fleet.calls
        fleet.up()
        yield fleet


def outcome(shop, step, **authority):
    return ended(shop.app.start({"steps": {"it": step}}, **{"intent": "operate"} | authority))["steps"]["it"]


@pytest.mark.parametrize(
    ("tool", "args", "authority", "need"),
    [
        ("pay", {}, {}, 'needs intent "operate"'),
        ("pay", {}, {"intent": "operate", "principal": "reader"}, "needs a scope with pay"),
        ("pay", {}, {"intent": "operate", "principal": "stranger"}, "a principal that the policy knows"),
        ("write", {"path": "etc"}, {"intent": "operate"}, 'needs intent "override"'),
        ("write", {"path": "etc"}, {"intent": "override", "principal": "clerk"}, 'needs max_intent "override"'),
    ],
)
def test_a_plan_beyond_its_authority_is_refused_whole_and_nothing_is_stored(shop, name, tool, args, authority, need):
    steps = {"first": call("echo", text=name), "it": call(tool, name=name, **args) | {"after": ["first"]}}

    with pytest.raises(Refused, match=need):
        shop.app.start({"steps": steps}, id=name, **authority)

    with pytest.raises(RunNotFound):
        shop.app.get(name)
    assert shop.app.link.node.ledger.redis.keys(f"*{name}*") == []


@pytest.mark.parametrize(
    ("path", "authority", "error"),
    [
        ("tmp", {"intent": "operate"}, None),
        ("etc", {"intent": "override"}, None),
        ("etc", {"intent": "operate"}, 'needs intent "override"'),
        ("etc", {"intent": "override", "principal": "clerk"}, 'needs max_intent "override"'),
        ("elsewhere", {"intent": "override"}, "could not be judged: KeyError"),
    ],
)
def test_an_impact_known_only_from_an_earlier_result_is_judged_on_the_worker(shop, name, path, authority, error):
    steps = {"where": call("echo", text=path), "it": call("write", name=name, path="${steps.where}")}
    report = ended(shop.app.start({"steps": steps}, **authority))

    step = report["steps"]["it"]
    if error:
        assert (report["status"], step["status"], step["attempts"], shop.calls(name)) == ("failed", "refused", 0, 0)
        assert error in step["error"]
    else:
        assert (report["status"], shop.calls(name)) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("args", "labels", "calls"),
    [({"cents": 100}, {}, 1), ({"cents": 101}, {}, 0), ({}, {}, 0), ({"cents": 1}, {"frozen": "yes"}, 0)],
)
def test_a_deny_rule_sees_arguments_defaults_and_labels(shop, name, args, labels, calls):
    step = outcome(shop, call("pay", name=name, **args), labels=labels)

    assert (step["status"], shop.calls(name)) == ("succeeded" if calls else "refused", calls)


def test_clearance_is_told_the_tool_the_arguments_and_the_principal(shop, clearance, name):
    assert outcome(shop, call("ship", name=name, answers=["yes"]), principal="clerk")["status"] == "succeeded"
    assert {"tool": "ship", "params": {"name": name, "answers": ["yes"]}, "user": "clerk"} in clearance.asked


@pytest.mark.parametrize(
    ("answer", "why"), [("no", "embargo"), ("error", "500"), ("malformed", '"allow"'), ("silence", "did not answer")]
)
def test_clearance_is_closed_on_anything_but_a_clear_yes(shop, name, answer, why):
    step = outcome(shop, call("ship", name=name, answers=[answer]))

    assert (step["status"], shop.calls(name)) == ("refused", 0)
    assert why in step["error"]


def test_the_gate_is_asked_again_before_each_attempt(shop, name):
    step = outcome(shop, call("ship", name=name, answers=["yes", "no"]))

    assert (step["status"], shop.calls(name)) == ("refused", 1)


def test_check_judges_a_principals_scope_without_being_given_an_intent(shop):
    shop.write("pay.yaml", "steps: {it: {tool: pay, args: {name: x}}}")

    assert shop.json("check", "pay.yaml", "--as", "clerk")["intent"] == "operate"
    assert "needs a scope with pay" in shop.json("check", "pay.yaml", "--as", "reader", status=1)["error"]


def test_the_workers_policy_binds_a_submitter_that_has_none(fleet):
    fleet.deploy(TOOLS, "scopes: {s: {tools: [echo], max_impact: observe}}\nprincipals: {local: {scopes: [s]}}")
    fleet.worker()
    fleet.deploy(TOOLS)

    step = outcome(fleet, call("pay", name="pay"))

    assert (step["status"], fleet.calls("pay")) == ("refused", 0)
    assert "needs a scope with pay" in step["error"]
