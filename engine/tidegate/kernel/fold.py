"""Extends a run's frontier by one entry. An entry that is no evidence is reported, and changes nothing else."""

from msgspec import Raw

from tidegate.kernel.entries import (
    DONE,
    ENDED,
    Claim,
    Decision,
    Doubted,
    Failed,
    Input,
    Lost,
    Receipt,
    Skipped,
    Start,
    Verdict,
    Withdrawn,
)
from tidegate.kernel.seals import BadEntry, Opened, Trust, TrustedKey, UnknownKey, extend, unseal
from tidegate.kernel.state import Fault, RunState
from tidegate.kernel.steps import Attempt, Release, Step


def fold(state: RunState, line: bytes, trust: Trust) -> None:
    try:
        opened = unseal(state.run, line, trust, state.latest_ms)
        _apply(state, opened)
        state.latest_ms = max(state.latest_ms, opened.at_ms)
    except BadEntry as bad:
        state.faults.append(Fault(state.seen, str(bad)))
        if isinstance(bad, UnknownKey):
            _await_trust(state, bad)
        elif state.started_ms is None:
            state.stalled = state.stalled or str(state.faults[-1])
    state.seen += 1
    # Bad entries are hashed too, so that processes agree on the frontier even where they trust different keys.
    state.frontier = state.frontiers[state.seen] = extend(state.frontier, line)


def _apply(state: RunState, opened: Opened) -> None:
    entry = opened.entry
    if isinstance(entry, Start) != (state.seen == 0):
        raise BadEntry("a run has one start, as its first entry")
    match entry:
        case Start():
            _start(state, entry, opened.at_ms)
        case Claim():
            _claim(state, entry, opened.at_ms)
        case Receipt():
            assert opened.key
            _receipt(state, entry, opened.key, opened.at_ms)
        case Decision():
            _require_fresh(state, entry)
            _decision(state, entry, opened)
        case Input():
            _require_fresh(state, entry)
            _input(state, entry)


def _await_trust(state: RunState, unknown: UnknownKey) -> None:
    """The entry may be genuine, so nothing may be decided that it would contradict."""
    state.unknown_keys.add(unknown.key_id)
    if not isinstance(unknown.entry, Receipt):
        state.stalled = state.stalled or f"entry {state.seen} is signed by the unknown key {unknown.key_id}"
    elif attempt := state.held.get(unknown.entry.nonce or ""):
        attempt.unknown_key = unknown.key_id


def _require_fresh(state: RunState, entry: Decision | Input) -> None:
    if state.started_ms is None:
        raise BadEntry("the run's start is not verified")
    if entry.seen <= state.seen and entry.seen not in state.frontiers:
        raise BadEntry("it is a replay: it rests on a frontier that was already decided on")
    if state.frontiers.get(entry.seen) != entry.frontier:
        reason = f"it rests on another history: an entry from {min(state.frontiers) - 1} on was changed or removed"
        state.stalled = state.stalled or str(Fault(state.seen, reason))
        raise BadEntry(reason)
    state.frontiers.clear()


def _step(state: RunState, name: str) -> Step:
    if step := state.steps.get(name):
        return step
    raise BadEntry("it names a step that the run does not have")


def _start(state: RunState, start: Start, at_ms: int) -> None:
    state.start, state.started_ms = start, at_ms
    state.steps = {
        name: Step(name, spec, start.tools[spec.tool], len(spec.needs)) for name, spec in start.program.steps.items()
    }
    state.unfinished = len(state.steps)
    for step in state.steps.values():
        for need in step.spec.needs:
            state.steps[need].dependents.append(step)
        if not step.unmet:
            state.agenda.touch(step.id)


def _claim(state: RunState, claim: Claim, at_ms: int) -> None:
    step = _step(state, claim.step)
    # Claims are unsigned, so a forged one must not hide the real one that follows it.
    rival = step.running
    release = step.offer or (rival and rival.release)
    if not release or release.wave != claim.wave or step.find(claim.nonce):
        raise BadEntry("it claims a step that was not released, or it is a replay")
    if rival and not step.offer:
        state.faults.append(Fault(state.seen, "it is a second claim of one release, so one of the two is forged"))
    state.withdraw(step)
    step.running = state.held[claim.nonce] = attempt = Attempt(release, claim, at_ms)
    (step.attempts[-1].probes if release.call.probe else step.attempts).append(attempt)


