"""Sums up a run in a few fields: whose it is, how it stands, and what it needs of people."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from tidegate.kernel.digests import digest
from tidegate.kernel.entries import Approval, encode
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Step
from tidegate.kernel.words import instant
from tidegate.reports import awaited_by, run_status, status_of

Kind = Literal["approval", "question", "doubt"]


@dataclass(frozen=True, slots=True)
class Need:
    id: str  # the same for as long as this very request stands, and never again
    step: str
    kind: Kind
    by: tuple[str, ...] | None = ()  # who may approve; None for anybody


@dataclass(frozen=True, slots=True)
class Glance:
    id: str
    principal: str
    summary: dict[str, Any]  # holds no input, argument or result
    needs: tuple[Need, ...]
    approvers: frozenset[str]  # those who have answered
    known: tuple[str, ...] | None  # the policy's principals when it started


def glance_at(state: RunState, only: Collection[str] | None = None) -> Glance | None:
    """None for a run whose start does not verify here, since nobody can tell whose it is. `only` names steps."""
    if state.started_ms is None:
        return None
    start = state.start
    steps = state.steps.values() if only is None else [state.steps[name] for name in only if name in state.steps]
    settled = state.end and state.status != "failed"
    needs = () if settled else tuple(need for step in steps for need in _needs(state, step))
    counts = Counter(status_of(step) for step in steps if not (step.fan and step.fan.values))
    for step in steps:
        if step.fan and (unbegun := len(step.fan.values) - len(step.fan.items)):
            counts["skipped" if step.final else "pending"] += unbegun
    summary = {
        "id": state.run.id,
        "status": run_status(state),
        "plan": start.program.name,
        "principal": start.grant.principal,
        "intent": start.grant.intent,
        "labels": dict(start.grant.labels),
        "parent": start.parent and start.parent.run,
        "started": instant(state.started_ms),
        "ended": state.ended_ms and instant(state.ended_ms),
        "counts": dict(counts),
        "needs": dict(Counter(need.kind for need in needs)),
    }
    words = (entry for step in steps for entry, _ in step.words)
    approvers = frozenset(entry.by for entry in words if entry.by and isinstance(entry.says, Approval))
    return Glance(state.run.id, start.grant.principal, summary, needs, approvers, start.principals)


def _needs(state: RunState, step: Step) -> Iterator[Need]:
    def named(*what: object) -> str:
        return digest(encode([*state.run, state.started_ms, state.resumes, step.id, *what]))

    # A step that has failed can still hold up an undo, a model, or the resume of a run that has failed.
    if step.unsettled and (state.end or step.in_doubt or (step.final and state.status == "in_doubt")):
        yield Need(named([attempt.claim.nonce for attempt in step.unsettled]), step.id, "doubt")
    elif not state.end and (waiting := awaited_by(state, step)) and not state.halts(step):
        if waiting["for"] == "approval":
            yield Need(named(waiting["digest"], len(step.words)), step.id, "approval", waiting["by"])
        elif waiting["for"] == "question":
            yield Need(named(waiting["name"]), step.id, "question")
