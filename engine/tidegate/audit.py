"""Tells a run as a list of events: each proposal, each check's verdict, and who approved what on which evidence."""

from collections.abc import Iterator
from typing import Any

import msgspec

from tidegate.kernel.entries import Approval, Grounds, Resolution
from tidegate.kernel.helm import MODEL_TOOL, Advice
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Step, When
from tidegate.kernel.words import instant

Event = tuple[When, str, dict[str, Any]]

_VERDICTS = {"refused": "refused", "unfounded": "unfounded", "invalid": "invalid", "twin": "repeat"}


def audit_of(state: RunState) -> list[dict[str, Any]]:
    """In a written plan, a step that only scope, intent and rules had a say in, and that passed them, is left out."""
    events = [(when, step.id, kind, more) for step in state.steps.values() for when, kind, more in _events(state, step)]
    events.sort(key=lambda event: event[0])
    return [{"at": instant(when.at_ms), "step": name, "event": kind, **more} for when, name, kind, more in events]


def evidence_of(state: RunState, grounds: Grounds | None) -> list[dict[str, Any]]:
    found = []
    for name, read in ((name, state.steps.get(step)) for name, step in (grounds.evidence if grounds else {}).items()):
        if read and read.first and read.attempts:
            call, at = read.first.call, instant(read.attempts[-1].began_ms)
            args, result = msgspec.json.decode(call.args), msgspec.json.decode(read.result)
            found.append({"name": name, "step": read.id, "tool": call.tool, "args": args, "result": result, "at": at})
    return found


def _events(state: RunState, step: Step) -> Iterator[Event]:
    if step.spec.tool == MODEL_TOOL:
        if step.final == "succeeded":
            advice = msgspec.json.decode(step.result, type=Advice)
            yield When(step.ended_at, step.attempts[-1].ended_ms), *_advice(advice)
        return
    if step.proposal and step.proposed:
        call = {"tool": step.spec.tool, "args": msgspec.json.decode(step.proposal.args)}
        yield step.proposed, "proposed", {"calls": {step.id: call}}
        if step.tool is None:
            yield step.proposed, "refused", {"reason": step.error}
    yield from _turned_back(state, step)
    yield from _words(state, step)
    for attempt in (*step.past, *step.attempts):
        if state.by_agent or attempt.claim.grounds or step.turned_back:
            place = attempt.release.call.place
            grounds = _grounds(state, attempt.claim.grounds)
            yield attempt.claimed, "allowed", {"obligation": place and place.obligation, **grounds}


def _turned_back(state: RunState, step: Step) -> Iterator[Event]:
    last = None
    for receipt, when in step.turned_back:
        if ask := receipt.ask:
            if last and ask.digest != last.digest:
                yield when, "lapsed", {"reason": "the evidence or the arguments changed after the approval"}
            last = ask
            yield when, "needs_approval", {"reason": ask.reason, "by": list(ask.by), **_grounds(state, ask.grounds)}
        else:
            yield when, _VERDICTS[receipt.outcome], {"reason": receipt.error}
    for reason, when in step.expiries:
        yield when, "lapsed", {"reason": reason}


def _words(state: RunState, step: Step) -> Iterator[Event]:
    asks = [(receipt.ask, when) for receipt, when in step.turned_back if receipt.ask]
    for entry, when in step.words:
        match entry.says:
            case Approval(digest=digest, granted=granted, note=note):
                # A digest covers only the watched fields, so requests that rest on different reads may share one.
                asked = next((ask for ask, at in reversed(asks) if ask.digest == digest and at < when), None)
                what = {"args": msgspec.json.decode(asked.args), **_grounds(state, asked.grounds)} if asked else {}
                yield when, "approved" if granted else "rejected", {"by": entry.by, "note": note, **what}
            case Resolution(done=done):
                yield when, "resolved", {"by": entry.by, "reason": "it was done" if done else "it was not done"}


def _grounds(state: RunState, grounds: Grounds | None) -> dict[str, Any]:
    return {"checks": list(grounds.passed) if grounds else [], "evidence": evidence_of(state, grounds)}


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
