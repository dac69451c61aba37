"""With the embedded Redis, starts the services that a command's run needs and that are not running."""

import fcntl
import shlex
import time
from contextlib import ExitStack
from typing import Self

from tidegate.errors import BadInput
from tidegate.ledger.store import Mark
from tidegate.local.origin import note_path, recall
from tidegate.local.stack import Stack
from tidegate.notices import queues_needed
from tidegate.runs import Run

_LOOK_S = 0.25


class OnDemand:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._node = run.link.node
        self._open = ExitStack()
        self._stack: Stack | None = None
        self._looked_at = float("-inf")
        self._served = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def provide(self) -> bool:
        """Returns False while a service is on its way. Call it often: workers may be another command's, and end."""
        if self._node.settings.redis_url is not None:
            return True
        if self._stack is None:
            self._stack = self._open.enter_context(Stack(self._node, under_a_view=True))
            # A run that has stood still for long is looked at seldom, and now there is a reason to look.
            self._node.ledger.reschedule(self._run.ref, Mark(), 1, sooner=True)
        if not self._stack.workers and time.monotonic() - self._looked_at > _LOOK_S:
            self._look(self._stack)
        try:
            return self._served and self._stack.ready
        except BadInput as error:
            again = f"tidegate wait {shlex.quote(self._run.id)} --app …"
            raise BadInput(f"{error}\nThe run is kept. Once the app is mended or found, `{again}` goes on.") from None

    def _look(self, stack: Stack) -> None:
        self._looked_at = time.monotonic()
        with self._run.verified() as state:
            queues = queues_needed(state)
        roll = self._node.fleet.roll()
        self._served = True
        if all(roll.slots(self._run.app, queue) for queue in queues):
            return
        if origin := recall(self._node.settings, self._run.app):
            self._served = self._take_turn()
            if self._served:
                stack.add_workers(origin, 1)

    def _take_turn(self) -> bool:
        """Ten commands that start together start one worker between them."""
        with ExitStack() as attempt:
            path = note_path(self._node.settings, self._run.app).with_suffix(".lock")
            lock = attempt.enter_context(path.open("a"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            # Entered last and so left first: another command need not wait for this one's worker to drain.
            self._open.enter_context(attempt.pop_all())
            return True
