"""Gives each of Tidegate's interfaces the same verbs, as far as it offers them."""

import asyncio
import json
import os
import secrets
import socket
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import httpx
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client

import tidegate
from benchmarks import wide_app
from benchmarks.services import TIDEGATE
from tidegate.link import Link
from tidegate.settings import Settings

PATIENCE_S = 600

Source = Path | dict[str, Any]
Call = Callable[[str, dict[str, Any]], Any]


def home() -> Path:
    return Path(os.environ["TIDEGATE_HOME"])


def written(text: str, suffix: str) -> Path:
    """A new file, in the folder that the server offers."""
    (home() / "files").mkdir(exist_ok=True)
    path = home() / "files" / f"f{secrets.token_hex(6)}{suffix}"
    path.write_text(text)
    return path


class Way(ExitStack):
    """One interface to the app of this name. What it starts ends with it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.environment = os.environ | {"WIDE_APP": name, "TIDEGATE_APP": wide_app.__file__}

    def connect(self) -> None:
        pass

    def spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        log = self.enter_context((home() / "services.log").open("ab"))
        process = subprocess.Popen([*TIDEGATE, *arguments], env=self.environment, stdout=log, stderr=log)
        self.enter_context(process)
        self.callback(process.kill)
        return process


class Sync(Way):
    def connect(self) -> None:
        self.client: Any = wide_app.build(self.name)
        self.enter_context(self.client.using(Link(Settings.from_environment())))

    def check(self, plan: Source) -> list[list[str]]:
        return self.client.check(plan).waves()

    def mistakes(self, plan: Source) -> int:
        try:
            self.client.check(plan)
        except tidegate.BadInput as error:
            return len(error.problems)
        return 0

    def run(self, plan: Source, inputs: dict[str, Any]) -> Any:
        return self.client.start(plan, inputs).result(PATIENCE_S)

    def begin(self, plan: Source, inputs: dict[str, Any]) -> str:
        return self.client.start(plan, inputs, intent="operate").id

    def tell(self, run: str, verb: str, **words: Any) -> None:
        getattr(self.client.get(run), verb)(**words)

    def wait(self, run: str) -> dict[str, Any]:
        return self.client.get(run).wait(PATIENCE_S)

    def open(self, contract: Path | None = None) -> Call:
        return self.client.open(contract, intent="operate").call

    def show(self, run: str) -> dict[str, Any]:
        return self.client.get(run).show()

    def verify(self, run: str) -> tuple[bool, int]:
        verdict = self.client.get(run).verify()
        return verdict.finished, verdict.entries

    def export(self, run: str) -> int:
        return sum(1 for _ in self.client.get(run).export())

    def runs(self, limit: int) -> int:
        return len(self.client.runs(limit=limit))


class Thin(Sync):
    def connect(self) -> None:
        self.client = self.enter_context(tidegate.connect(self.name))


class Async(Sync):
    def connect(self) -> None:
        super().connect()
        self.finish = self.enter_context(asyncio.Runner()).run

    def run(self, plan: Source, inputs: dict[str, Any]) -> Any:
        return self.finish(self.finish(self.client.start_async(plan, inputs)).result_async(PATIENCE_S))

    def open(self, contract: Path | None = None) -> Call:
        run = self.finish(self.client.open_async(contract, intent="operate"))
        return lambda tool, args: self.finish(run.call_async(tool, args))

    def show(self, run: str) -> dict[str, Any]:
        return self.finish(self.client.get(run).show_async())

    def verify(self, run: str) -> tuple[bool, int]:
        verdict = self.finish(self.client.get(run).verify_async())
        return verdict.finished, verdict.entries

    def export(self, run: str) -> int:
        return len(self.finish(self.client.get(run).export_async()))

    def runs(self, limit: int) -> int:
        return len(self.finish(self.client.runs_async(limit=limit)))


class CommandLine(Way):
    def printed(self, *arguments: object, status: int = 0) -> bytes:
        done = subprocess.run([*TIDEGATE, *map(str, arguments)], env=self.environment, capture_output=True)
        if done.returncode != status:
            raise SystemExit(f"tidegate {arguments[0]} exited {done.returncode}:\n{done.stderr[-2000:].decode()}")
        return done.stdout

    def json(self, *arguments: object, status: int = 0) -> Any:
        return json.loads(self.printed(*arguments, "--json", status=status))

    def check(self, plan: Source) -> list[list[str]]:
        return self.json("check", plan)["waves"]

    def mistakes(self, plan: Source) -> int:
        return len(self.json("check", plan, status=2)["problems"])

    def run(self, plan: Source, inputs: dict[str, Any]) -> Any:
        """The inputs must be the plan's defaults, since Linux takes no argument of more than 128 KB."""
        return self.json("run", plan)["output"]

    def show(self, run: str) -> dict[str, Any]:
        return self.json("show", run)

    def verify(self, run: str) -> tuple[bool, int]:
        verdict = self.json("verify", run)
        return verdict["finished"], verdict["entries"]

    def export(self, run: str) -> int:
        return self.printed("export", run).count(b"\n")

    def runs(self, limit: int) -> int:
        return len(self.json("runs", "--app", self.name, "--limit", limit))


