"""A campaign's private stack: its folder, Redis, broker, workers and continuation service."""

import os
import re
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from tidegate.chaos.orders import Orders
from tidegate.chaos.witness import Seen, Witness
from tidegate.chaos.wrapping import Saboteur
from tidegate.errors import BadInput, Unavailable
from tidegate.link import Link
from tidegate.local import stack
from tidegate.local.binary import server_binary
from tidegate.local.origin import load_app
from tidegate.local.private import PrivateRedis
from tidegate.local.stack import DEFAULT_CONCURRENCY, WorkerProcess
from tidegate.settings import Settings

_TICK_S = 0.005
_START_S = 120
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Rig:
    """It knows no address but those in its folder, which is also its home."""

    def __init__(self, folder: Path, spec: str, closing: ExitStack) -> None:
        self._closing = closing
        self._frozen: Counter[int] = Counter()
        self._interrupted = False
        self._healthy_at = time.monotonic()
        self.witness = Witness(folder)
        self.orders = Orders(folder)
        self.redis = PrivateRedis(folder / "redis")
        # The broker has a database of its own, so that it can be emptied.
        self.broker_url = f"{self.redis.url}?db=1"
        self.link = Link(Settings(folder, self.redis.url, self.broker_url))
        self.workers: list[WorkerProcess] = []
        self.services: list[WorkerProcess] = []
        # Before the app is imported, in case its code reads the settings. A killed process leaves its temporary files.
        closing.enter_context(patch.dict(os.environ, self.link.settings.environment(), TMPDIR=str(folder)))
        self.app, self._origin = load_app(spec)

    def start(self, workers: int) -> None:
        server_binary()
        # From here on a signal only leaves word, so that it cannot fall between starting a process and noting it.
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        self._closing.enter_context(self.redis)
        node = self._closing.enter_context(self.app.using(self.link)).node
        Saboteur(node.settings.home, mortal=False).install()
        node.require_role("coordinate")  # makes the home's key, before the processes that share it
        orders = stack.Orders(self._origin, None, DEFAULT_CONCURRENCY)
        for group, module, count in ((self.workers, "worker", workers), (self.services, "continuation", 1)):
            for _ in range(count):
                group.append(WorkerProcess(node, orders, f"{__package__}.{module}"))
                self._closing.callback(group[-1].finish)
        self._healthy_at = time.monotonic()
        while not self.healthy:
            self.tick()
            if complaint := self._complaint:
                raise BadInput(f"a worker could not start: {complaint}")

    def tick(self) -> None:
        """Lets a moment pass, restarts what has died, and hears the witness."""
        time.sleep(_TICK_S)
        self.heed_signals()
        for each in self._processes:
            each.tend()
        self.witness.catch_up()
        if self.healthy:
            self._healthy_at = time.monotonic()
        elif time.monotonic() - self._healthy_at > _START_S:
            raise Unavailable(
                f"the private stack was not back after {_START_S}s: {self._complaint or 'no reason given'}"
            )

    def heed_signals(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt from None

    @property
    def healthy(self) -> bool:
        return self.redis.process.poll() is None and len(self.awake(self._processes)) == len(self._processes)

    def awake(self, group: list[WorkerProcess]) -> list[WorkerProcess]:
        return [it for it in group if it.ready and it.process.poll() is None and not self._frozen[it.process.pid]]

    def is_alive(self, pid: int) -> bool:
        return any(each.process.pid == pid and each.process.poll() is None for each in self.workers)

    def under_way(self) -> list[Seen]:
        """Returns the calls that a live worker is inside."""
        alive = {each.process.pid for each in self.workers if each.process.poll() is None}
        return [seen for seen in self.witness.open.values() if seen.began.pid in alive]

    @contextmanager
    def frozen(self, pid: int) -> Iterator[None]:
        """Stops a process with its whole group, as if its host had stalled."""
        self._frozen[pid] += 1
        signal_group(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            self._frozen[pid] -= 1
            if not self._frozen[pid]:
                signal_group(pid, signal.SIGCONT)

    @property
    def _processes(self) -> list[WorkerProcess]:
        return [*self.workers, *self.services]

    @property
    def _complaint(self) -> str:
        return next((each.complaint for each in self._processes if each.complaint), "")

    def _on_signal(self, *_: object) -> None:
        self._interrupted = True


def signal_group(pid: int, number: signal.Signals) -> None:
    # macOS refuses to signal a group that holds only the dead.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


@contextmanager
def private_rig(spec: str) -> Iterator[Rig]:
    """Imports the app, and starts nothing yet. On the way out, it kills whatever was started."""
    # A socket's path must be short, and need no quoting in a URL.
    parent = tempfile.gettempdir() if re.fullmatch(r"[A-Za-z0-9/._-]{1,60}", tempfile.gettempdir()) else "/tmp"
    with ExitStack() as closing:
        for number in _SIGNALS:
            closing.callback(signal.signal, number, signal.getsignal(number))
        folder = tempfile.TemporaryDirectory(prefix="tidegate-chaos-", dir=parent)
        rig = Rig(Path(closing.enter_context(folder)), spec, closing)
        try:
            yield rig
        except Unavailable:
            # A terminal's Ctrl-C also reaches Redis, which may be gone before the signal is heeded.
            rig.heed_signals()
            raise
