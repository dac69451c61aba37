"""Makes a run's next decision from its verified state, the time, which workers are alive, and its children's news."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

from msgspec.structs import replace

from tidegate.kernel import serving
from tidegate.kernel.entries import Aborted, Began, Decision, Expired, Heard, Lost, RunStatus, Skipped, Verdict
from tidegate.kernel.family import is_news
from tidegate.kernel.moves import Probe, Try, Wait
from tidegate.kernel.readiness import next_move
from tidegate.kernel.scopes import Unusable, evaluate, stored
from tidegate.kernel.state import RunState
from tidegate.kernel.steering import after_releases, before_releases
from tidegate.kernel.steps import Attempt, Step
from tidegate.kernel.unwinding import blockers, failed_undos, left_to_undo
from tidegate.kernel.waves import WINDOW_BYTES, gather, last_claim_ms

_MOST_VERDICTS = 5000


@dataclass(frozen=True)
class Census:
    """The workers that were alive at one moment. It says nothing of claims made after that."""

    at_ms: int
    alive: Set[str]

    def misses(self, attempt: Attempt) -> bool:
        return attempt.began_ms < self.at_ms and attempt.claim.worker not in self.alive


def decide(state: RunState, now_ms: int, census: Census | None = None, news: Iterable[Heard] = ()) -> Decision | None:
    """Returns one decision, or None when there is nothing to decide. Its consequences come in the next one."""
    if state.stalled or state.started_ms is None:
        return None
    verdicts: list[Verdict] = [heard for heard in news if is_news(state, heard)]
    if state.end:
        # A child's effect may be resolved after the end, which a resume must know.
        return replace(state.end, seen=state.seen, frontier=state.frontier, verdicts=verdicts) if verdicts else None
    verdicts += _losses(state, now_ms, census)
    if state.deadline_ms is not None and now_ms >= state.deadline_ms and state.unfinished and not state.stopping:
        verdicts.append(Expired())
    if state.helm and not verdicts:
        verdicts = before_releases(state, state.helm)
    if state.desk and not verdicts:
        serving.before_releases(state, state.desk)
    verdicts = verdicts or _review(state, now_ms)
    if not verdicts:
        calls, uncalled = gather(state)
        verdicts += uncalled
        if calls and not uncalled:
            return Decision(state.seen, state.frontier, wave=state.waves + 1, grant=state.start.grant, calls=calls)
    if state.helm and not verdicts:
        verdicts = after_releases(state, state.helm)
    if state.desk and not verdicts:
        verdicts = serving.after_releases(state, state.desk, now_ms)
    if verdicts:
        return Decision(state.seen, state.frontier, verdicts=verdicts)
    running = [attempt for attempt in state.held.values() if not attempt.lost]
    goes_on = (state.helm and not state.helm.answer) or (state.desk and not state.desk.closed)
    if not (state.unfinished or running or blockers(state) or (goes_on and not state.stopping)):
        return _abort(state) if state.stopping else _conclude(state)
    if state.desk and serving.is_between_calls(state, state.desk) and now_ms < state.latest_ms + serving.PAUSE_MS:
        return None
    status, timed = _status(state, running)
    return (
        None if (status, timed) == (state.status, state.timed) else Decision(state.seen, state.frontier, status, timed)
    )


def wake_ms(state: RunState) -> int | None:
    """Returns when time alone next gives the run something to decide."""
    if state.stalled or state.end:
        return None
    times = [attempt.deadline_ms for attempt in state.held.values() if not (attempt.lost or attempt.unknown_key)]
    timers = [state.agenda.next_ms(), state.deadline_ms if state.unfinished and not state.stopping else None]
    if state.desk:
        timers.append(serving.wake_ms(state, state.desk))
    return min([*times, *(at_ms for at_ms in timers if at_ms is not None)], default=None)


def _losses(state: RunState, now_ms: int, census: Census | None) -> Iterator[Verdict]:
    for nonce, attempt in state.held.items():
        if attempt.unknown_key:
            continue
        if not attempt.lost and now_ms >= attempt.deadline_ms:
            yield Lost(attempt.claim.step, nonce, "deadline")
        elif census and census.misses(attempt):
            yield Lost(attempt.claim.step, nonce, "worker")


def _review(state: RunState, now_ms: int) -> list[Verdict]:
    agenda = state.agenda
    agenda.ring(now_ms)
    verdicts: dict[str, Verdict] = {}
    size = 0
    while len(verdicts) < _MOST_VERDICTS and size < WINDOW_BYTES and (name := agenda.take()) is not None:
        if (step := state.steps.get(name)) is None:
            continue
        until_ms = None
        match move := next_move(state, step, now_ms):
            case Try() | Probe():
                assert step.tool
                agenda.line_up(name, step.tool.queue, move)
                until_ms = last_claim_ms(state, step, move)
            case Wait():
                if move.on:
                    agenda.note(name, move.on)
                until_ms = _sooner(move.until_ms, () if step.final else (step.deadline_ms, step.ask_ends_ms), now_ms)
            case _:
                verdicts[name] = move
                size += len(move.value) if isinstance(move, Began) else 0
                if isinstance(move, Began) and step.is_fan:
                    break  # the next fan-out is measured against the limit with this one counted
        if until_ms is not None:
            agenda.defer(name, until_ms)
    for name in verdicts:
        # The decision may lose its race, and then the step needs another look.
        agenda.touch(name)
    return _with_skips_that_follow(state, list(verdicts.values()))


def _sooner(until_ms: int | None, deadlines: Iterable[int | None], now_ms: int) -> int | None:
    times = [at_ms for at_ms in deadlines if at_ms is not None and at_ms > now_ms]
    return min(times if until_ms is None else [until_ms, *times], default=None)


def _with_skips_that_follow(state: RunState, verdicts: list[Verdict]) -> list[Verdict]:
    """Spares a long chain behind a skipped step a decision for each link."""
    if not all(isinstance(verdict, Skipped) for verdict in verdicts):
        return verdicts  # a failure among them may change what the skips mean
    met: Counter[Step] = Counter()
    for verdict in verdicts:
        assert isinstance(verdict, Skipped)
        for step in state.steps[verdict.step].dependents:
            met[step] += 1
            fresh = not (step.begun or step.carried or step.final)
            if met[step] == step.unmet and fresh and (state.halts(step) or step.spec.join == "success"):
                verdicts.append(Skipped(step.id, owed=state.stopping))
    return verdicts


def _status(state: RunState, running: list[Attempt]) -> tuple[RunStatus, bool]:
    awaited = state.agenda.awaited
    if not (state.unfinished or running):
        # An agent's next call is awaited; or an undo, or a model, waits for a step that is possibly done.
        return "waiting" if state.desk and not state.desk.doubtful else "in_doubt", False
    if state.offers or awaited["work"] or any(not attempt.unknown_key for attempt in running):
        return "running", False
    if awaited["timer"]:
        return "waiting", True
    return "in_doubt" if awaited["doubt"] else "waiting", False


def _conclude(state: RunState) -> Decision:
    program = state.start.program
    if shortfall := _shortfall(state):
        return Decision(state.seen, state.frontier, verdicts=[Aborted(shortfall)])
    if state.desk and state.desk.output:
        return Decision(state.seen, state.frontier, "succeeded", output=state.desk.output)
    if state.helm and state.helm.answer:
        return Decision(state.seen, state.frontier, "succeeded", output=stored(state.helm.answer.text, "the answer"))
    try:
        output = state.answer if program.planner else evaluate(state, None, program.output, "output")
    except Unusable as error:
        # Not yet the end, since undos may be owed.
        return Decision(state.seen, state.frontier, verdicts=[Aborted(str(error))])
    return Decision(state.seen, state.frontier, "succeeded", output=output)


def _shortfall(state: RunState) -> str | None:
    """An agent's word that it has finished is no evidence."""
    if state.obligations and (left := state.obligations.required):
        return f"it ended with required obligations left: {_listed(left)}"
    if state.desk and (doubtful := state.desk.doubtful):
        return f"it was closed with effects that are possibly done: {_listed([step.id for step in doubtful])}"
    return None


def _listed(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")


def _abort(state: RunState) -> Decision:
    who = None if state.cancel is None else state.cancel.by or "its parent"
    error = "; ".join(filter(None, (state.failure, who and f"cancelled by {who}")))
    undos = failed_undos(state)
    if undos:
        listed = _listed([step.id for step in left_to_undo(state)])
        error += f'; then "{undos[0].id}" failed: {undos[0].error}; NOT UNDONE: {listed}'
    return Decision(state.seen, state.frontier, "cancelled" if who and not undos else "failed", error=error)
