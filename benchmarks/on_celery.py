"""The shapes as stock Celery canvases, on a Redis with no persistence. This is not crash-safe."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from celery import Celery, chain, group

from benchmarks import shapes
from tidegate.local.binary import server_binary

app = Celery("benchmark")


@app.task(name="step")
def step(before: int | list[int]) -> int:
    return shapes.step(before if isinstance(before, list) else [before])


def canvas_of(shape: shapes.Shape) -> Any:
    def wave(width: int, *args: Any) -> Any:
        return group(step.s(*args) for _ in range(width)) if width > 1 else step.s(*args)

    first, *rest = shape.waves
    # Celery merges neighbouring groups' results unless each is joined, so these are chords, as Tidegate's waves are.
    return chain(wave(first, []), *map(wave, rest))


@contextmanager
def engine(folder: Path, workers: int) -> Iterator[Callable[[shapes.Shape], int]]:
    socket = folder / "celery.sock"
    url = f"redis+socket://{socket}"
    app.conf.update(broker_url=url, result_backend=url)
    with ExitStack() as running:

        def spawn(*command: object) -> None:
            environment = os.environ | {"CELERY_BROKER_URL": url, "CELERY_RESULT_BACKEND": url, "C_FORCE_ROOT": "1"}
            process = subprocess.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL)
            running.enter_context(process)
            running.callback(process.terminate)

        spawn(server_binary(), "--port", 0, "--unixsocket", socket, "--save", "", "--dir", folder)
        while not socket.exists():
            time.sleep(0.01)
        quiet = ("--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "error")
        spawn(sys.executable, "-m", "celery", "-A", __name__, "worker", "--concurrency", workers, *quiet)
        yield lambda shape: canvas_of(shape).apply_async().get(timeout=120)
