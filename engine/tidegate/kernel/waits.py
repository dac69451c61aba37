"""The steps that hold no slot: timers, signals, approvals, polls between their reads, and children."""

import msgspec

from tidegate.kernel.entries import ENDED, Began, Cancelled, Failed, Heard, Skipped, Succeeded
from tidegate.kernel.moments import wake_time_ms
from tidegate.kernel.moves import Awaited, Move, Stop, Try, Wait
from tidegate.kernel.scopes import Unusable, compute, evaluate, holds, stored
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Child, Step
from tidegate_policies.limits import MAX_CHILD_DEPTH


def begin(state: RunState, step: Step, now_ms: int) -> Began:
    spec = step.spec
    if spec.sleep is not None:
        try:
            return Began(step.id, stored(wake_time_ms(compute(state, step, spec.sleep, '"sleep"'), now_ms), '"sleep"'))
        except ValueError as error:
            raise Unusable(f'"sleep": {error}') from None
    if spec.approval is not None:
        return Began(step.id, evaluate(state, step, spec.approval, '"approval"'))
    if spec.plan is not None:
        if state.start.parent and state.start.parent.depth >= MAX_CHILD_DEPTH:
            raise Unusable(f"its child would be deeper than the limit of {MAX_CHILD_DEPTH}")
        return Began(step.id, evaluate(state, step, spec.args, "arguments"))
    return Began(step.id)


def go_on(state: RunState, step: Step, now_ms: int, stop: Stop | None) -> Move:
    if step.child:
        return _child(state, step, step.child, stop)
    if step.answered:
        return Failed(step.id, step.objection.error) if step.objection else Succeeded(step.id)
    if step.spec.sleep is None:
        return stopped(step, stop) if stop else Wait(on="person")
    assert step.began is not None
    wake_ms: int = msgspec.json.decode(step.began)
    if wake_ms <= min(now_ms, step.deadline_ms or now_ms):
        return Succeeded(step.id)
    return stopped(step, stop) if stop else Wait(wake_ms, "timer")


def poll(state: RunState, step: Step, now_ms: int, stop: Stop | None) -> Move:
    if holds(state, step, step.spec.until, '"until"', step.result):
        return Succeeded(step.id)
    if stop:
        return stopped(step, stop)
    next_ms = step.attempts[-1].ended_ms + step.spec.every_ms
    return Try() if now_ms >= next_ms else Wait(next_ms, "timer")


def stopped(step: Step, stop: Stop) -> Move:
    return Failed(step.id, stop.reason) if stop.own else Skipped(step.id, owed=True)


def _child(state: RunState, step: Step, child: Child, stop: Stop | None) -> Move:
    heard = child.heard
    state.errands.pop(step.id, None)
    if heard and heard.status in ENDED:
        if heard.status == "succeeded":
            return Succeeded(step.id)
        if stop and heard.status == "cancelled":
            return Failed(step.id, f'{stop.reason}, so its child "{child.id}" was cancelled', cut_short=not stop.own)
        return Failed(step.id, f'its child "{child.id}" did not succeed: {heard.error}')
    cancel: Cancelled | None = None if stop is None else "undo" if state.undoing else "no_undo"
    if heard is None or (cancel and heard.cancelled not in ("no_undo", cancel)):
        state.errands[step.id] = cancel
        return Wait(on="work")
    return Wait(on=_awaited(heard))


def _awaited(heard: Heard) -> Awaited:
    if heard.status == "running":
        return "work"
    return "timer" if heard.timed else "doubt" if heard.status == "in_doubt" else "person"
