"""Describes a run for people: the document behind `show`."""

from collections.abc import Iterator
from typing import Any

import msgspec

from tidegate.audit import audit_of, evidence_of
from tidegate.kernel.entries import Approval, Resolution, RunStatus
from tidegate.kernel.helm import Helm
from tidegate.kernel.obligations import Owed
from tidegate.kernel.recovery import describe
from tidegate.kernel.state import RunState, item_name
from tidegate.kernel.steps import Attempt, Step
from tidegate.kernel.trail import reads_of
from tidegate.kernel.words import approval_ends_ms, approvers, asked_digest, instant


def run_status(state: RunState) -> RunStatus:
    return "waiting" if state.stalled and not state.end else state.status


def status_of(step: Step) -> str:
    if step.undone or (step.fan and step.final == "succeeded" and any(item.undone for item in step.fan.items)):
        return "undone"
    if step.final or step.carried:
        return step.final or "succeeded"
    if step.in_doubt:
        return "in_doubt"
    if step.child:
        return step.child.heard.status if step.child.heard and step.child.heard.status != "cancelled" else "running"
    if step.running:
        return "waiting" if step.running.unknown_key else "running"
    if step.fan:
        return "running"
    return "waiting" if step.begun and not step.offer else "pending"


def error_of(step: Step) -> str | None:
    if step.final or not step.attempts:
        return step.error
    ended = [attempt for attempt in step.attempts if attempt.ending]
    return (ended and describe(ended[-1])) or None


def kind_of(step: Step) -> str:
    """The step's tool, or else what it is."""
    spec = step.spec
    return spec.tool or next(
        kind for kind in ("plan", "sleep", "signal", "approval") if getattr(spec, kind) is not None
    )


def wave_of(step: Step) -> int | None:
    if step.fan and step.fan.items:
        return wave_of(step.fan.items[0])
    return step.first.wave if step.first else None


def awaited_by(state: RunState, step: Step) -> dict[str, Any] | None:
    """Says what a step is waiting for, and of an approval exactly what it would cover."""
    if step.final or step.carried or step.answered:
        return None
    if digest := asked_digest(step):
        assert step.ask or step.began is not None
        ends_ms = approval_ends_ms(step)
        return {
            "for": "approval",
            "text": step.ask.reason if step.ask else msgspec.json.decode(step.began or b"null"),
            "args": msgspec.json.decode(step.ask.args) if step.ask else None,
            "by": approvers(state, step),
            "expires": ends_ms and instant(ends_ms),
            "digest": digest,
            "evidence": evidence_of(reads_of(state.steps, step.ask.grounds)) if step.ask else [],
        }
    if state.helm and (asked := state.helm.questions.get(step.id)):
        return {"for": "question", "name": step.spec.signal, "text": asked.text, "parameters": list(asked.parameters)}
    if step.began is not None and step.spec.signal:
        return {"for": "signal", "name": step.spec.signal}
    if step.began is not None and step.spec.sleep:
        return {"for": "timer", "until": instant(msgspec.json.decode(step.began))}
    return {"for": "child", "run": step.child.id} if step.child else None


def report_of(state: RunState, notices: list[str]) -> dict[str, Any]:
    report = {
        "id": state.run.id,
        "app": state.run.app,
        "status": run_status(state),
        "output": state.end and msgspec.json.decode(state.end.output),
        "error": state.end.error if state.end else state.failure,
        "residual": state.residual,
        "frontier": state.frontier,
        "entries": state.seen,
        "waves": state.waves,
        "notices": notices,
        "steps": dict(_steps(state)),
    }
    if state.started_ms is None:
        return report
    start = state.start
    return report | {
        "plan": start.program.name,
        "inputs": _copy(start.inputs),
        "principal": start.grant.principal,
        "intent": start.grant.intent,
        "labels": dict(start.grant.labels),
        "parent": start.parent and start.parent.run,
        "resumes": state.resumes,
        "agent": state.helm and _agent(state.helm),
        "open": state.desk is not None and not (state.desk.closed or state.stopping),
        "obligations": state.obligations and {name: _obligation(owed) for name, owed in state.obligations.all.items()},
        "audit": audit_of(state),
        "started": instant(state.started_ms),
        "ended": state.ended_ms and instant(state.ended_ms),
    }


