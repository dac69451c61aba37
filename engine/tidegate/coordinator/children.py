"""Carries orders down to children and their news up to parents. Each stays due until the other side has it."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec

from tidegate.coordinator.hints import Courier, Kept
from tidegate.errors import BadInput
from tidegate.kernel.entries import ENDED, Heard, Input, Start
from tidegate.kernel.family import news_of, order_for, start_of_child
from tidegate.kernel.seals import RunRef
from tidegate.kernel.state import RunState, request_of
from tidegate.keys import Signer
from tidegate.ledger.cache import Replica, Replicas
from tidegate.ledger.store import Ledger, Mark

# The rest is left to a message, so that a wide fan-out holds up neither its submitter nor other runs.
_ERRANDS_AT_ONCE = 64


class Errand(NamedTuple):
    step: str
    child: RunRef
    start: Start | str  # or why it has none
    resumes: int
    cancel: str | None


class Moved(NamedTuple):
    """What is left to do after one run's decisions."""

    kept: Kept | None
    mark: Mark
    errands: list[Errand]
    news: tuple[RunRef, Heard] | None
    stalled: bool = False


Move = Callable[[RunRef, Sequence[Heard], bool], Moved]


class Family:
    def __init__(self, ledger: Ledger, signer: Signer, replicas: Replicas, courier: Courier) -> None:
        self._ledger = ledger
        self._signer = signer
        self._replicas = replicas
        self._courier = courier
        self._under_way: set[RunRef] = set()

    def survey(self, replica: Replica, kept: Kept | None, changed: bool) -> Moved:
        state = replica.state
        if state.stalled or state.started_ms is None:
            return Moved(kept, replica.mark, [], None, stalled=state.stalled is not None)
        idle = (name for name in state.errands if _child_of(state, name) not in self._under_way)
        errands = [_errand(state, name) for name in islice(idle, _ERRANDS_AT_ONCE)]
        parent = state.start.parent
        news = (RunRef(state.run.app, parent.run), news_of(state)) if parent and (changed or state.end) else None
        return Moved(kept, replica.mark, errands, news)

    def follow_up(self, run: RunRef, moved: Moved, move: Move, *, thorough: bool) -> None:
        """A work list, so that no run is held while another is moved, and a parent hears of many children at once.

        A compare-and-set guards only its own ledger. So what was read of one run is confirmed before another acts on
        it, and what a parent has heard is confirmed before its child may leave the due set.
        """
        unconfirmed: dict[RunRef, Mark] = {}
        must_hear = {moved.news[0]} if thorough and moved.news else set()
        todo: dict[RunRef, list[Heard]] = {}
        told: set[RunRef] = set()
        ended: list[tuple[RunRef, Mark]] = []
        unfinished: set[RunRef] = set()
        try:
            while True:
                unfinished.discard(run)
                if moved.stalled:
                    ended.clear()
                if moved.errands or moved.news or run in must_hear:
                    unconfirmed[run] = moved.mark
                if moved.errands:
                    self._confirm(unconfirmed)
                for errand in moved.errands:
                    if len(told) >= _ERRANDS_AT_ONCE:
                        unfinished.add(run)
                    elif errand.child not in self._under_way:
                        told.add(errand.child)
                        self._under_way.add(errand.child)
                        if error := self._tell(errand):
                            heard = Heard(errand.step, errand.child.id, 0, "failed", error=error)
                            todo.setdefault(run, []).append(heard)
                        else:
                            todo.setdefault(errand.child, [])
                if moved.news:
                    parent, heard = moved.news
                    todo[parent] = [*todo.pop(parent, []), heard]
                    if heard.status in ENDED:
                        ended.append((run, moved.mark))
                        must_hear.add(parent)
                if not todo:
                    break
                run = next(iter(todo))
                if todo[run]:
                    self._confirm(unconfirmed)
                moved = move(run, todo.pop(run), run in told)
        finally:
            self._under_way -= told
        self._confirm(unconfirmed)
        for child, mark in ended:
            self._ledger.reschedule(child, mark, None)
        for parent in sorted(unfinished):
            self._courier.send_body(parent)

    def _confirm(self, marks: dict[RunRef, Mark]) -> None:
        self._ledger.confirm(marks)
        marks.clear()

    def _tell(self, errand: Errand) -> str | None:
        """Starts the child if need be, and passes on a cancel or a resume. Returns why it cannot be started."""
        if isinstance(errand.start, str):
            return errand.start
        with self._replicas.hold(errand.child) as replica:
            if replica.mark.seen or replica.append(errand.start, self._signer.seal) is None:
                replica.catch_up()
                state = replica.state
                if state.stalled:
                    return None
                if state.started_ms is None or request_of(state.start) != request_of(errand.start):
                    return "another run has its id"
            while order := order_for(replica.state, errand.resumes, errand.cancel):
                replica.append(Input(replica.state.seen, replica.state.frontier, None, order), self._signer.seal)
        return None


def _child_of(state: RunState, name: str) -> RunRef:
    child = state.steps[name].child
    assert child
    return RunRef(state.run.app, child.id)


def _errand(state: RunState, name: str) -> Errand:
    # Checking inputs needs jsonschema, which a fleet without children never loads.
    from tidegate.plans.inputs import bind_child

    step = state.steps[name]
    assert step.child and step.began is not None and step.spec.plan is not None
    start: Start | str
    try:
        start = start_of_child(state, step, bind_child(state.plans[step.spec.plan], msgspec.json.decode(step.began)))
    except BadInput as error:
        start = str(error)
    return Errand(name, _child_of(state, name), start, step.child.resumes, state.errands[name])
