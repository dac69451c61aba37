"""Every verb works over HTTP, for those whom the policy lets use it and for nobody else."""

import hashlib
import json
import re
import secrets
import socket

import httpx
import pytest

from tests import scripted
from tests.harness import call, eventually
from tests.served import POLICY, TOOLS, Caller, Server, path_of, served
from tidegate.errors import REFUSAL, BadInput
from tidegate.server.service import listen
from tidegate.server.tokens import Tokens
from tidegate.server.wire import MAX_BODY_BYTES


@pytest.fixture(scope="module")
def server():
    with served() as started:
        yield started


def operations(server):
    paths = httpx.get(f"{server.url}/api/openapi.json", trust_env=False).json()["paths"]
    return [(method, path) for path, item in paths.items() for method in item if path.startswith("/api/")]


def test_no_route_answers_without_a_token_or_to_a_principal_whom_the_policy_lacks(server):
    routes = operations(server)
    verbs = {"ask", "check", "approve", "reject", "resolve", "signal", "cancel", "resume", "export", "verify"}
    assert verbs <= {path.rpartition("/")[2] for _, path in routes}
    with httpx.Client(base_url=server.url, trust_env=False) as http:
        for method, path in routes:
            assert http.request(method, path).status_code == 401
            assert http.request(method, path, headers={"authorization": "Bearer wrong"}).status_code == 401
            assert server["local"].http.request(method, path).status_code == 403
        assert [http.get(probe).status_code for probe in ("/healthz", "/readyz")] == [200, 200]


def test_a_token_is_kept_as_a_hash_and_its_revocation_ends_even_a_stream(server, name):
    made = server.fleet.json("tokens", "new", "bot")
    assert made["token"] not in "".join(path.read_text() for path in (server.fleet.home / "tokens").iterdir())
    assert made["id"] in server.fleet.cli("tokens", "list").stdout
    bot = Caller(server.url, made["token"])
    bot.start(name, wait={"signal": "go"})
    with bot.events(name) as events:
        server.fleet.cli("tokens", "revoke", made["id"])
        assert {kind for kind, _ in events} == {"change"}
    bot.get("/api/me", 401)
    Caller(server.url, Tokens(server.fleet.home).new("bot", 0)[1]).get("/api/me", 401)


def test_tokens_can_be_supplied_plain_hashed_or_in_a_file_but_not_weak(tmp_path, monkeypatch):
    plain, hidden = secrets.token_hex(24), secrets.token_hex(24)
    (tmp_path / "tokens.txt").write_text(f"ann={plain}\nbob=sha256:{hashlib.sha256(hidden.encode()).hexdigest()}\n")
    with monkeypatch.context() as patched:
        patched.setenv("TIDEGATE_TOKENS_FILE", str(tmp_path / "tokens.txt"))
        assert [Tokens(tmp_path).principal_of(token) for token in (plain, hidden, "")] == ["ann", "bob", None]
    for text in ("ann=hunter2", "ann=", plain, f"ann={plain},bob={plain}"):
        monkeypatch.setenv("TIDEGATE_TOKENS", text)
        with pytest.raises(BadInput, match="of TIDEGATE_TOKENS") as caught:
            Tokens(tmp_path)
        assert "hunter2" not in str(caught.value) and plain not in str(caught.value)


def test_a_named_plan_runs_once_for_an_id_and_its_ledger_can_be_exported_and_verified(server, name):
    bot, run = server["bot"], f"{name}/50% é?"
    assert [(plan["name"], list(plan["inputs"])) for plan in bot.get("/api/plans")] == [("greet", ["who"])]
    assert "wipe" not in {tool["name"] for tool in bot.get("/api/tools")}
    assert bot.post("/api/check", plan="greet")["waves"] == [["say"]]
    for _ in range(2):
        assert bot.post("/api/runs", 201, plan="greet", inputs={"who": "Ann"}, id=run)["principal"] == "bot"
    report = bot.get(path_of(run), wait=50)
    assert report["output"] == "hi Ann" and report == server.fleet.app.get(run).show()
    assert bot.http.get(path_of(run, "export")).text == "".join(server.fleet.app.get(run).export())
    assert bot.get(path_of(run, "verify"))["finished"]
    [receipt] = bot.get(path_of(run, "steps", "say", "receipts"))
    assert receipt["signature"] and receipt["entry"]["result"] == "hi Ann"


