"""An OpenAI-compatible server on loopback, whose replies come from a script."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Status(NamedTuple):
    """In a script, an HTTP error in place of a reply."""

    code: int
    headers: tuple = ()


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
        return self.body["response_format"]["json_schema"]["schema"]

    @property
    def actions(self):
        return [option["properties"]["action"]["enum"][0] for option in self.schema["properties"]["decision"]["anyOf"]]


class ScriptedModel(ThreadingHTTPServer):
    """Each entry of `script` is a decision, raw text, a `Status`, or a function of the request that returns one.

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
        text = reply if isinstance(reply, str) else json.dumps({"decision": reply})
        usage = {"prompt_tokens": len(request.prompt) // 4, "completion_tokens": len(text) // 4}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        usage["total_tokens"] = sum(usage.values())
        completion = {"id": "1", "object": "chat.completion", "created": 1, "model": "scripted"}
        self._send(200, completion | {"choices": [choice], "usage": usage})

    def do_GET(self):
        self._send(200, {"object": "list", "data": [{"id": "scripted", "object": "model"}]})

    def _send(self, code, document, headers=()):
        body = json.dumps(document).encode()
        self.send_response(code)
        for name, value in (*headers, ("Content-Type", "application/json"), ("Content-Length", len(body))):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
