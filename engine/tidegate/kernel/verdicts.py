"""What a decision says of a run."""

import msgspec

from tidegate.kernel import advising, graph, rechecking, serving
from tidegate.kernel.attempting import stop
from tidegate.kernel.digests import identity
from tidegate.kernel.entries import (
    ENDED,
    Abandoned,
    Aborted,
    Began,
    Call,
    Decision,
    Doubted,
    Expired,
    Failed,
    Heard,
    Lost,
    Rechecking,
    Skipped,
    Steered,
    Succeeded,
    Twinned,
    Undoing,
    Verdict,
    Withdrawn,
)
from tidegate.kernel.seals import Opened
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Child, Release, Step
from tidegate.kernel.trail import Remark
from tidegate.kernel.words import asked_digest, deliver

_lists = msgspec.json.Decoder(list[msgspec.Raw])


def apply_decision(state: RunState, decision: Decision, opened: Opened) -> None:
    for verdict in decision.verdicts:
        if isinstance(verdict, Expired):
            state.expired, state.deadline_ms = True, None
            graph.fail_run(state, f"the deadline of {(state.start.program.deadline_ms or 0) / 1000:g}s passed")
            state.touch_all()
        elif isinstance(verdict, Aborted):
            graph.fail_run(state, verdict.error)
        elif isinstance(verdict, Abandoned):
            assert state.desk
            serving.abandon(state, state.desk)
        elif isinstance(verdict, Steered):
            advising.apply(state, verdict)
        elif isinstance(verdict, Lost):
            _lose(state, verdict, opened.at_ms)
        else:
            state.agenda.touch(verdict.step)
            _apply(state, state.step(verdict.step), verdict, opened.at_ms)
    for call in decision.calls:
        step = state.step(call.step)
        if call.poll and step.attempts and step.attempts[-1].ending == "done":
            step.past += step.attempts
            step.attempts = []
        state.offer(step, Release(call, decision.wave, state.seen, opened.name, opened.at_ms))
        _reserve(state, step, call)
        step.doubted &= call.probe
        state.agenda.forget(step.id)
        if call.before_ms is not None:
            state.agenda.defer(step.id, call.before_ms)
    state.waves = decision.wave or state.waves
    if decision.calls:
        state.stretch[decision.wave] = opened.at_ms
    elif decision.status != "running":
        state.stretch.clear()
    state.status, state.timed = decision.status, decision.timed
    if decision.status in ENDED:
        state.ends += state.end is None
        state.end, state.ended_ms = decision, state.ended_ms or opened.at_ms


def _reserve(state: RunState, step: Step, call: Call) -> None:
    if state.obligations and call.place and not step.place:
        state.obligations.reserve(step, call.place)
        state.obligations.effects[identity(call.tool, msgspec.json.decode(call.args), call.salt)] = step


def _lose(state: RunState, verdict: Lost, at_ms: int) -> None:
    if attempt := state.attempts.get(verdict.nonce):
        attempt.lost = attempt.lost or verdict.cause
        attempt.worker_gone = verdict.cause == "worker"
        stop(state, attempt, at_ms)
        state.agenda.touch(verdict.step)


def _apply(state: RunState, step: Step, verdict: Verdict, at_ms: int) -> None:
    match verdict:
        case Succeeded():
            graph.succeed(state, step, (step.twin or step).result)
        case Began(value=value):
            _begin(state, step, value, at_ms)
        case Skipped(owed=owed):
            graph.finish(state, step, "skipped", owed=owed)
        case Failed(error=error, refused=refused, cut_short=cut_short):
            if (asked_digest(step) or step.ask_ends_ms) and not (step.objection or cut_short):
                state.audit(step, Remark("lapsed", error))
            graph.fail(state, step, "refused" if refused else "failed", error, cut_short=cut_short)
        case Withdrawn():
            state.withdraw(step)
            step.rechecks = None
        case Rechecking():
            rechecking.begin(state, step)
        case Twinned(twin=twin):
            step.twin = state.step(twin)
            state.audit(step, Remark("repeat", twin))
        case Doubted():
            step.doubted = True
            # The other items go on.
            graph.yield_permit(state, step)
        case Heard() if step.child:
            step.child.heard, step.result = verdict, verdict.output
        case Undoing() if spec := step.spec.undo:
            undo = Step(
                f"{step.id}:undo", spec, state.tools[spec.tool], undoes=step, group=step.group, index=step.index
            )
            undo.generation, undo.permit = state.resumes, step.group is None
            step.undo = graph.add(state, undo)
            graph.make_ready(state, undo)
            graph.join_line(state, undo)


def _begin(state: RunState, step: Step, value: msgspec.Raw, at_ms: int) -> None:
    step.began = value
    if step.is_fan:
        graph.expand(state, step, _lists.decode(value))
    elif step.spec.plan is not None:
        step.child = Child(f"{state.run.id}:{step.id}" + (f".{step.generation}" if step.generation else ""))
        state.parents.append(step)
    elif step.spec.signal is not None:
        state.listeners[step.spec.signal][step.id] = step
        deliver(state, step.spec.signal, at_ms)
