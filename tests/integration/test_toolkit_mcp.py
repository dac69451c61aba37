"""An MCP server's tools pass the gate as any others do, and its faults repeat no effect."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import psutil
import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

from tests.harness import eventually
from tidegate import App, BadInput, Refused, RunFailed
from tidegate.signatures import BadValue
from tidegate_workers.toolkits import mcp
from tidegate_workers.toolkits.mcp import Declared
from tidegate_workers.toolkits.schema_tools import SchemaSignature

# Written against the wire, so that it starts quickly and can misbehave.
SERVER = r"""
import json, os, subprocess, sys, time

ORDER = {
    "type": "object",
    "properties": {"line": {"$ref": "#/$defs/Line"}, "ctx": {"type": ["string", "null"]}, "n": {"default": 2}},
    "$defs": {"Line": {"type": "object", "properties": {"count": {"type": "integer", "multipleOf": 2}}}},
}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("pid", "die", "hang", "err", "a.picture")]
TOOLS += [
    {"name": "order", "description": "Orders.", "inputSchema": ORDER, "annotations": {"readOnlyHint": True}},
    {"name": "bad", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object", "required": ["id"]}},
]
if os.path.exists("changed"):
    ORDER["required"] = ["line"]
if os.path.exists("broken"):
    sys.exit("no licence")
print("a banner", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    reply = {"error": {"code": -32601, "message": "unknown"}}
    if method == "initialize":
        info = {"name": "test", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif method == "tools/list":
        reply = {"result": {"tools": TOOLS[3:]} if params.get("cursor") else {"tools": TOOLS[:3], "nextCursor": "2"}}
    elif method == "tools/call":
        name = params["name"]
        with open("calls", "a") as calls:
            print(name, os.getpid(), file=calls)
        if name == "die":
            subprocess.Popen(["sleep", "60"])
            os._exit(1)
        if name == "hang":
            time.sleep(60)
        text = [{"type": "text", "text": f"{os.getpid()} {os.environ.get('TOKEN')} {os.environ.get('OTHER')}"}]
        reply = {"result": {
            "pid": {"content": text},
            "err": {"content": [{"type": "text", "text": "out of stock"}], "isError": True},
            "a.picture": {"content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}]},
        }.get(name, {"content": text, "structuredContent": params.get("arguments", {})})}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
COMMAND = [sys.executable, "-I", "-S", "-c", SERVER]


@contextmanager
def trial_of(**options):
    app = App("mcp")
    with closing(mcp.add_to(app, **options)), app.test() as trial:
        yield trial


def start(trial, tool, args=None, intent="override", **keys):
    # Through an input, so that only the worker can check the arguments.
    step = {"tool": tool, "args": {name: f"${{inputs.given.{name}}}" for name in args or {}}, **keys}
    plan = {"inputs": {"given": {}}, "steps": {"s": step}, "output": "${steps.s}"}
    return trial.start(plan, inputs={"given": args or {}}, intent=intent)


def failure(run):
    with pytest.raises(RunFailed):
        run.result(30)
    return run.show()["steps"]["s"]


def calls(folder):
    return [line.split() for line in (folder / "calls").read_text().splitlines()] if (folder / "calls").exists() else []


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_hints_grant_nothing_and_the_schema_is_enforced_before_the_claim(tmp_path):
    with trial_of(command=COMMAND, cwd=tmp_path) as trial:
        with pytest.raises(Refused):
            start(trial, "order", intent="operate")
        step = failure(start(trial, "order", {"line": {"count": 3}}))
        assert "line.count must be a multiple of 2" in step["error"]
        assert not calls(tmp_path)
        args = {"line": {"count": 4}, "ctx": None}
        assert start(trial, "order", args).result(30) == {**args, "n": 2}


def test_results_and_errors_are_mapped(tmp_path, monkeypatch):
    monkeypatch.setenv("OTHER", "inherited")
    tools = {"pid": Declared(impact="observe")}
    with trial_of(command=COMMAND, cwd=tmp_path, tools=tools, secrets={"TOKEN": "sesame-42"}, prefix="x_") as trial:
        assert start(trial, "x_pid", intent="observe").result(30).split()[1:] == ["*********", "None"]
        assert start(trial, "x_a_picture").result(30) == [{"type": "image", "data": "AA==", "mimeType": "image/png"}]
        assert "the effect is done" in failure(start(trial, "x_bad"))["error"]
        step = failure(start(trial, "x_err"))
        assert "out of stock" in step["error"] and step["possibly_done"]
    assert [name for name, _ in calls(tmp_path)] == ["pid", "a.picture", "bad", "err"]
    (pid,) = {pid for _, pid in calls(tmp_path)}
    assert gone(pid)


def test_a_server_that_exits_ends_the_call_and_the_next_gets_a_new_one(tmp_path):
    with trial_of(command=COMMAND, cwd=tmp_path) as trial:
        step = failure(start(trial, "die"))
        assert step["attempts"] == 1 and step["possibly_done"]
        idle = int(start(trial, "pid").result(30).split()[0])
        psutil.Process(idle).kill()
        start(trial, "pid", retry={"attempts": 1}).result(30)
    assert [name for name, _ in calls(tmp_path)] == ["die", "pid", "pid"]
    assert len({pid for _, pid in calls(tmp_path)}) == 3


def test_a_server_that_hangs_is_ended_after_the_deadline(tmp_path):
    with trial_of(command=COMMAND, cwd=tmp_path, tools={"hang": Declared(timeout="1s")}) as trial:
        start(trial, "pid").result(30)
        run = start(trial, "hang")
        eventually(lambda: run.show()["status"] == "in_doubt")
        eventually(lambda: gone(calls(tmp_path)[0][1]))
        start(trial, "pid").result(30)


def test_a_listing_spares_the_server_and_an_unreachable_one_is_tried_again(tmp_path):
    options = {"command": COMMAND, "cwd": tmp_path, "listing": tmp_path / "tools.json"}
    assert mcp.add_to(App("mcp"), **options).tools["order"].__doc__ == "Orders."
    (tmp_path / "broken").touch()
    with pytest.raises(BadInput, match="no licence"):
        mcp.add_to(App("mcp"), command=COMMAND, cwd=tmp_path)
    with trial_of(**options) as trial:
        step = failure(start(trial, "order", retry={"attempts": 2, "backoff": "1ms"}))
        assert step["attempts"] == 2 and not step.get("possibly_done")
        (tmp_path / "broken").rename(tmp_path / "changed")
        assert "changed the parameters" in failure(start(trial, "order"))["error"]
    assert not calls(tmp_path)


def test_what_the_app_declares_is_checked(tmp_path, monkeypatch):
    options = {"command": COMMAND, "cwd": tmp_path, "listing": tmp_path / "tools.json"}
    tools = {"order": Declared(impact=lambda n: "operate" if n < 5 else "override", idempotent=True)}
    app = App("mcp")
    mcp.add_to(app, **options, tools=tools, only=True)
    assert list(app.tools) == ["order"] and app.tools["order"].window_ms
    assert [app.tools["order"].foresee(args) for args in (b"{}", b'{"n": 9}')] == ["operate", "override"]
    with pytest.raises(BadInput, match='Did you mean "order"'):
        mcp.add_to(App("mcp"), **options, tools={"ordre": Declared()})
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(BadInput, match='its extra "mcp"'):
        mcp.add_to(App("mcp"), command=COMMAND)


def test_a_remote_reference_is_never_fetched(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        schema = {"properties": {"a": {"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/a.json"}}}
        (tmp_path / "tools.json").write_text(json.dumps([{"name": "far", "description": "", "parameters": schema}]))
        options = {"command": COMMAND, "listing": tmp_path / "tools.json"}
        assert not mcp.add_to(App("mcp"), **options).tools
        with pytest.raises(BadInput, match="nothing is fetched"):
            mcp.add_to(App("mcp"), **options, tools={"far": Declared()})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("args", [{"name": "é\n"}, {"name": "1"}, {"next": {"name": "a\n"}}, {"nmae": "a"}, []])
def test_an_older_dialect_is_enforced_too(args):
    fields = {"name": {"$ref": "#/definitions/name"}, "next": {"$ref": "#"}, "n": {"type": "integer", "default": None}}
    schema = {"type": "object", "properties": fields, "definitions": {"name": {"pattern": r"^\p{L}+$"}}}
    schema["x-ui"] = {"required": True}
    signature = SchemaSignature({"$schema": "http://json-schema.org/draft-07/schema#", **schema}, None)
    assert signature.bind('{"name": "é"}'.encode()).plain == {"name": "é"}
    with pytest.raises(BadValue):
        signature.bind(json.dumps(args).encode())


def test_no_server_outlives_a_killed_worker(tmp_path):
    code = f"""
from tidegate import App, Context
from tidegate_workers.toolkits import mcp
import asyncio, datetime
hang = mcp.add_to(App("mcp"), command={COMMAND!r}).tools["hang"]
asyncio.run(hang(Context("run", "step", 1, "key", datetime.datetime(2999, 1, 1), "local", {{}})))
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as worker:
        try:
            eventually(lambda: calls(tmp_path))
        finally:
            worker.kill()
    eventually(lambda: gone(calls(tmp_path)[0][1]))


class Line(BaseModel):
    count: int


def test_an_official_server_is_called_over_http(tmp_path):
    official, keys = MCPServer("shop", log_level="CRITICAL"), set()

    @official.tool()
    def double(line: Line) -> Line:
        return Line(count=2 * line.count)

    inner = official.streamable_http_app()

    async def noting(scope, receive, send):
        keys.update(value for name, value in scope.get("headers", ()) if name == b"x-key")
        await inner(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(noting, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
        thread.start()
        try:
            with trial_of(url=url, secrets={"X-Key": "sesame-42"}) as trial:
                assert start(trial, "double", {"line": {"count": 2}}).result(30) == {"count": 4}
                assert keys == {b"sesame-42"}
                server.should_exit = True
                thread.join(30)
                # The port is still this test's, and nothing answers on it.
                step = failure(start(trial, "double", {"line": {"count": 2}}, timeout="2s", retry={"attempts": 1}))
                assert "could not be reached" in step["error"] and not step.get("possibly_done")
        finally:
            server.should_exit = True
