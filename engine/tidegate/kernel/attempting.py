"""What claims and receipts say of a step."""

from typing import Literal

from tidegate.kernel import graph
from tidegate.kernel.entries import DONE, REJECTED, UNCLAIMED, Claim, Receipt
from tidegate.kernel.helm import MODEL_TOOL
from tidegate.kernel.seals import BadEntry, TrustedKey
from tidegate.kernel.state import Fault, RunState
from tidegate.kernel.steps import Attempt, Objection, Step
from tidegate.kernel.trail import Remark


def apply_claim(state: RunState, claim: Claim, at_ms: int) -> None:
    step = state.step(claim.step)
    # Claims are unsigned, so a forged one must not hide the real one that follows it.
    release = step.offer or (step.running.release if step.running else None)
    if not release or release.wave != claim.wave or claim.nonce in state.attempts:
        raise BadEntry("it claims a step that was not released, or it is a replay")
    if not step.offer:
        state.faults.append(Fault(state.seen, "it is a second claim of one release, so one of the two is forged"))
    state.withdraw(step)
    attempt = Attempt(step, step.generation, release, claim, at_ms, state.seen)
    if claim.grounds:
        step.evidence, step.rechecks = tuple(claim.grounds.evidence.values()), None
    notable = state.by_agent or claim.grounds or step.turned_back
    if notable and not (release.call.probe or step.spec.tool == MODEL_TOOL):
        state.audit(step, attempt, claim.grounds)
    step.running = state.held[claim.nonce] = state.attempts[claim.nonce] = attempt
    step.ask_ends_ms = step.twin = None
    step.barred &= release.call.probe
    (step.attempts[-1].probes if release.call.probe else step.attempts).append(attempt)


def apply_receipt(state: RunState, receipt: Receipt, key: TrustedKey, at_ms: int) -> None:
    attempt = None if receipt.outcome in UNCLAIMED else state.attempts.get(receipt.nonce or "")
    step = attempt.step if attempt else state.step(receipt.step)
    release = attempt.release if attempt else step.offer if receipt.outcome in UNCLAIMED else None
    if not release or release.name != receipt.release or step.id != receipt.step:
        raise BadEntry("it matches no attempt of its step")
    if not key.serves(release.call.queue):
        raise BadEntry(f'the key {key.id} does not speak for the queue "{release.call.queue}"')
    if attempt and attempt.receipt:
        raise BadEntry("it is a replay: its attempt already has a receipt")
    state.agenda.touch(step.id)
    if attempt is None:
        _turned_back(state, step, receipt, at_ms)
        return
    attempt.receipt, attempt.unknown_key = receipt, None
    if state.helm and receipt.took_ms is not None and not _is_outage(step, receipt):
        state.helm.spent.work(attempt.began_ms, min(attempt.began_ms + receipt.took_ms, at_ms))
    stop(state, attempt, at_ms)
    if attempt.ending in DONE:
        _done(state, step, attempt, receipt)
    elif attempt.ending == "absent":
        judge_absent(state, step, release.call.judges, "probe")
    elif attempt.absent_by and attempt.ending in ("raised", "timeout"):
        # Its worker was alive after all, so the effect may have come after it was judged absent.
        attempt.absent_by = None
        if attempt not in step.attempts and attempt.generation == step.generation:
            step.past.remove(attempt)
            step.attempts.insert(0, attempt)
            step.first = step.first or release
    elif not step.unsettled:
        graph.join_line(state, step)


def _is_outage(step: Step, receipt: Receipt) -> bool:
    return receipt.outcome in ("retry", "abandoned") or (step.spec.tool == MODEL_TOOL and receipt.outcome != "done")


def judge_absent(state: RunState, step: Step, nonces: tuple[str, ...], by: Literal["probe", "person"]) -> None:
    for attempt in step.attempts:
        if attempt.claim.nonce in nonces:
            attempt.absent_by = by
    graph.join_line(state, step)


def stop(state: RunState, attempt: Attempt, at_ms: int) -> None:
    attempt.ended_ms = attempt.ended_ms or at_ms
    if state.desk and attempt.unsettled:
        state.desk.suspects[attempt.step] = None
    if attempt.step.running is attempt:
        attempt.step.running = None
        if attempt.step.final:
            graph.yield_permit(state, attempt.step)
    if not (attempt.is_effect and attempt.held):
        state.held.pop(attempt.claim.nonce, None)


def _turned_back(state: RunState, step: Step, receipt: Receipt, at_ms: int) -> None:
    state.withdraw(step)
    step.turned_back = True
    if receipt.ask and any(each.digest != receipt.ask.digest for each in step.approvals):
        state.audit(step, Remark("lapsed", "the evidence or the arguments changed after the approval"))
    if step.spec.tool != MODEL_TOOL:
        state.audit(step, receipt, receipt.ask.grounds if receipt.ask else None)
    if receipt.outcome == "twin":
        twin = step.twin = state.step(receipt.error or "")
        step.barred = False
        if state.obligations:
            state.obligations.release(step)
        # A key that a repair has taken, or may yet take, for other arguments would make a provider drop this call.
        if twin.final and not (step.key_of or twin.heir or (state.helm and twin.id in state.helm.broken)):
            step.key_of = twin.key_of or twin
    elif ask := receipt.ask:
        step.barred = True
        step.ask, step.ask_ends_ms = ask, None if ask.expires_ms is None else at_ms + ask.expires_ms
        # An approval of anything else has lapsed, even if things should come to be as they were.
        step.approvals = tuple(each for each in step.approvals if each.digest == ask.digest)
        step.evidence, step.rechecks = tuple(ask.grounds.evidence.values()) if ask.grounds else (), None
    else:
        step.objection = Objection(receipt.outcome, receipt.error or "")
        step.barred &= receipt.outcome != "unfounded"
        if receipt.outcome in REJECTED:
            graph.count_rejection(state, receipt.tolerance)


def _done(state: RunState, step: Step, attempt: Attempt, receipt: Receipt) -> None:
    if attempt.is_effect:
        # As the ledger did, by name: a resume may have made another step of that name.
        state.withdraw(state.steps.get(step.id, step))
        if attempt.release.call.once:
            step.doubled |= state.done_keys.setdefault(attempt.release.call.key, step) is not step
        if len(step.attempts) + len(step.past) > 1:
            step.doubled |= any(_doubles(attempt, other) for other in (*step.past, *step.attempts))
    if step.final == "succeeded" or step.carried or state.steps.get(step.id) is not step:
        return
    if attempt.generation != step.generation:
        # The step has since been begun afresh, which is a double unless this effect was known of and undone.
        step.doubled |= attempt.absent_by is not None
    elif receipt.outcome == "unusable":
        graph.note_undone(state, step)
        step.objection = Objection("unusable", receipt.error or "")
        step.first = step.first or attempt.release
    elif attempt.release.call.poll:
        step.result = receipt.result
    else:
        if step.spec.tool == MODEL_TOOL:
            state.audit(step, receipt.result)
        graph.succeed(state, step, receipt.result)


def _doubles(attempt: Attempt, other: Attempt) -> bool:
    """Two successes are one effect only if the later was a repeat, which the provider knew by its key."""
    if other is attempt or other.ending not in DONE or other.generation != attempt.generation:
        return False
    return max(attempt, other, key=lambda each: each.release.wave).release.call.repeat_until_ms is None
