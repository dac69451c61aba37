"""Gathers the steps that are ready into one wave."""

from collections import Counter

from msgspec.structs import replace

from tidegate.kernel.entries import Call, Failed, Twinned
from tidegate.kernel.matching import Matcher
from tidegate.kernel.moves import Probe, Try
from tidegate.kernel.program import TIMEOUT_MS
from tidegate.kernel.recovery import runs_alone
from tidegate.kernel.scopes import Unusable, evaluate, stored
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Step

# A wide graph goes out in windows, so that no worker has to read a huge decision.
WINDOW_CALLS = 512
WINDOW_BYTES = 16 * 1024 * 1024


def gather(state: RunState) -> tuple[list[Call], list[Failed | Twinned]]:
    """Returns the next wave's calls, and verdicts on the steps that turn out to need none."""
    calls: list[Call] = []
    verdicts: list[Failed | Twinned] = []
    matcher = state.obligations and Matcher(state, state.obligations)
    size = 0
    more = False
    for queue, ready in state.agenda.ready.items():
        # Counted by queue, so that a queue with no worker holds up no other.
        room = WINDOW_CALLS if state.offered[queue] <= WINDOW_CALLS // 2 else 0
        # Under a contract the order decides who gets a place, so it must not depend on what a process has cached.
        for name in sorted(ready, key=lambda name: (state.steps[name].ready_at, name)) if matcher else ready:
            if not room or size > WINDOW_BYTES:
                more = True
                break
            try:
                call = _call(state, state.steps[name], ready[name])
                found: Call | Failed | Twinned | None = matcher.match(state.steps[name], call) if matcher else call
            except Unusable as error:
                found = Failed(name, str(error))
            room -= found is not None
            if isinstance(found, Call):
                calls.append(found)
                size += len(found.args)
            elif found:
                verdicts.append(found)
    return _mark_unblocking(state, matcher.without_early_refusals(calls) if matcher else calls, more), verdicts


def last_claim_ms(state: RunState, step: Step, move: Try | Probe) -> int | None:
    if isinstance(move, Probe):
        return None
    times = (move.repeat_until_ms, step.deadline_ms, step.ask_ends_ms, None if state.stopping else state.deadline_ms)
    return min((at_ms for at_ms in times if at_ms is not None), default=None)


def _first_call(state: RunState, step: Step, move: Try | Probe) -> Call:
    tool = step.tool
    assert tool
    if step.proposal:
        args = step.proposal.args
    elif tool.planner:
        args = stored(state.start.inputs, "arguments")
    else:
        args = evaluate(state, step, step.spec.args, "arguments")
    timeout_ms = step.spec.timeout_ms or tool.timeout_ms
    return Call(
        step=step.id,
        tool=step.spec.tool,
        args=args,
        key=state.idempotency_key(step),
        signature=tool.signature,
        timeout_ms=TIMEOUT_MS if timeout_ms == TIMEOUT_MS else timeout_ms,  # only that very object is left out
        queue=tool.queue,
        before_ms=last_claim_ms(state, step, move),
        poll=step.spec.until is not None,
        attempt=len(step.past) + 1,
        once=state.by_agent,
        salt=step.proposal.key if step.proposal else None,
    )


def _call(state: RunState, step: Step, move: Try | Probe) -> Call:
    if step.first is None:
        return _first_call(state, step, move)
    made = len(step.past) + len(step.attempts)
    call = replace(
        step.first.call,
        defaults=next((attempt.claim.defaults for attempt in step.attempts if attempt.is_effect), step.defaults),
        approvals=step.approvals,
        key=state.idempotency_key(step),
        supersedes=step.twin and step.twin.id,
        before_ms=last_claim_ms(state, step, move),
        unblocks=False,
        alone=False,
        repeat_until_ms=None,
    )
    if isinstance(move, Probe):
        return replace(call, attempt=made, probe=True, judges=move.judges)
    alone = bool(step.attempts) and runs_alone(step)
    return replace(call, attempt=made + 1, alone=alone, repeat_until_ms=move.repeat_until_ms)


def _mark_unblocking(state: RunState, calls: list[Call], more: bool) -> list[Call]:
    """Marks each call whose success gives the run something to decide before the whole wave is over."""
    if len(calls) < 2:
        return calls
    eager = state.by_agent  # any result may call for a repair or a consultation, or open an obligation
    steps = [state.steps[call.step] for call in calls]
    owners = Counter(step.owner for step in steps)
    needed: Counter[Step] = Counter()
    for owner, count in owners.items():
        needed.update(dict.fromkeys(owner.dependents, count))
    early = {
        owner: any(needed[dependent] < len(calls) for dependent in owner.dependents)
        or bool(owner.fan and (owner.fan.pool.line or len(owner.fan.items) < len(owner.fan.values)))
        for owner in owners
    }
    return [
        replace(call, unblocks=True)
        if more or early[step.owner] or call.poll or step.undoes or state.stopping or eager
        else call
        for call, step in zip(calls, steps, strict=True)
    ]