class Http(Way):
    def connect(self) -> None:
        token = secrets.token_hex(16)
        self.environment["TIDEGATE_TOKENS"] = f"local={token}"
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        folder = written("", ".txt").parent
        server = self.spawn("serve", "--port", str(port), "--plans", str(folder), "--overseer", "local")
        headers = {"Authorization": f"Bearer {token}"}
        self.http = self.enter_context(
            httpx.Client(base_url=f"http://127.0.0.1:{port}/api", headers=headers, timeout=PATIENCE_S, trust_env=False)
        )
        while True:
            try:
                self.get("/me")
                return
            except httpx.ConnectError:
                with suppress(subprocess.TimeoutExpired):
                    raise SystemExit(f"the server exited {server.wait(0.05)}") from None

    def get(self, path: str, **query: Any) -> Any:
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path: str, **body: Any) -> Any:
        named = {key: value.stem if isinstance(value, Path) else value for key, value in body.items()}
        return self.http.post(path, json=named).json()

    def check(self, plan: Source) -> list[list[str]]:
        return self.post("/check", plan=plan)["waves"]

    def mistakes(self, plan: Source) -> int:
        return len(self.post("/check", plan=plan)["problems"])

    def run(self, plan: Source, inputs: dict[str, Any]) -> Any:
        return self.get(f"/runs/{self.post('/runs', plan=plan, inputs=inputs)['id']}", wait=300)["output"]

    def begin(self, plan: Source, inputs: dict[str, Any]) -> str:
        return self.post("/runs", plan=plan, inputs=inputs, intent="operate")["id"]

    def tell(self, run: str, verb: str, **words: Any) -> None:
        self.http.post(f"/runs/{run}/{verb}", json=words).raise_for_status()

    def wait(self, run: str) -> dict[str, Any]:
        return self.get(f"/runs/{run}", wait=300)

    def open(self, contract: Path | None = None) -> Call:
        run = self.post("/open", contract=contract, intent="operate")["id"]
        return lambda tool, args: self.post(f"/runs/{run}/call", tool=tool, args=args)["result"]

    def show(self, run: str) -> dict[str, Any]:
        return self.get(f"/runs/{run}")

    def verify(self, run: str) -> tuple[bool, int]:
        verdict = self.get(f"/runs/{run}/verify")
        return verdict["finished"], verdict["entries"]

    def export(self, run: str) -> int:
        return self.http.get(f"/runs/{run}/export").content.count(b"\n")

    def runs(self, limit: int) -> int:
        return len(self.get("/runs", limit=limit)["runs"])


class Mcp(Way):
    def open(self, contract: Path | None = None) -> Call:
        """Starts a server, since each serves one run."""
        args = [*TIDEGATE[1:], "mcp", "--intent", "operate", "--id", secrets.token_hex(8)]
        args += ["--contract", str(contract)] if contract else []
        server = StdioServerParameters(command=TIDEGATE[0], args=args, env=self.environment)
        log, portal = self.enter_context((home() / "mcp.log").open("a")), self.enter_context(start_blocking_portal())
        client = self.enter_context(portal.wrap_async_context_manager(Client(stdio_client(server, log))))
        return lambda tool, args: portal.call(client.call_tool, tool, args).structured_content["result"]


WAYS: dict[str, type[Way]] = {
    "sync": Sync,
    "async": Async,
    "thin client": Thin,
    "command line": CommandLine,
    "HTTP": Http,
    "MCP": Mcp,
    "console": Http,
}
