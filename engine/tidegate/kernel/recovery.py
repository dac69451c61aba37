"""Decides what follows a call's attempts. An effect is never repeated on a guess."""

from zlib import crc32

from tidegate.kernel.entries import Doubted, Failed, Withdrawn
from tidegate.kernel.moves import Move, Probe, Stop, Try, Wait
from tidegate.kernel.steps import Attempt, Release, Step

MAX_LOSSES = 3
MAX_PROBES = 3
MAX_BACKOFF_MS = 300_000


def runs_alone(step: Step) -> bool:
    """A worker's death is blamed on a step only after it has had a worker to itself."""
    last = step.attempts[-1]
    return _losses(step) >= MAX_LOSSES - 1 or (last.is_effect and last.ending == "lost" and _tries_left(step) == 1)


def while_offered(step: Step, offer: Release, now_ms: int, stop: Stop | None) -> Move:
    call = offer.call
    if call.probe:
        return Wait()
    if call.repeat_until_ms is not None and step.unsettled:
        # A failing run still repeats an idempotent effect, since that is how it learns the outcome.
        stands = not (stop and stop.at_once)
    else:
        stands = not (stop or step.unsettled)
    in_time = call.before_ms is None or now_ms < call.before_ms
    return Wait(call.before_ms) if stands and in_time else Withdrawn(step.id)


def when_nothing_was_done(step: Step, now_ms: int, stop: Stop | None) -> Move:
    last = step.attempts[-1]
    if last.absent_by != "person" and (last.ending == "fail" or not _tries_left(step)):
        return Failed(step.id, account(step))
    if stop:
        return Failed(step.id, f"{stop.reason}, after: {account(step)}", cut_short=not stop.own)
    return Try() if last.absent_by == "person" else _after(_retry_at(step, last, len(step.attempts)), now_ms, Try())


def when_possibly_done(step: Step, unsettled: list[Attempt], now_ms: int, stop: Stop | None, may_call: bool) -> Move:
    last = step.attempts[-1]
    if may_call:
        until_ms = 0 if stop and stop.at_once else _window_end(step, unsettled)
        retry_ms = _retry_at(step, last, len(step.attempts))
        if max(now_ms, retry_ms) < until_ms and last.ending != "fail" and _tries_left(step) and not step.doubted:
            return _after(retry_ms, now_ms, Try(repeat_until_ms=until_ms))
        if all(attempt.claim.reconcilable for attempt in unsettled):
            return _reconcile(step, unsettled, now_ms)
    if all(attempt.ending == "raised" for attempt in unsettled):
        return Failed(step.id, f"{account(step)}; the effect is possibly done")
    return _doubt(step)


def _window_end(step: Step, unsettled: list[Attempt]) -> int:
    """Returns until when the provider knows the key: for no time at all, unless every attempt sent it."""
    first = next(attempt for attempt in step.attempts if attempt.is_effect)
    window_ms = min(attempt.claim.window_ms or 0 for attempt in (first, *unsettled))
    return first.began_ms + window_ms if window_ms else 0


def _reconcile(step: Step, unsettled: list[Attempt], now_ms: int) -> Move:
    deadline_ms = max(attempt.deadline_ms for attempt in unsettled)
    conclusive = now_ms >= deadline_ms and not any(attempt.held for attempt in unsettled)
    judges = tuple(attempt.claim.nonce for attempt in unsettled) if conclusive else ()
    probes = [
        probe
        for probe in step.attempts[-1].probes
        if probe.release.call.judges == judges and probe.ending != "abandoned"
    ]
    # A probe goes out even before the deadline, because Done counts at any time.
    if not probes:
        return Probe(judges)
    until_ms = deadline_ms if now_ms < deadline_ms else None
    if probes[-1].ending == "absent":
        return Wait(until_ms, "work") if until_ms else _doubt(step)
    if len(probes) < MAX_PROBES:
        return _after(_retry_at(step, probes[-1], len(probes)), now_ms, Probe(judges))
    return _doubt(step, until_ms)


def _doubt(step: Step, until_ms: int | None = None) -> Move:
    return Wait(until_ms, "doubt") if step.doubted else Doubted(step.id)


def _after(at_ms: int, now_ms: int, move: Move) -> Move:
    return move if now_ms >= at_ms else Wait(at_ms, "work")


def _losses(step: Step) -> int:
    return sum(attempt.ending == "lost" for attempt in step.attempts)


def _tries_left(step: Step) -> int:
    assert step.tool
    if _losses(step) >= MAX_LOSSES:
        return 0
    # A read that went down with its worker was not given its try.
    spent = sum(attempt.is_effect or attempt.ending not in ("lost", "abandoned") for attempt in step.attempts)
    return max(0, (step.spec.attempts or step.tool.attempts) - spent)


def _retry_at(step: Step, last: Attempt, tries: int) -> int:
    if last.ending in ("lost", "abandoned"):
        return 0
    assert step.tool
    if last.receipt and last.receipt.after_ms is not None:
        return last.ended_ms + last.receipt.after_ms
    base_ms = step.tool.backoff_ms if step.spec.backoff_ms is None else step.spec.backoff_ms
    pause_ms = min(base_ms << min(tries - 1, 30), max(base_ms, MAX_BACKOFF_MS))
    # The nonce is the kernel's only randomness. It spreads out steps that failed together.
    return last.ended_ms + pause_ms + crc32(last.claim.nonce.encode()) % (pause_ms // 5 + 1)


def describe(attempt: Attempt) -> str:
    match attempt.ending:
        case "lost":
            return f"its worker {attempt.claim.worker} was lost"
        case "timeout":
            return f"timeout after {attempt.release.call.timeout_ms / 1000:g}s"
        case "abandoned":
            return "it was given up" if attempt.lost else "its worker was stopped"
        case _:
            return (attempt.receipt and attempt.receipt.error) or ""


def account(step: Step) -> str:
    count = len(step.attempts)
    return describe(step.attempts[-1]) + (f" ({count} attempts)" if count > 1 else "")