def test_a_plan_from_a_caller_reads_no_file_but_those_on_offer(server, name):
    bot, private = server["bot"], server.fleet.write("private.json", json.dumps({"steps": {"a": {"sleep": "0s"}}}))
    for source in (str(private), "private.json", "../private", "../private.json", "notes", "notes.yaml", ""):
        child = {"steps": {"child": {"plan": source}}}
        for plan in (source, child, {"steps": {"deeper": {"plan": child}}}):
            for path in ("/api/check", "/api/runs"):
                error = bot.post(path, 400, plan=plan)["error"]
                assert re.search("offers no plan|not a sound plan", error) and "hunter2" not in error
    bot.start(name, child={"plan": "greet", "args": {"who": "Bob"}})
    assert bot.reaches(name, "succeeded")["steps"]["child"]["result"] == "hi Bob"


def test_a_caller_asks_only_the_models_on_offer(server, name):
    with scripted.ScriptedModel() as own:
        server["bot"].post("/api/ask", 403, goal="Say hello", model=own.name)
        server.model.script.append(scripted.answer("Hello."))
        server["bot"].post("/api/ask", 201, goal="Say hello", id=name, budget={"calls": 3})
        report = server["bot"].reaches(name, "succeeded")
        assert (report["output"], report["agent"]["budget"]["calls"], own.requests) == ("Hello.", 3, [])


def test_a_strangers_run_cannot_be_told_from_none(server, name):
    server["bot"].start(name, wait={"signal": "go"})
    bodies = {"signal": {"name": "go"}, "interject": {"text": "x"}, "call": {"tool": "echo"}}
    bodies |= {"reply": {"answer": "x"}}
    bodies |= {verb: {"step": "wait"} for verb in ("approve", "reject", "resolve")}
    for method, path in operations(server):
        if "{run}" in path:
            body = bodies.get(path.rpartition("/")[2])
            real, unreal = (
                server["other"].http.request(method, path.format(run=run, step="wait"), json=body)
                for run in (name, "nothing")
            )
            assert (real.status_code, real.text.replace(name, "nothing")) == (404, unreal.text), path
    for principal, listed in (("other", False), ("manager", False), ("lead", True), ("bot", True)):
        assert (name in [run["id"] for run in server[principal].get("/api/runs")["runs"]]) == listed
    assert "different" not in server["other"].post("/api/runs", 409, id=name, plan="greet", inputs={"who": ""})["error"]


def test_the_pages_of_a_list_hold_each_visible_run_once(server, name):
    for number in range(10):
        body = {"plan": "greet", "inputs": {"who": ""}, "labels": {"batch": name}}
        server["other" if number % 2 else "bot"].post("/api/runs", 201, id=f"{name}-{number}", **body)
    seen, more = [], {}
    while more.get("until", True):
        page = server["bot"].get("/api/runs", label=f"batch={name}", limit=2, **more)
        seen, more = seen + [run["id"] for run in page["runs"]], {"until": page["next"]}
    assert seen == [f"{name}-{number}" for number in (8, 6, 4, 2, 0)]


def test_an_approver_sees_and_decides_what_it_is_asked_and_no_more(server, name):
    bot, manager = server["bot"], server["manager"]
    bot.start(name, pay=call("refund", name=name, cents=500), slow=call("gated", name=name))
    [request] = eventually(lambda: manager.inbox(name))
    waiting = request["detail"]["waiting"]
    assert (request["kind"], request["run"]["status"], waiting["args"]["cents"]) == ("approval", "running", 500)
    assert bot.inbox(name) == server["lead"].inbox(name) == []
    for principal in ("bot", "lead"):
        server[principal].post(path_of(name, "approve"), 403, step="pay")
    bot.post(path_of(name, "approve"), 400, step="pay", principal="manager")
    manager.post(path_of(name, "cancel"), 403)
    server["other"].post(path_of(name, "approve"), 404, step="pay")
    manager.post(path_of(name, "approve"), 400, step="no_such_step")
    manager.post(path_of(name, "approve"), 400, step="pay", digest="another")
    manager.post(path_of(name, "approve"), step="pay", digest=waiting["digest"], note="fine")
    server.fleet.let_go(name)
    assert manager.inbox(name) == []
    assert manager.reaches(name, "succeeded")["steps"]["pay"]["approvals"][0]["by"] == "manager"
    assert server.fleet.calls(name) == 1