def _receipt(state: RunState, receipt: Receipt, key: TrustedKey, at_ms: int) -> None:
    step = _step(state, receipt.step)
    unclaimed = receipt.outcome in ("refused", "invalid")
    attempt = None if unclaimed else step.find(receipt.nonce)
    release = step.offer if unclaimed else attempt and attempt.release
    if not release or release.name != receipt.release:
        raise BadEntry("it matches no attempt of its step")
    if not key.serves(release.call.queue):
        raise BadEntry(f'the key {key.id} does not speak for the queue "{release.call.queue}"')
    if attempt and attempt.receipt:
        raise BadEntry("it is a replay: its attempt already has a receipt")
    state.agenda.touch(step.id)
    if attempt is None:
        state.withdraw(step)
        step.objection = receipt
        return
    attempt.receipt, attempt.unknown_key = receipt, None
    _stop(state, step, attempt, at_ms)
    if attempt.ending in DONE:
        _done(state, step, attempt, receipt)
    elif attempt.ending == "absent":
        for judged in step.attempts:
            if judged.claim.nonce in release.call.judges:
                judged.absent_by = "probe"
    elif attempt.ending in ("raised", "timeout"):
        # Its worker was alive after all, so the effect may have come after it was judged absent.
        attempt.absent_by = None


def _stop(state: RunState, step: Step, attempt: Attempt, at_ms: int) -> None:
    attempt.ended_ms = attempt.ended_ms or at_ms
    if step.running is attempt:
        step.running = None
    if not (attempt.is_effect and attempt.held):
        state.held.pop(attempt.claim.nonce, None)


def _done(state: RunState, step: Step, attempt: Attempt, receipt: Receipt) -> None:
    if attempt.is_effect:
        state.withdraw(step)
        others = [other for other in step.attempts if other is not attempt and other.ending in DONE]
        step.doubled |= any(not _share_a_key(attempt, other) for other in others)
    if step.final == "succeeded":
        return
    if receipt.outcome == "unusable":
        step.objection = receipt
    else:
        _succeed(state, step, receipt.result)


def _share_a_key(*attempts: Attempt) -> bool:
    return max(attempts, key=lambda attempt: attempt.release.wave).release.call.repeat_until_ms is not None


def _succeed(state: RunState, step: Step, result: Raw) -> None:
    step.result, step.error = result, None
    state.finish(step, "succeeded", owed=False)


def _input(state: RunState, entry: Input) -> None:
    says = entry.says
    step = _step(state, says.step)
    state.agenda.touch(step.id)
    state.withdraw(step)
    step.resolution = entry
    if not says.done:
        for attempt in step.attempts:
            if attempt.claim.nonce in says.judges:
                attempt.absent_by = "person"
    elif step.final != "succeeded":
        _succeed(state, step, says.result)


def _decision(state: RunState, decision: Decision, opened: Opened) -> None:
    for verdict in decision.verdicts:
        _verdict(state, _step(state, verdict.step), verdict, opened.at_ms)
    for call in decision.calls:
        step = _step(state, call.step)
        state.offer(step, Release(call, decision.wave, state.seen, opened.name, opened.at_ms))
        step.doubted &= call.probe
        state.agenda.forget(step.id)
        if call.repeat_until_ms is not None:
            state.agenda.defer(step.id, call.repeat_until_ms)
    state.waves = decision.wave or state.waves
    state.status = decision.status
    if decision.status in ENDED:
        state.end, state.ended_ms = decision, opened.at_ms


def _verdict(state: RunState, step: Step, verdict: Verdict, at_ms: int) -> None:
    state.agenda.touch(step.id)
    match verdict:
        case Lost(nonce=nonce, cause=cause) if attempt := step.find(nonce):
            attempt.lost = attempt.lost or cause
            attempt.worker_gone = cause == "worker"
            _stop(state, step, attempt, at_ms)
        case Withdrawn():
            state.withdraw(step)
        case Doubted():
            step.doubted = True
        case Skipped(owed=owed):
            state.finish(step, "skipped", owed=owed)
        case Failed(error=error, refused=refused):
            step.error = error
            state.finish(step, "refused" if refused else "failed", owed=not step.spec.tolerated)
            if step.owed and state.failure is None:
                state.failure = f'step "{step.id}" {"was refused" if refused else "failed"}: {error}'
                for other in state.steps.values():
                    if not other.final:
                        state.agenda.touch(other.id)
