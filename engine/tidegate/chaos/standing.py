"""Tells from the document behind `show` whether a run ought to be moving, or has a reason to stand still."""

from collections.abc import Container
from datetime import datetime
from typing import Any, NamedTuple

from tidegate.kernel.entries import ENDED

Document = dict[str, Any]


class Rest(NamedTuple):
    """Why a run that has not ended stands still."""

    reason: str
    in_doubt: bool = False
    until_s: float | None = None  # None: it is not known when time alone could end it


def seconds(instant: str) -> float:
    return datetime.fromisoformat(instant).timestamp()


def has_ended(run: Document) -> bool:
    return run["status"] in ENDED


def deadline_s(step: Document) -> float:
    return max((seconds(each["deadline"]) for each in step["history"] if each["kind"] == "effect"), default=0)


def owed_steps(run: Document, now_s: float, ended: Container[str]) -> list[str]:
    """Returns the steps on which a worker or the continuation service should be acting now, given the runs `ended`."""
    return [name for name, step in run["steps"].items() if _is_owed(step, now_s) or _is_overdue(step, now_s, ended)]


def rests_of(run: Document, now_s: float, ended: Container[str]) -> dict[str, Rest]:
    """Returns the reasons by step, or none for a run that ought to be moving."""
    if run["status"] != "waiting" and owed_steps(run, now_s, ended):
        return {}
    if any(_is_overdue(step, now_s, ended) for step in run["steps"].values()):
        return {}
    rests = {name: rest for name, step in run["steps"].items() if (rest := _rest_of(name, step))}
    if run.get("agent") and run["status"] == "in_doubt":
        # A model's run waits even for an effect that raised, and whose step has therefore failed.
        doubts = (name for name, step in run["steps"].items() if step["possibly_done"])
        return {name: Rest(f'step "{name}" is in doubt', in_doubt=True) for name in doubts} | rests
    if not rests and run["status"] == "waiting":
        return {"": Rest("it waits for a person, a signal or a timer")}
    return rests


def _is_owed(step: Document, now_s: float) -> bool:
    if step["status"] == "pending":
        return bool(step["wave"])
    if not step["history"] or step["status"] not in ("running", "waiting"):
        return False
    outcome = step["history"][-1]["outcome"]
    return outcome in (None, "lost", "abandoned") or (outcome == "absent" and now_s >= deadline_s(step))


def _is_overdue(step: Document, now_s: float, ended: Container[str]) -> bool:
    match step["waiting"]:
        case {"for": "timer", "until": until}:
            return now_s >= seconds(until)
        case {"for": "child", "run": child}:
            return child in ended
    return False


def _rest_of(name: str, step: Document) -> Rest | None:
    match step["waiting"]:
        case {"for": "timer", "until": until}:
            return Rest(f'step "{name}" sleeps', until_s=seconds(until))
        case {"for": "child"}:
            # The child is followed as a run of its own, and any doubt is settled there.
            return Rest(f'step "{name}" waits for a child run', in_doubt=step["status"] == "in_doubt")
        case {"for": awaited}:
            return Rest(f'step "{name}" waits for {"a signal" if awaited == "signal" else "a person"}')
    if step["status"] == "in_doubt":
        return Rest(f'step "{name}" is in doubt', in_doubt=True)
    if step["status"] != "waiting":
        return None
    if not step["history"]:
        return Rest(f'step "{name}" waits for its turn')
    if step["history"][-1]["outcome"] == "absent":
        reason = f'step "{name}" was probed as absent, which counts only after its timeout'
        return Rest(reason, until_s=deadline_s(step))
    return Rest(f'step "{name}" waits for its next attempt')