def test_an_approver_in_a_child_sees_the_child_and_not_its_parent(server, name):
    server["bot"].start(name, part={"plan": {"steps": {"pay": call("refund", name=name, cents=500)}}})
    child = eventually(lambda: server["bot"].get(path_of(name, "steps", "part"))["child"])
    eventually(lambda: server["manager"].inbox(child))
    server["manager"].get(path_of(name), 404)
    server["manager"].post(path_of(child, "approve"), step="pay")
    server["bot"].reaches(name, "succeeded")


def test_only_an_overseer_resolves_a_doubt(server, name):
    bot, lead = server["bot"], server["lead"]
    bot.start(name, mail=call("stall", name=name))
    bot.reaches(name, "in_doubt")
    assert [each["kind"] for each in lead.inbox(name)] == ["doubt"] and bot.inbox(name) == []
    bot.post(path_of(name, "resolve"), 403, step="mail", done=True)
    lead.post(path_of(name, "resolve"), 425, step="mail", absent=True)
    lead.post(path_of(name, "resolve"), step="mail", done=True, result="seen")
    step = bot.reaches(name, "succeeded")["steps"]["mail"]
    assert (step["result"], step["resolved"]["by"]) == ("seen", "lead")
    server.fleet.let_go(name)


def test_a_failed_runs_step_that_is_possibly_done_is_in_the_inbox_until_it_is_resolved(server, name):
    bot, lead = server["bot"], server["lead"]
    bot.start(name, send=call("snap"), ok={"approval": "Go on?"})
    bot.reaches(name, "failed")
    assert [(each["kind"], each["step"]) for each in lead.inbox(name)] == [("doubt", "send")]
    assert bot.inbox(name) == server["manager"].inbox(name) == []
    bot.start(f"{name}-later", ok={"approval": "Go on?"})
    eventually(lambda: lead.inbox(f"{name}-later"))
    assert lead.get("/api/inbox", limit=200)["requests"][-1]["run"]["id"] == name
    bot.post(path_of(f"{name}-later", "cancel"))
    assert lead.post(path_of(name, "resolve"), step="send", done=True) == {"id": name, "status": "failed"}
    assert lead.get(path_of(name))["steps"]["send"]["done"]
    assert lead.inbox(name) == []


def test_a_caller_cannot_take_the_id_of_anothers_child(server, name):
    server["bot"].start(name, wait={"signal": "go"}, child={"plan": "greet", "args": {"who": "Bob"}, "after": ["wait"]})
    server["other"].post("/api/runs", 400, id=f"{name}:child", plan="greet", inputs={"who": "Eve"})
    server["bot"].post(path_of(name, "signal"), name="go")
    assert server["bot"].reaches(name, "succeeded")["steps"]["child"]["child"] == f"{name}:child"


@pytest.mark.parametrize(
    ("keyword", "schema"),
    [
        ("pattern", {"type": "string", "pattern": "^(a+)+$"}),
        ("pattern", {"properties": {"default": {"anyOf": [{"items": {"pattern": "^(a+)+$"}}]}}}),
        ("patternProperties", {"patternProperties": {"^(a+)+$": {}}}),
        ("$ref", {"$defs": {"a": {}}, "anyOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/a"}]}),
    ],
)
def test_a_callers_own_inputs_cannot_be_costly_to_check(server, keyword, schema):
    plan = {"inputs": {"x": schema}, "steps": {"a": {"sleep": "0s"}}}
    parent = {"steps": {"child": {"plan": plan, "args": {"x": "a"}}}}
    contract = {"inputs": {"x": schema}, "obligations": {}}
    bodies = {"check": {"plan": plan}, "runs": {"plan": parent}, "open": {"contract": contract}}
    for route, body in (bodies | {"ask": {"goal": "Hello", "contract": contract}}).items():
        assert f'input "x" uses "{keyword}"' in server["bot"].post(f"/api/{route}", 400, **body)["error"]


def test_a_field_may_be_named_pattern_and_a_plan_on_offer_may_have_one(server):
    steps = {"a": {"sleep": "0s"}}
    named = {"properties": {"pattern": {"type": "string"}}, "default": {"pattern": "*"}}
    server["bot"].post("/api/check", plan={"inputs": {"pattern": named}, "steps": steps})
    offered = server.fleet.write("plans/coded.json", json.dumps({"inputs": {"x": {"pattern": "^A"}}, "steps": steps}))
    assert "matches ^A" in server["bot"].post("/api/runs", 400, plan="coded", inputs={"x": "B"})["error"]
    offered.unlink()


