"""A durable Redis that belongs to one process, for trials that must touch nobody's real runs."""

import subprocess
import time
from pathlib import Path
from typing import Self

from tidegate.errors import Unavailable
from tidegate.ledger.durability import REQUIRED
from tidegate.local.binary import server_binary
from tidegate.local.keeper import ask

_START_S = 30


class PrivateRedis:
    """Keeps its data and its socket in `folder`, whose path must be short. `options` outrank the durable ones."""

    def __init__(self, folder: Path, *options: str) -> None:
        self.folder = folder
        self.socket = folder / "redis.sock"
        self.url = f"unix://{self.socket}"
        self._options = options

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings = {"port": "0", "unixsocket": self.socket, "unixsocketperm": "700", "save": "", **REQUIRED}
        arguments = [str(part) for name, value in settings.items() for part in (f"--{name}", value)]
        log = self.folder / "redis.log"
        with log.open("ab") as output:
            command = [str(server_binary()), *arguments, *self._options]
            self.process = subprocess.Popen(command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=output)
        deadline = time.monotonic() + _START_S
        while (reply := ask(self.socket, b"EXISTS ready")) == b"" or reply.startswith(b"-LOADING"):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise Unavailable(f"a private Redis did not start:\n{log.read_text(errors='replace')[-1000:]}")
            time.sleep(0.003)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
