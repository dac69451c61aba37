"""Makes a run's next decision from its verified state, the time, and which workers are alive."""

from collections.abc import Set
from dataclasses import dataclass

from tidegate.kernel.entries import Decision, Failed, Lost, RunStatus, Verdict, Withdrawn
from tidegate.kernel.recovery import Probe, Try, Wait, next_move
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Attempt
from tidegate.kernel.waves import Unusable, evaluate, gather


@dataclass(frozen=True)
class Census:
    """The workers that were alive at one moment. It says nothing of claims made after that."""

    at_ms: int
    alive: Set[str]

    def misses(self, attempt: Attempt) -> bool:
        return attempt.began_ms < self.at_ms and attempt.claim.worker not in self.alive


def decide(state: RunState, now_ms: int, census: Census | None = None) -> Decision | None:
    """Returns one decision, or None when there is nothing to decide. Its consequences come in the next one."""
    if state.stalled or state.started_ms is None or state.end:
        return None
    if losses := _losses(state, now_ms, census):
        return Decision(state.seen, state.frontier, verdicts=losses)
    verdicts = _review(state, now_ms)
    calls, failures = gather(state)
    verdicts += failures
    if state.failure is None and any(_fails_the_run(state, verdict) for verdict in verdicts):
        # In the same decision, so that no step starts after the one that fails the run.
        calls = []
        verdicts += [Withdrawn(name) for name in state.offers if not state.steps[name].unsettled]
    if calls:
        wave = state.waves + 1
        return Decision(state.seen, state.frontier, verdicts=verdicts, wave=wave, grant=state.start.grant, calls=calls)
    if verdicts:
        return Decision(state.seen, state.frontier, verdicts=verdicts)
    if not state.unfinished and all(attempt.lost for attempt in state.held.values()):
        return _end(state)
    status = _status(state)
    return None if status == state.status else Decision(state.seen, state.frontier, status)


def wake_ms(state: RunState) -> int | None:
    """Returns when time alone next gives the run something to decide."""
    if state.stalled or state.end:
        return None
    times = [attempt.deadline_ms for attempt in state.held.values() if not (attempt.lost or attempt.unknown_key)]
    if (timer_ms := state.agenda.next_ms()) is not None:
        times.append(timer_ms)
    return min(times, default=None)


def _losses(state: RunState, now_ms: int, census: Census | None) -> list[Verdict]:
    losses: list[Verdict] = []
    for nonce, attempt in state.held.items():
        if attempt.unknown_key:
            continue
        if not attempt.lost and now_ms >= attempt.deadline_ms:
            losses.append(Lost(attempt.claim.step, nonce, "deadline"))
        elif census and census.misses(attempt):
            losses.append(Lost(attempt.claim.step, nonce, "worker"))
    return losses


def _review(state: RunState, now_ms: int) -> list[Verdict]:
    verdicts: list[Verdict] = []
    for name in state.agenda.due(now_ms):
        step = state.steps[name]
        match move := next_move(step, now_ms, state.failure is not None):
            case Try() | Probe():
                state.agenda.line_up(name, step.tool.queue, move)
            case Wait(until_ms=until_ms):
                if until_ms is not None:
                    state.agenda.defer(name, until_ms)
            case _:
                # The decision may lose its race, and then the step needs another look.
                state.agenda.touch(name)
                verdicts.append(move)
    return verdicts


def _fails_the_run(state: RunState, verdict: Verdict) -> bool:
    return isinstance(verdict, Failed) and not state.steps[verdict.step].spec.tolerated


def _status(state: RunState) -> RunStatus:
    running = [attempt for attempt in state.held.values() if not attempt.lost]
    if state.offers or any(not attempt.unknown_key for attempt in running):
        return "running"
    if any(not state.steps[name].in_doubt for name in state.agenda.deferred):
        return "running"
    return "waiting" if running else "in_doubt"


def _end(state: RunState) -> Decision:
    if state.failure is not None:
        return Decision(state.seen, state.frontier, "failed", error=state.failure)
    try:
        output = evaluate(state, state.start.program.output, "output")
    except Unusable as error:
        return Decision(state.seen, state.frontier, "failed", error=str(error))
    return Decision(state.seen, state.frontier, "succeeded", output=output)