def test_with_no_inline_a_caller_makes_no_call_but_under_a_contract_on_offer(server, name):
    contract = {"obligations": {"pay": {"tool": "refund", "args": {"name": name, "cents": 5}}}}
    server.fleet.write("plans/owed.json", json.dumps(contract))
    strict = Server(server.fleet, "--plans", "plans", "--model", server.model.name, "--no-inline")
    for given in (None, contract):
        strict["bot"].post("/api/open", 403, contract=given, intent="operate")
        strict["bot"].post("/api/ask", 403, goal="Pay", contract=given, intent="operate")
    strict["bot"].post("/api/open", 201, id=name, contract="owed", intent="operate")
    assert strict["bot"].post(path_of(name, "call"), tool="refund", args={"name": name, "cents": 5})["result"] == 5
    strict.node.teardown()


def test_a_server_says_if_nobody_could_resolve_a_doubt(server, fleet):
    fleet.deploy(TOOLS, POLICY.replace("{oversees: [bot]}", "{}"))
    assert "Nobody oversees" in Server(fleet).node.logs()
    assert "Nobody oversees" not in server.node.logs()


def test_a_run_can_be_resumed_signalled_and_cancelled(server, name):
    bot = server["bot"]
    first, second = {"signal": "go", "after": ["try"]}, {"signal": "never", "after": ["first"]}
    bot.start(name, **{"try": call("flaky", name=name)}, first=first, second=second)
    bot.reaches(name, "failed")
    bot.post(path_of(name, "resume"))
    bot.post(path_of(name, "signal"), name="go", data=[2**70])
    eventually(lambda: bot.get(path_of(name, "steps", "first"))["result"] == [2**70])
    assert server["lead"].http.post(path_of(name, "cancel")).status_code == 200
    bot.reaches(name, "cancelled")


def test_an_open_run_tells_each_outcome_and_never_why_a_call_was_refused(server, name):
    bot, calling = server["bot"], path_of(name, "call")
    bot.post("/api/open", 201, id=name, intent="operate")

    def refund(cents, expect, **options):
        return bot.post(calling, expect, tool="refund", args={"name": name, "cents": cents}, **options)

    assert refund(5, 200) == {"status": "succeeded", "result": 5}
    assert refund(5, 200) == {"status": "already_done", "step": "refund:1", "result": 5}
    assert (
        refund(13, 403)
        == bot.post(calling, 403, tool="wipe")
        == {"status": "refused", "error": REFUSAL, "problems": []}
    )
    pending = refund(500, 202)
    server["manager"].post(path_of(name, "approve"), step=pending["step"])
    assert refund(500, 200, patient=True)["result"] == 500
    assert "torn" in bot.post(calling, 422, tool="page", args={"number": 1, "bad": 1})["error"]
    assert bot.post(calling, 409, tool="stall", args={"name": name})["status"] == "in_doubt"
    assert "rule" not in json.dumps([pending, *(bot.get(path_of(name, part)) for part in ("history", "guidance"))])
    assert "rule 2" in json.dumps(server["lead"].get(path_of(name)))
    server["lead"].post(calling, 403, tool="echo", args={"value": 1})
    server.fleet.let_go(name)
    bot.post(path_of(name, "close"), output="bye")
    assert (bot.reaches(name, "succeeded")["output"], server.fleet.calls(name)) == ("bye", 3)


def test_a_contract_is_on_offer_or_in_place_and_never_a_path(server, name):
    bot = server["bot"]
    contract = {"obligations": {"pay": {"tool": "refund", "args": {"name": name, "cents": 5}}}}
    path = server.fleet.write("plans/pay.json", json.dumps(contract))
    bot.post("/api/open", 400, contract=str(path))
    bot.post("/api/ask", 400, goal="Pay", contract=str(path))
    for run, given in ((f"{name}-named", "pay"), (f"{name}-inline", contract)):
        bot.post("/api/open", 201, id=run, contract=given, intent="operate")
        bot.post(path_of(run, "call"), 403, tool="refund", args={"name": name, "cents": 6})
        assert bot.get(path_of(run, "residual")) == ["pay"]
        bot.post(path_of(run, "close"))
        bot.reaches(run, "failed")


