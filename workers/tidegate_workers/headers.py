"""Serves a worker's messages, and holds what its header tasks share."""

import logging
import time
from collections.abc import Callable
from functools import partial

from tidegate.app import App
from tidegate.coordinator.hints import Hint, Wave
from tidegate.errors import Unavailable
from tidegate.kernel.seals import BadEntry, RunRef
from tidegate.logs import log_crash
from tidegate.node import Node
from tidegate_workers.attempts import Attempts
from tidegate_workers.fibers import Fibers
from tidegate_workers.slots import Slots
from tidegate_workers.turns import Turn

_WIDE = 16
_KEPT_S = 1.0

log = logging.getLogger(__name__)


class WideWaves:
    """A wide wave is met by many header tasks, and reading its release for each would cost its width squared."""

    def __init__(self, fibers: Fibers) -> None:
        self._fibers = fibers
        self._waves: dict[tuple[RunRef, int, str], Wave] = {}

    def recall(self, hint: Hint) -> Wave | None:
        return self._waves.get((hint.run, hint.wave, hint.queue))

    def keep(self, wave: Wave) -> Wave:
        if len(wave.calls) >= _WIDE:
            key = wave.hint.run, wave.hint.wave, wave.hint.queue
            self._waves[key] = wave
            # Briefly, so that its memory is freed and a revoked key is noticed.
            self._fibers.at(time.monotonic() + _KEPT_S, lambda: self._waves.pop(key, None))
        return wave


class Headers:
    """All of it runs in fibers."""

    def __init__(self, app: App, node: Node, fibers: Fibers, worker: str, queues: tuple[str, ...], slots: int) -> None:
        self.app = app
        self._nudged: set[RunRef] = set()
        self.node = node
        self.fibers = fibers
        self.queues = queues
        self.slots = Slots(fibers, slots)
        self.attempts = Attempts(app, node, worker, fibers, self.slots)
        self.serving = 0
        self.turns: dict[RunRef, set[Turn]] = {}  # those that are running steps
        self.wide = WideWaves(fibers)

    def serve(self, hint: Hint) -> bool:
        """Returns True if it closed a wave whose body is still owed."""
        if hint.run.app != self.app.name or hint.queue not in self.queues:
            return False
        self.serving += 1
        try:
            return self.guarded(hint.run, Turn(self, hint).play)
        finally:
            self.serving -= 1

    def advance(self, run: RunRef) -> None:
        """The chord's body."""
        self.forgo_nudge(run)
        self.guarded(run, partial(self.node.coordinator.advance, run))

    def forgo_nudge(self, run: RunRef) -> None:
        """For a caller that is to advance the run on all its entries so far."""
        self._nudged.discard(run)

    def nudge(self, run: RunRef, after_s: float) -> None:
        """Advances a run in a moment, without waiting for its wave's stragglers."""

        def later() -> None:
            self.fibers.sleep(after_s)
            if run in self._nudged:
                self.advance(run)

        if run not in self._nudged:
            self._nudged.add(run)
            self.fibers.spawn(partial(self.guarded, run, later))

    def guarded(self, run: RunRef, work: Callable[[], object]) -> bool:
        """Whatever goes wrong here, the run is still due, and the continuation service takes it up."""
        self.slots.busy += 1
        try:
            return work() is True
        except Unavailable as error:
            log.warning("%s", error)
        except BadEntry as error:
            log.warning("run %s: a hint was passed by, as %s", run.id, error, extra={"run": run.id})
        except Exception as error:
            log_crash(log, f"run {run.id} could not be served", error, run=run.id)
        finally:
            self.slots.busy -= 1
        return False
