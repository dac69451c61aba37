"""Tells a run as a list of events: each proposal, each check's verdict, and who approved what on which evidence."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from tidegate.kernel.entries import Approval, Grounds, Input, Propose, Receipt, Resolution
from tidegate.kernel.helm import Advice
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Attempt
from tidegate.kernel.trail import Event, Read, Remark
from tidegate.kernel.words import instant

_VERDICTS = {"refused": "refused", "unfounded": "unfounded", "invalid": "invalid", "twin": "repeat"}


def audit_of(state: RunState) -> list[dict[str, Any]]:
    """In a written plan, a step that only scope, intent and rules had a say in, and that passed them, is left out."""
    told = []
    requests: dict[str, Event] = {}  # each step's latest
    for event in state.trail:
        kind, more = _tell(event, requests)
        told.append({"at": instant(event.at_ms), "step": event.step, "event": kind, **more})
        if kind == "needs_approval":
            requests[event.step] = event
    return told


def evidence_of(reads: Iterable[Read]) -> list[dict[str, Any]]:
    return [
        {
            "name": read.name,
            "step": read.call.step,
            "tool": read.call.tool,
            "args": msgspec.json.decode(read.call.args),
            "result": msgspec.json.decode(read.result),
            "at": instant(read.at_ms),
        }
        for read in reads
    ]


def _tell(event: Event, requests: Mapping[str, Event]) -> tuple[str, dict[str, Any]]:
    match event.matter:
        case Propose(tool=tool, args=args):
            return "proposed", {"calls": {event.step: {"tool": tool, "args": msgspec.json.decode(args)}}}
        case Receipt(ask=ask) if ask:
            return "needs_approval", {"reason": ask.reason, "by": list(ask.by), **_grounds(event, ask.grounds)}
        case Receipt(outcome=outcome, error=error):
            return _VERDICTS[outcome], {"reason": error}
        case Attempt(release=release, claim=claim):
            place = release.call.place
            return "allowed", {"obligation": place and place.obligation, **_grounds(event, claim.grounds)}
        case Input(by=by, says=Approval(granted=granted, note=note)):
            return "approved" if granted else "rejected", {"by": by, "note": note, **_shown(requests.get(event.step))}
        case Input(by=by, says=Resolution(done=done)):
            return "resolved", {"by": by, "reason": "it was done" if done else "it was not done"}
        case Remark(kind=kind, reason=reason):
            return kind, {"reason": reason}
        case advice:
            assert isinstance(advice, msgspec.Raw)
            return _advice(msgspec.json.decode(advice, type=Advice))


def _shown(request: Event | None) -> dict[str, Any]:
    if request and isinstance(request.matter, Receipt) and (ask := request.matter.ask):
        return {"args": msgspec.json.decode(ask.args), **_grounds(request, ask.grounds)}
    return {}


def _grounds(event: Event, grounds: Grounds | None) -> dict[str, Any]:
    return {"checks": list(grounds.passed) if grounds else [], "evidence": evidence_of(event.evidence)}


def _advice(advice: Advice) -> tuple[str, dict[str, Any]]:
    match advice.action:
        case "run":
            calls = {name: {"tool": spec.tool, "args": spec.args} for name, spec in advice.steps.items()}
            return "proposed", {"calls": calls, "cancel": list(advice.cancel)}
        case "correct" | "persist" | "ground":
            return "sent_back", {"reason": advice.text, "said": advice.said}
        case "answer":
            plan = {"recommendation": advice.recommendation} if advice.recommendation else {}
            return "answered", {"unsupported": list(advice.unsupported), **plan}
        case "ask":
            return "asked", {"reason": advice.text, "parameters": list(advice.parameters)}
        case action:
            return "advised", {"reason": advice.text or action}
