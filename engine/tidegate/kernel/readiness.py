"""Decides one step's next move: whether it may begin, how, and what follows from all that it has done."""

from tidegate.kernel import rechecking, recovery, steering, waits
from tidegate.kernel.entries import Began, Failed, Lost, Skipped, Succeeded
from tidegate.kernel.moves import Move, Stop, Try, Wait
from tidegate.kernel.scopes import Unusable, compute, holds, stored
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Fan, Final, Step
from tidegate.kernel.unwinding import unwind
from tidegate_policies.limits import MAX_STEPS
from tidegate_policies.values import kind_of

_JOINS: dict[str, tuple[Final, ...]] = {"success": ("succeeded",), "no_failure": ("succeeded", "skipped")}


def next_move(state: RunState, step: Step, now_ms: int) -> Move:
    if step.final:
        return unwind(state, step)
    if skipped := steering.dropped(step):
        return skipped
    if step.owner.unmet:
        return Wait()
    if step.carried:
        return Succeeded(step.id)
    stop = stop_of(state, step, now_ms)
    try:
        if not step.begun:
            return _begin(state, step, now_ms, stop)
        if step.fan:
            return _gather(state, step, step.fan, stop)
        if step.child and step.child.resumes and not (step.child.heard or _joined(step)):
            return Skipped(step.id, owed=state.stopping)
        if step.began is not None:
            return waits.go_on(state, step, now_ms, stop)
        return _call(state, step, now_ms, stop)
    except Unusable as error:
        return Failed(step.id, str(error))


def stop_of(state: RunState, step: Step, now_ms: int) -> Stop | None:
    halted = state.halts(step)
    if halted and state.cancel:
        return Stop("the run was cancelled", at_once=True)
    if halted and state.expired:
        return Stop("the run's deadline passed", at_once=True)
    if (deadline_ms := step.deadline_ms) is not None and now_ms >= deadline_ms:
        return Stop(f"its deadline of {(step.spec.deadline_ms or 0) / 1000:g}s passed", at_once=True, own=not halted)
    return Stop("another step failed", at_once=False) if halted else None


def _begin(state: RunState, step: Step, now_ms: int, stop: Stop | None) -> Move:
    if stop and not stop.own:
        return Skipped(step.id, owed=True)
    helm = state.helm if state.helm and step.id in state.helm.proposed else None
    if helm and (held := steering.before_join(helm, step)):
        return held
    if step.group is None:
        condition = step.spec.condition
        if not _joined(step) or (condition is not True and not holds(state, step, condition, '"if"')):
            # After a resume the answer may be another.
            return Skipped(step.id, owed=state.stopping)
    elif state.resumes and not _joined(step.owner):
        return Skipped(step.id, owed=True)
    if stop:
        return Failed(step.id, stop.reason)
    if not step.permit:
        return Wait()
    if helm and (held := steering.before_release(helm, step)):
        return held
    if step.twin and (move := steering.as_twin(step, step.twin)):
        return move
    if step.is_fan:
        return _fan_out(state, step)
    return (rechecking.before_try(step) or Try()) if step.spec.tool else waits.begin(state, step, now_ms)


def _joined(step: Step) -> bool:
    """Asked again of a fan-out or a child that is resumed, since what it needs may have been undone and then failed."""
    allowed = _JOINS.get(step.spec.join)
    return allowed is None or all(need.final in allowed for need in step.needs)


def _fan_out(state: RunState, step: Step) -> Move:
    values = compute(state, step, step.spec.for_each, '"for_each"')
    if not isinstance(values, list):
        raise Unusable(f'"for_each" must be a list, but is {kind_of(values)}')
    if state.size + len(values) > MAX_STEPS:
        raise Unusable(f'"for_each" has {len(values):,} items, and a run has a limit of {MAX_STEPS:,} steps and items')
    return Began(step.id, stored(values, '"for_each"'))


def _gather(state: RunState, step: Step, fan: Fan, stop: Stop | None) -> Move:
    if fan.open:
        return Wait()
    if not _joined(step):
        return Skipped(step.id, owed=state.stopping)
    count = len(fan.values)
    if len(fan.items) < count and not (fan.pool.free or fan.broken or state.halts(step)):
        return Wait()  # for a place that a finished item's repeat still holds
    if fan.broken:
        allowed = f", and {fan.tolerated:,} may" if fan.tolerated else ""
        return Failed(step.id, f"{fan.failed:,} of {count:,} items failed{allowed}; {fan.breach}")
    done = sum(item.final == "succeeded" for item in fan.items)
    if len(fan.items) == count and not any(item.cut_short for item in fan.items):
        return Succeeded(step.id)
    reason = stop.reason if stop else "it was stopped"
    return Failed(step.id, f"{reason}, after {done:,} of {count:,} items", cut_short=state.stopping)


def _call(state: RunState, step: Step, now_ms: int, stop: Stop | None) -> Move:
    if attempt := step.running:
        given_up = stop and stop.at_once and not (attempt.is_effect or attempt.release.call.probe)
        return Lost(step.id, attempt.claim.nonce, "stopped") if given_up else Wait()
    held = steering.before_attempt(state.helm, step) if state.helm else None
    if step.offer:
        return held or recovery.while_offered(step, step.offer, now_ms, stop)
    unsettled = step.unsettled
    lapsed = step.ask_ends_ms is not None and now_ms >= step.ask_ends_ms
    if step.ask and not (stop or lapsed):
        return Wait(step.ask_ends_ms, "person")
    if unsettled:
        return recovery.when_possibly_done(step, unsettled, now_ms, stop, not (step.objection or step.ask or lapsed))
    if step.objection:
        return Failed(step.id, step.objection.error, refused=step.objection.outcome == "refused")
    if step.twin and not (step.attempts or stop) and (move := steering.as_twin(step, step.twin)):
        return move
    if step.attempts and step.attempts[-1].ending == "done":
        return waits.poll(state, step, now_ms, stop)
    if lapsed:
        error = "the request for approval expired" if step.ask else "its approval expired unused"
        # A wait for a twin has lifted the bar, and an agent must still not learn that there was one.
        return Failed(step.id, error, refused=not step.barred)
    if step.attempts:
        move = recovery.when_nothing_was_done(step, now_ms, stop)
    else:
        move = waits.stopped(step, stop) if stop else Try()
    if isinstance(move, Try) and (held or not step.permit):
        return held or Wait()
    return (rechecking.before_try(step) or move) if isinstance(move, Try) else move