def _agent(helm: Helm) -> dict[str, Any]:
    steering, spent = helm.steering, helm.spent
    return {
        "goal": steering.goal,
        "model": steering.model,
        "mode": steering.mode,
        "cites": list(helm.answer.cites) if helm.answer else [],
        "unsupported": list(helm.answer.unsupported) if helm.answer else [],
        "facts": list(helm.answer.facts) if helm.answer else [],
        "recommendation": _copy(helm.answer.recommendation) if helm.answer else None,
        "messages": list(helm.messages),
        "model_calls": len(helm.consultations),
        "roles": dict(helm.consultations),
        "tokens_in": helm.tokens_in,
        "tokens_out": helm.tokens_out,
        "budget": msgspec.structs.asdict(steering.budget),
        "spent": {
            name: getattr(spent, name) for name in ("steps", "calls", "observations", "replans", "tokens", "time_ms")
        },
    }


def _obligation(owed: Owed) -> dict[str, Any]:
    spec = owed.spec
    return {
        "tool": spec.tool,
        "count": spec.count,
        "optional": spec.optional,
        "discharged_by": [step.id for step in owed.done],
        "reserved_by": [step.id for step in owed.holders.values() if step.stands],
    }


def _copy(value: Any) -> Any:
    """The caller may change its report, and must not thereby change what this process decides on."""
    return msgspec.json.decode(msgspec.json.encode(value))


def _steps(state: RunState) -> Iterator[tuple[str, dict[str, Any]]]:
    for step in state.steps.values():
        if step.is_item:
            continue
        yield step.id, _step(state, step)
        if fan := step.fan:
            yield from ((item.id, _step(state, item)) for item in fan.items)
            unbegun = _step(state, Step("", step.spec, step.tool, group=step, final="skipped" if step.final else None))
            for index in range(len(fan.items), len(fan.values)):
                yield item_name(step, index), dict(unbegun)


def _step(state: RunState, step: Step) -> dict[str, Any]:
    attempts = [*step.past, *step.attempts]
    receipts = [attempt.receipt for attempt in step.attempts if attempt.receipt]
    words = [(entry.by, instant(at_ms), entry.says) for entry, at_ms in step.words]
    resolved = [{"by": by, "as": "done" if w.done else "absent"} for by, _, w in words if isinstance(w, Resolution)]
    given = step.first.call if step.first else step.proposal
    args = given.args if given else step.began if step.child else None
    return {
        "status": status_of(step),
        "wave": wave_of(step),
        "attempts": len(attempts),
        "result": _copy(step.value) if step.fan else msgspec.json.decode(step.result) if step.happened else None,
        "error": error_of(step),
        "traceback": receipts[-1].traceback if receipts else None,
        "tool": step.spec.tool or None,
        "kind": "for_each" if step.is_fan else "call" if step.spec.tool else kind_of(step),
        "queue": step.tool and step.tool.queue,
        "args": None if args is None else msgspec.json.decode(args),
        "idempotency_key": step.attempts[-1].release.call.key if step.attempts else step.first and step.first.call.key,
        "done": step.happened and not step.undone,
        "possibly_done": step.possibly_done,
        "replaced_by": step.heir and step.heir.id,
        "obligation": step.place.obligation if step.place and (step.stands or step.happened) else None,
        "same_as": step.twin and step.twin.id,
        "child": step.child and step.child.id,
        "waiting": awaited_by(state, step),
        "resolved": resolved[-1] if resolved else None,
        "approvals": [
            {"by": by, "at": at, "granted": w.granted, "note": w.note} for by, at, w in words if isinstance(w, Approval)
        ],
        "history": [_attempt(each) for attempt in attempts for each in (attempt, *attempt.probes)],
    }


def _attempt(attempt: Attempt) -> dict[str, Any]:
    return {
        "kind": "probe" if attempt.release.call.probe else "effect" if attempt.is_effect else "read",
        "wave": attempt.release.wave,
        "worker": attempt.claim.worker,
        "began": instant(attempt.began_ms),
        "deadline": instant(attempt.deadline_ms),
        "ended": instant(attempt.ended_ms) if attempt.ended_ms else None,
        "outcome": attempt.ending,
        "error": describe(attempt) or None,
    }
