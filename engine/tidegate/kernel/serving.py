"""Takes in an open run's calls and its close, and decides when it has been abandoned."""

import msgspec

from tidegate.kernel import graph
from tidegate.kernel.desk import Desk
from tidegate.kernel.digests import identity
from tidegate.kernel.entries import NULL, Abandoned, Close, Propose, Verdict
from tidegate.kernel.program import StepSpec
from tidegate.kernel.seals import BadEntry
from tidegate.kernel.state import RunState
from tidegate.kernel.trail import Remark

# The run is said to be waiting only after this long, or each call would cost one more decision.
PAUSE_MS = 1000


def apply(state: RunState, word: Propose | Close) -> None:
    desk = state.desk
    if desk is None or desk.closed or state.end:
        raise BadEntry("the run is not open")
    if isinstance(word, Close):
        desk.output = word.output
        return
    if word.step in state.steps:
        raise BadEntry("it proposes a step that the run already has")
    # A failure is the agent's to deal with, and does not by itself end the run.
    [step] = graph.graft(state, {word.step: StepSpec(word.tool, tolerated=True)}, None)
    step.proposal, step.identity = word, identity(word.tool, msgspec.json.decode(word.args), word.key)
    desk.calls.append(step)
    desk.unfinished[step.id] = desk.latest[step.identity] = step
    state.audit(step, word)
    if step.tool is None:
        state.audit(step, refusal := Remark("refused", "the run has no such tool in its scope"))
        graph.count_rejection(state, state.start.tolerance)
        graph.fail(state, step, "refused", refusal.reason, cut_short=False)


def before_releases(state: RunState, desk: Desk) -> None:
    for name, step in desk.unfinished.items():
        if step.twin:
            state.agenda.touch(name)


def after_releases(state: RunState, desk: Desk, now_ms: int) -> list[Verdict]:
    """Only once its steps have had their look does a process know whether any of them is about to try again."""
    expiry_ms = _expiry_ms(state, desk)
    return [Abandoned()] if expiry_ms is not None and now_ms >= expiry_ms else []


def abandon(state: RunState, desk: Desk) -> None:
    """An agent that has done all that its contract asks need not say so."""
    if state.obligations and not (state.obligations.required or state.unfinished):
        desk.output = NULL
    else:
        graph.fail_run(state, f"it expired, after {desk.expires_ms / 1000:g}s with no call")


def is_between_calls(state: RunState, desk: Desk) -> bool:
    return state.status == "running" and not (desk.closed or state.stopping or state.unfinished or desk.doubtful)


def wake_ms(state: RunState, desk: Desk) -> int | None:
    expiry_ms = _expiry_ms(state, desk)
    if expiry_ms is not None and is_between_calls(state, desk):
        return min(expiry_ms, state.latest_ms + PAUSE_MS)
    return expiry_ms


def _expiry_ms(state: RunState, desk: Desk) -> int | None:
    busy = state.offers or state.agenda.awaited["work"] or state.held
    # A closed run has only its requests for approval left to lose.
    spared = desk.closed and not state.agenda.awaited["person"]
    return None if busy or spared or state.stopping else state.latest_ms + desk.expires_ms
