"""Gathers the steps that are ready into one wave."""

from collections import Counter

import msgspec
from msgspec.structs import replace

from tidegate.kernel.entries import Call, Failed, encode
from tidegate.kernel.recovery import Probe, Try, runs_alone
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Step
from tidegate_policies.expressions import ExpressionError
from tidegate_policies.limits import MAX_VALUE_BYTES
from tidegate_policies.templates import render

# A wide graph goes out in windows, so that no worker has to read a huge decision.
WINDOW_CALLS = 512
WINDOW_BYTES = 16 * 1024 * 1024


class Unusable(Exception):
    """A step's arguments, or the run's output, cannot be made from the results."""


def evaluate(state: RunState, template: object, what: str) -> msgspec.Raw:
    try:
        value = encode(render(template, state.scope))
    except ExpressionError as error:
        raise Unusable(f"{what}: {error}") from None
    if len(value) > MAX_VALUE_BYTES:
        raise Unusable(f"{what}: {len(value):,} bytes is over the limit of {MAX_VALUE_BYTES >> 20} MB")
    return msgspec.Raw(value)


def gather(state: RunState) -> tuple[list[Call], list[Failed]]:
    """Returns the next wave's calls, and the steps whose arguments could not be made."""
    calls: list[Call] = []
    failures: list[Failed] = []
    size = 0
    more = False
    for queue, ready in state.agenda.ready.items():
        # Counted by queue, so that a queue with no worker holds up no other.
        room = WINDOW_CALLS if state.offered[queue] <= WINDOW_CALLS // 2 else 0
        for name, move in ready.items():
            if not room or size > WINDOW_BYTES:
                more = True
                break
            room -= 1
            try:
                calls.append(_call(state, state.steps[name], move))
                size += len(calls[-1].args)
            except Unusable as error:
                failures.append(Failed(name, str(error)))
    return _mark_unblocking(state, calls, more), failures


def _call(state: RunState, step: Step, move: Try | Probe) -> Call:
    call = (step.first and step.first.call) or Call(
        step=step.id,
        tool=step.spec.tool,
        args=evaluate(state, step.spec.args, "arguments"),
        key=state.idempotency_key(step),
        signature=step.tool.signature,
        timeout_ms=step.spec.timeout_ms or step.tool.timeout_ms,
        queue=step.tool.queue,
    )
    if not step.attempts:
        return call
    defaults = next((attempt.claim.defaults for attempt in step.attempts if attempt.is_effect), {})
    if isinstance(move, Probe):
        return replace(call, attempt=len(step.attempts), defaults=defaults, probe=True, judges=move.judges)
    return replace(
        call,
        attempt=len(step.attempts) + 1,
        defaults=defaults,
        alone=runs_alone(step),
        repeat_until_ms=move.repeat_until_ms,
    )


def _mark_unblocking(state: RunState, calls: list[Call], more: bool) -> list[Call]:
    """Marks each call that has a dependent which does not need the whole wave, or a window waiting behind it."""
    if len(calls) < 2:
        return calls
    needed = Counter(dependent.id for call in calls for dependent in state.steps[call.step].dependents)
    return [
        replace(call, unblocks=True)
        if more or any(needed[dependent.id] < len(calls) for dependent in state.steps[call.step].dependents)
        else call
        for call in calls
    ]