def test_a_run_joins_its_callers_trace(server, name):
    traceparent = f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"
    body = {"plan": "greet", "inputs": {"who": ""}, "id": name}
    server["bot"].http.post("/api/runs", json=body, headers={"traceparent": traceparent})
    with server.fleet.app.get(name).verified() as state:
        assert state.start.grant.trace == traceparent


def test_values_come_back_exactly(server, name):
    value = {"big": 2**80 + 1, "float": 1.0, "text": "é\u2028\0😀", "": [], "__proto__": None}
    server["bot"].start(name, it=call("echo", value=value))
    result = server["bot"].reaches(name, "succeeded")["steps"]["it"]["result"]
    assert json.dumps(result) == json.dumps(value)


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        (b'{"plan": "greet", "plan": "other"}', 400, "repeated"),
        (b'{"plan": ', 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (b'{"plan": "greet", "intent": "all"}', 400, "intent"),
        (b'{"plan": "\\ud800"}', 400, ""),
        (b'{"plan": "greet", "inputs": {"who": NaN}}', 400, "who"),
        (b'{"plan": {"steps": {"a": {"tool": "ech"}}}}', 400, "Did you mean"),
        (b'{"plan": {"steps": {"a": {"tool": "wipe"}}}, "intent": "override"}', 403, "scope"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_told_what_is_wrong(server, body, code, said):
    response = server["bot"].http.post("/api/runs", content=body)
    assert response.status_code == code and said in response.json()["error"]


def test_a_body_over_the_limit_is_refused_whether_or_not_it_declares_its_length(server):
    body = b" " * (MAX_BODY_BYTES + 1)
    for content in (body, iter([body])):
        response = server["bot"].http.post("/api/runs", content=content)
        assert (response.status_code, response.json()["status"]) == (413, "too_large")


def test_a_stream_sends_what_changed_and_never_a_fan_outs_items(server, name):
    bot = server["bot"]
    pages = call("page", number="${item}", bad=700) | {"for_each": list(range(1000)), "tolerate": 1, "after": ["go"]}
    bot.start(name, still={"sleep": "0s"}, go={"signal": "go", "after": ["still"]}, pages=pages)
    eventually(lambda: bot.get(path_of(name, "steps", "go"))["status"] == "waiting")
    with bot.events(name) as events:
        assert list(next(events)[1]["steps"]) == ["still", "go", "pages"]
        bot.post(path_of(name, "signal"), name="go")
        *changes, last = events
    assert last == ("end", {"status": "succeeded"})
    assert all(len(json.dumps(data)) < 4000 and "still" not in data["steps"] for _, data in changes)
    counts = [data["steps"]["pages"].get("items") for _, data in changes if "pages" in data["steps"]]
    assert counts[-1] == {"succeeded": 999, "failed": 1}
    [failed] = bot.get(path_of(name, "steps"), of="pages", status="failed")["steps"]
    assert failed["id"] == "pages[700]" and "torn" in failed["brief"]


def test_with_no_policy_or_redis_it_serves_alone_and_only_a_named_overseer_sees_all(embedded, name):
    embedded.deploy(TOOLS)
    embedded.write("ask.yaml", "steps: {ok: {approval: Go on}}")
    server = Server(embedded, "--overseer", "ann", "--plans", ".", "--no-inline")
    bot, local, ann = server["bot"], server["local"], server["ann"]
    bot.post("/api/runs", 403, plan={"steps": {"a": {"sleep": "1s"}}})
    bot.post("/api/ask", 403, goal="Hello")
    embedded.write("mail.json", json.dumps({"steps": {"mail": call("stall", name=name)}}))
    bot.post("/api/runs", 201, plan="mail", id="doubt", intent="operate")
    bot.post("/api/runs", 201, plan="ask", id="asked")
    ann.reaches("doubt", "in_doubt")
    local.post(path_of("doubt", "resolve"), 404, step="mail", done=True)
    bot.post(path_of("doubt", "resolve"), 403, step="mail", done=True)
    ann.post(path_of("doubt", "resolve"), step="mail", done=True)
    bot.post(path_of("asked", "approve"), 403, step="ok")
    ann.post(path_of("asked", "reject"), step="ok", note="no")
    assert "rejected by ann" in bot.reaches("asked", "failed")["error"]
    embedded.let_go(name)
    server.node.process.terminate()
    assert server.node.process.wait() == 0
    eventually(lambda: not embedded.processes(), "the end of all that it started")


def test_a_connection_does_not_hold_an_answers_body_back():
    with (
        listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as it,
    ):
        assert it.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
