"""What an input, the word of a person or of the parent run, says of a run."""

from datetime import UTC, datetime

import msgspec

from tidegate.kernel import advising, graph, serving
from tidegate.kernel.attempting import judge_absent
from tidegate.kernel.digests import digest
from tidegate.kernel.entries import (
    Approval,
    Approved,
    Cancel,
    Close,
    Input,
    Propose,
    Resolution,
    Resume,
    Signal,
    Word,
    encode,
)
from tidegate.kernel.resuming import resume, undo_again
from tidegate.kernel.seals import BadEntry
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Objection, Step


def instant(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def withdrawn_by(state: RunState, word: Word) -> list[str]:
    """Returns the released steps that the ledger must close to claims as it records the word."""
    match word:
        case Resolution():
            return [word.step]
        case Cancel(undo=undo):
            offers = state.offers.items()
            return [name for name, offer in offers if not (offer.call.probe or (undo and state.steps[name].undoes))]
        case _:
            return []


def asked_digest(step: Step) -> str | None:
    """Names exactly what a person is being asked to approve, if anything."""
    if step.final:
        return None
    if step.ask:
        return step.ask.digest
    waiting = step.spec.approval is not None and not step.answered
    return digest(step.began) if waiting and step.began is not None else None


def approval_ends_ms(step: Step) -> int | None:
    return min((at_ms for at_ms in (step.ask_ends_ms, step.deadline_ms) if at_ms is not None), default=None)


def approvers(state: RunState, step: Step) -> tuple[str, ...] | None:
    """Returns who may approve; None for anybody. Under a policy that is never the submitter."""
    if step.ask:
        return step.ask.by
    known = state.start.principals
    if known is None:
        return step.spec.by or None
    return tuple(name for name in step.spec.by or known if name in known and name != state.start.grant.principal)


def apply_input(state: RunState, entry: Input, at_ms: int) -> None:
    word = entry.says
    if entry.by is None and not (state.start.parent and isinstance(word, Cancel | Resume)):
        raise BadEntry("only a person may say that")
    for name in withdrawn_by(state, word):
        state.withdraw(state.step(name))
    match word:
        case Resolution():
            _resolve(state, _noted(state, word.step, entry, at_ms), word)
        case Propose() | Close():
            serving.apply(state, word)
        case Approval():
            _approve(state, word, entry, at_ms)
        case Signal() if state.helm:
            advising.hear(state, state.helm, word)
        case Signal(name=name, data=data):
            state.signals[name].append(data)
            deliver(state, name, at_ms)
        case Cancel(undo=undo):
            if state.end:
                undo_again(state)
            state.cancel = state.cancel or entry
            state.undoing &= undo
            state.touch_all()
        case Resume() if state.end and state.status != "succeeded":
            resume(state, at_ms)
    if not state.end:
        state.status, state.timed = "running", False


def deliver(state: RunState, name: str, at_ms: int) -> None:
    """Gives each signal to one step, both in the order in which they came."""
    signals, listeners = state.signals[name], state.listeners[name]
    while signals and listeners:
        step = listeners.pop(next(iter(listeners)))
        if step.deadline_ms is None or at_ms < step.deadline_ms:
            step.answered, step.result = True, signals.popleft()
            state.agenda.touch(step.id)


def _noted(state: RunState, name: str, entry: Input, at_ms: int) -> Step:
    step = state.step(name)
    step.words += ((entry, at_ms),)
    state.audit(step, entry)
    state.agenda.touch(name)
    return step


def _resolve(state: RunState, step: Step, word: Resolution) -> None:
    if not word.done:
        judge_absent(state, step, word.judges, "person")
    elif step.final != "succeeded":
        graph.succeed(state, step, word.result)


def _approve(state: RunState, word: Approval, entry: Input, at_ms: int) -> None:
    step = state.step(word.step)
    allowed = approvers(state, step)
    if word.digest != asked_digest(step) or entry.by is None or (allowed is not None and entry.by not in allowed):
        raise BadEntry("it approves something that was not asked, or that its author may not approve")
    if (ends_ms := approval_ends_ms(step)) is not None and at_ms >= ends_ms:
        return
    _noted(state, word.step, entry, at_ms)
    if not word.granted:
        state.rejections += step.ask is not None
        step.objection = Objection("fail", f"rejected by {entry.by}" + (f": {word.note}" if word.note else ""))
    elif step.ask:
        step.approvals += (Approved(entry.by, word.digest),)
        step.defaults = step.ask.defaults
    else:
        step.result = msgspec.Raw(encode({"by": entry.by, "at": instant(at_ms), "note": word.note}))
    step.answered, step.ask = step.ask is None, None
