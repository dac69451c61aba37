"""Decides what follows for one step, given its attempts so far. An effect is never repeated on a guess."""

from dataclasses import dataclass
from zlib import crc32

from tidegate.kernel.entries import Doubted, Failed, Skipped, Withdrawn
from tidegate.kernel.steps import Attempt, Release, Step

MAX_LOSSES = 3
MAX_PROBES = 3
MAX_BACKOFF_MS = 300_000


@dataclass(frozen=True, slots=True)
class Try:
    repeat_until_ms: int | None = None


@dataclass(frozen=True, slots=True)
class Probe:
    judges: tuple[str, ...]  # empty: it is too early for Absent to count


@dataclass(frozen=True, slots=True)
class Wait:
    until_ms: int | None = None  # None: for an entry


Move = Try | Probe | Wait | Withdrawn | Doubted | Failed | Skipped


def next_move(step: Step, now_ms: int, failing: bool) -> Move:
    if step.final or step.running:
        return Wait()
    if step.offer:
        return _while_offered(step, step.offer, now_ms, failing)
    if unsettled := step.unsettled:
        return _when_possibly_done(step, unsettled, now_ms)
    if step.objection:
        return Failed(step.id, step.objection.error or "", refused=step.objection.outcome == "refused")
    if step.attempts:
        return _when_nothing_was_done(step, now_ms, failing)
    if failing:
        return Skipped(step.id, owed=True)
    if step.unmet:
        return Wait()
    return Skipped(step.id) if step.blocked else Try()


def runs_alone(step: Step) -> bool:
    """A worker's death is blamed on a step only after it has had a worker to itself."""
    last = step.attempts[-1]
    return _losses(step) >= MAX_LOSSES - 1 or (last.is_effect and last.ending == "lost" and _tries_left(step) == 1)


def _while_offered(step: Step, offer: Release, now_ms: int, failing: bool) -> Move:
    call = offer.call
    if call.probe:
        return Wait()
    if call.repeat_until_ms is None:
        stands = not (failing or step.unsettled)
    else:
        # A failing run still repeats an idempotent effect, since that is how it learns the outcome.
        stands = now_ms < call.repeat_until_ms and (not failing or bool(step.unsettled))
    return Wait(call.repeat_until_ms) if stands else Withdrawn(step.id)


def _when_nothing_was_done(step: Step, now_ms: int, failing: bool) -> Move:
    last = step.attempts[-1]
    if last.absent_by == "person" and not failing:
        return Try()
    if failing or last.ending == "fail" or not _tries_left(step):
        return Failed(step.id, account(step))
    return _after(_retry_at(step, last, len(step.attempts)), now_ms, Try())


def _when_possibly_done(step: Step, unsettled: list[Attempt], now_ms: int) -> Move:
    last = step.attempts[-1]
    if not step.objection:
        until_ms = _window_end(step, unsettled)
        retry_ms = _retry_at(step, last, len(step.attempts))
        if max(now_ms, retry_ms) < until_ms and last.ending != "fail" and _tries_left(step):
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
        return Wait(until_ms) if until_ms else _doubt(step)
    if len(probes) < MAX_PROBES:
        return _after(_retry_at(step, probes[-1], len(probes)), now_ms, Probe(judges))
    return _doubt(step, until_ms)


def _doubt(step: Step, until_ms: int | None = None) -> Move:
    return Wait(until_ms) if step.doubted else Doubted(step.id)


def _after(at_ms: int, now_ms: int, move: Move) -> Move:
    return move if now_ms >= at_ms else Wait(at_ms)


def _losses(step: Step) -> int:
    return sum(attempt.ending == "lost" for attempt in step.attempts)


def _tries_left(step: Step) -> int:
    if _losses(step) >= MAX_LOSSES:
        return 0
    # A read that went down with its worker was not given its try.
    spent = sum(attempt.is_effect or attempt.ending not in ("lost", "abandoned") for attempt in step.attempts)
    return max(0, (step.spec.attempts or step.tool.attempts) - spent)


def _retry_at(step: Step, last: Attempt, tries: int) -> int:
    if last.ending in ("lost", "abandoned"):
        return 0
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
            return "its worker was stopped"
        case _:
            return (attempt.receipt and attempt.receipt.error) or ""


def account(step: Step) -> str:
    count = len(step.attempts)
    return describe(step.attempts[-1]) + (f" ({count} attempts)" if count > 1 else "")
