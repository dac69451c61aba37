"""An OpenAI-compatible server on loopback, whose replies come from a script."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Status(NamedTuple):
    """In a script, an HTTP error in place of a reply."""

    code: int
    headers: tuple = ()


class Body(NamedTuple):
    """In a script, the very bytes of a response. With a `length` beyond them, the connection breaks off."""

    data: bytes
    code: int = 200
    length: int | None = None


def step(id, tool, after=(), **args):
    return {"id": id, "tool": tool, "args": args, "after": list(after)}


def run(*steps, cancel=()):
    return {"action": "run", "steps": list(steps), "cancel": list(cancel)}


def answer(text, *cites):
    return {"action": "answer", "answer": text, "cites": list(cites)}


def give_up(reason):
    return {"action": "give_up", "reason": reason}


CONTINUE, SKIP, REFLECT = ({"action": action} for action in ("continue", "skip", "reflect"))


class Request(NamedTuple):
    raw: bytes
    headers: dict

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def prompt(self):
        return "\n".join(message["content"] for message in self.body["messages"])

    @property
    def schema(self):
        if tools := self.body.get("tools"):
            return tools[0]["function"]["parameters"]
        return self.body["response_format"]["json_schema"]["schema"]

    @property
    def actions(self):
        return [option["properties"]["action"]["enum"][0] for option in self.schema["properties"]["decision"]["anyOf"]]


class ScriptedModel(ThreadingHTTPServer):
    """Each entry of `script` is a decision, raw text, a `Status`, a `Body`, or a function that makes one.

    A function that comes last serves all further requests.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = []
        self.requests = []
        self.lock = threading.Lock()
        self.base = f"http://127.0.0.1:{self.server_port}/v1"
        self.name = f"{self.base}#scripted"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A worker that is killed hangs up."""

    def reply_to(self, request):
        with self.lock:
            self.requests.append(request)
            if not self.script:
                return Status(400)
            entry = self.script[0] if len(self.script) == 1 and callable(self.script[0]) else self.script.pop(0)
        return entry(request) if callable(entry) else entry


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = Request(self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers))
        reply = self.server.reply_to(request)
        if isinstance(reply, Status):
            self._send(reply.code, {"error": {"message": "scripted error"}}, reply.headers)
            return
        if isinstance(reply, Body):
            self._write(reply)
            return
        text = reply if isinstance(reply, str) else json.dumps({"decision": reply})
        usage = {"prompt_tokens": len(request.prompt) // 4, "completion_tokens": len(text) // 4}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        if tools := request.body.get("tools"):
            call = {
                "id": "1",
                "type": "function",
                "function": {"name": tools[0]["function"]["name"], "arguments": text},
            }
            choice |= {"finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}
        usage["total_tokens"] = sum(usage.values())
        completion = {"id": "1", "object": "chat.completion", "created": 1, "model": "scripted"}
        self._send(200, completion | {"choices": [choice], "usage": usage})

    def do_GET(self):
        self._send(200, {"object": "list", "data": [{"id": "scripted", "object": "model"}]})

    def _send(self, code, document, headers=()):
        self._write(Body(json.dumps(document).encode(), code), headers)

    def _write(self, body, headers=()):
        self.send_response(body.code)
        length = body.length or len(body.data)
        for name, value in (*headers, ("Content-Type", "application/json"), ("Content-Length", length)):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.data)

    def log_message(self, *_):
        pass
