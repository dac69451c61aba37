"""Describes a run for people: the document behind `show`, and notices of what it is waiting for."""

import shlex
from datetime import UTC, datetime
from typing import Any

import msgspec

from tidegate.kernel.recovery import describe
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Attempt, Step
from tidegate.node import Node

_LISTED = 10


def instant(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def status_of(state: RunState, step: Step) -> str:
    if step.final:
        return step.final
    if step.in_doubt:
        return "in_doubt"
    if step.running:
        return "waiting" if step.running.unknown_key else "running"
    return "waiting" if step.attempts and not step.offer else "pending"


def error_of(step: Step) -> str | None:
    if step.final or not step.attempts:
        return step.error
    ended = [attempt for attempt in step.attempts if attempt.ending]
    return (ended and describe(ended[-1])) or None


def report_of(state: RunState, notices: list[str]) -> dict[str, Any]:
    report = {
        "id": state.run.id,
        "app": state.run.app,
        "status": "waiting" if state.stalled and not state.end else state.status,
        "output": state.end and msgspec.json.decode(state.end.output),
        "error": state.end.error if state.end else state.failure,
        "residual": state.residual,
        "frontier": state.frontier,
        "entries": state.seen,
        "waves": state.waves,
        "notices": notices,
        "steps": {name: _step(state, step) for name, step in state.steps.items()},
    }
    if state.started_ms is None:
        return report
    return report | {
        "plan": state.start.program.name,
        "inputs": state.start.inputs,
        "principal": state.start.grant.principal,
        "intent": state.start.grant.intent,
        "labels": state.start.grant.labels,
        "started": instant(state.started_ms),
        "ended": state.ended_ms and instant(state.ended_ms),
    }


def _step(state: RunState, step: Step) -> dict[str, Any]:
    receipts = [attempt.receipt for attempt in step.attempts if attempt.receipt]
    resolution = step.resolution
    return {
        "status": status_of(state, step),
        "wave": step.first and step.first.wave,
        "attempts": len(step.attempts),
        "result": msgspec.json.decode(step.result),
        "error": error_of(step),
        "traceback": receipts[-1].traceback if receipts else None,
        "tool": step.spec.tool,
        "queue": step.tool.queue,
        "args": step.first and msgspec.json.decode(step.first.call.args),
        "idempotency_key": step.first and step.first.call.key,
        "done": step.happened,
        "possibly_done": bool(step.unsettled),
        "resolved": resolution and {"by": resolution.by, "as": "done" if resolution.says.done else "absent"},
        "history": [_attempt(each) for attempt in step.attempts for each in (attempt, *attempt.probes)],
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


def notices_of(state: RunState, node: Node) -> list[str]:
    """No notice quotes a run's data, so all may be logged."""
    steps = state.steps.values()
    notices = [f'THE EFFECT OF STEP "{step.id}" WAS DONE TWICE' for step in steps if step.doubled]
    notices += [f"{fault}; it was skipped" for fault in state.faults[:_LISTED]]
    if state.end:
        return notices
    if state.stalled:
        notices.append(f"the run cannot go on from this home: {state.stalled}")
    if state.unknown_keys:
        folder = node.settings.home / "keys" / "trusted"
        notices.append(f"if the key {', '.join(sorted(state.unknown_keys))} is yours, copy its file to {folder}")
    notices += [text for step in steps if not step.final and (text := _doubt(state, step))][:_LISTED]
    if state.status == "running":
        roll = node.fleet.roll()
        queues = sorted({step.tool.queue for step in steps if not (step.final or step.running or step.in_doubt)})
        notices += [
            f'no worker serves the queue "{queue}" of the app "{state.run.app}"; '
            f"start one with `tidegate worker --app … --queues {queue}`"
            for queue in queues
            if not roll.slots(state.run.app, queue)
        ]
        if not roll.present("continuation"):
            notices.append("no continuation service is running; start one with `tidegate continuation`")
    return notices + node.catalog.notes(state.run, list(state.offers))[:_LISTED]


def _doubt(state: RunState, step: Step) -> str | None:
    if step.in_doubt:
        return (
            f'step "{step.id}" is in doubt; find out whether its effect happened, then run '
            f"`tidegate resolve {shlex.quote(state.run.id)} {step.id}` with --done or --absent"
        )
    probes = step.attempts[-1].probes if step.unsettled else []
    if probes and probes[-1].ending == "absent":
        deadline = instant(max(attempt.deadline_ms for attempt in step.unsettled))
        return f'step "{step.id}" was probed as absent, which counts only after its deadline, {deadline}'
    return None
