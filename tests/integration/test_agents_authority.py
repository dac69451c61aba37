"""The gate holds against a model, and tells it nothing."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.harness import eventually
from tests.integration.test_agents import ask, model  # noqa: F401
from tests.integration.workflows import ended, make_app, trial, world  # noqa: F401
from tests.scripted import CONTINUE, answer, run, step
from tidegate.errors import REFUSAL

# ruff: noqa: F811

POLICY = """
scopes:
  all: {tools: [echo, look, act], max_impact: operate}
  reads: {tools: [echo, look], max_impact: operate}
  capped: {tools: [echo, look, act], max_impact: observe}
principals:
  clerk: {scopes: [all], max_intent: operate}
  junior: {scopes: [all], max_intent: observe}
  temp: {scopes: [capped], max_intent: operate}
  reader: {scopes: [reads], max_intent: operate}
  boss: {}
rules:
  - {tools: [act], when: labels.case == "rule", then: deny}
  - {tools: [act], when: labels.case == "broken rule" && args.about.missing > 1, then: deny}
  - {tools: [act], when: 'labels.case in ["rejected", "expired"]', then: approve, by: [boss], expires: 1h}
clearance: {url: "URL", tools: [act]}
"""
CASES = {
    "intent": {"intent": "observe"},
    "ceiling": {"principal": "junior"},
    "cap": {"principal": "temp"},
    "scope": {"principal": "reader"},
    **{case: {} for case in ("rule", "broken rule", "clearance", "rejected", "expired")},
}


class _SaysNo(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"allow": False, "reason": "the account is frozen"}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def guarded(world, tmp_path):
    with HTTPServer(("127.0.0.1", 0), _SaysNo) as clearance:
        threading.Thread(target=clearance.serve_forever, args=(0.01,), daemon=True).start()
        (tmp_path / "policy.yaml").write_text(POLICY.replace("URL", f"http://127.0.0.1:{clearance.server_port}/"))
        with make_app(world, tmp_path / "policy.yaml").test() as running:
            yield running
        clearance.shutdown()


@pytest.mark.parametrize("mode", ["reflect", "nreflect"])
def test_every_refusal_of_authority_gives_the_model_the_same_bytes(guarded, model, world, monkeypatch, mode):
    plan = run(step("e", "echo", value=1), step("a", "act", ["e"], name="a"), step("b", "echo", value="${steps.a}"))
    # A worker's policy may be narrower than the one by which the run was admitted.
    tools, gate = guarded._offered()
    monkeypatch.setattr(guarded, "_offered", lambda: (tools, type(gate)(None)))
    sent, reasons = {}, set()
    for case, options in CASES.items():
        model.requests.clear()
        script = plan, *[CONTINUE] * (mode == "reflect"), answer("I may not.", "e")
        started = ask(guarded, model, *script, mode=mode, labels={"case": case}, **{"principal": "clerk"} | options)
        if case in ("rejected", "expired"):
            eventually(lambda started=started: started.status() == "waiting")
            started.reject("a", principal="boss", note="too much") if case == "rejected" else guarded.advance("2h")
        reasons.add(ended(started)["steps"]["a"]["error"])
        sent[case] = [request.raw for request in model.requests]

    assert all(requests == sent["intent"] for requests in sent.values())
    assert REFUSAL in model.requests[-1].prompt
    assert (len(reasons), world.calls) == (len(CASES), [])


def test_a_pending_approval_causes_no_model_call_that_a_denial_would_not(guarded, model):
    sent = []
    for case in ("rule", "rejected"):
        model.requests.clear()
        plan = run(step("e", "echo", value=1), step("a", "act", name="a"))
        started = ask(guarded, model, plan, answer("I may not.", "e"), principal="clerk", labels={"case": case})
        if case == "rejected":
            eventually(lambda started=started: started.status() == "waiting")
            started.reject("a", principal="boss")
        ended(started)
        sent.append([request.raw for request in model.requests])

    assert sent[0] == sent[1]


def test_an_interjection_can_cancel_a_step_that_waits_for_approval(guarded, model):
    script = run(step("a", "act", name="a")), run(cancel=["a"]), answer("Left alone.")
    started = ask(guarded, model, *script, principal="clerk", labels={"case": "rejected"})
    eventually(lambda: started.status() == "waiting")
    started.interject("Leave it")

    report = ended(started)
    assert (report["output"], report["steps"]["a"]["status"]) == ("Left alone.", "skipped")


def test_a_tool_out_of_scope_looks_like_one_that_does_not_exist(guarded, model):
    sent = []
    for tool in ("act", "axe"):
        model.requests.clear()
        ended(ask(guarded, model, run(step("a", tool, name="a")), answer("No."), principal="reader"))
        sent.append([request.raw.replace(f'\\"{tool}\\"'.encode(), b"") for request in model.requests])

    assert sent[0] == sent[1]
    assert REFUSAL in model.requests[1].prompt


def test_the_model_cannot_name_an_intent_or_a_key_nor_read_why_it_was_refused(trial, model, world):
    act = step("a", "act", name="a")
    peeks = ("${errors.a}", "${status.a}", "${steps}", '${steps["model:1"]}', "${inputs}", "${steps[steps.a]}")
    rounds = [
        [run(act) | {"intent": "operate"}, run(act | {"intent": "operate"}), run(act | {"key": "new"})],
        *([run(act, step("p", "echo", value=[{"x": peek}])) for peek in some] for some in (peeks[:3], peeks[3:])),
    ]
    for replies in rounds:
        report = ended(ask(trial, model, *replies, run(act), answer("No."), intent="observe"))

        assert [step["result"]["action"] for step in list(report["steps"].values())[:3]] == ["correct"] * 3
        assert (report["intent"], report["steps"]["a"]["status"], world.calls) == ("observe", "refused", [])
