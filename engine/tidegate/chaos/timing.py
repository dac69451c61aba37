"""Measures recovery: for a fault that came alone, the longest that it kept any step waiting."""

import math
from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import pairwise
from typing import Any

from tidegate.chaos.faults import Strike
from tidegate.chaos.schedule import Kind
from tidegate.chaos.standing import Document, seconds
from tidegate.chaos.trials import Trial
from tidegate.chaos.witness import Witness

_DEATH = "process death"
_BETWEEN = "process death, between attempts"
_ROWS: dict[Kind, str] = {
    "worker killed": _BETWEEN,
    "continuation killed": _BETWEEN,
    "message lost": "lost message",
    "broker emptied": "lost message",
    "Redis restarted": "Redis's return",
    "host silent": "silent host",
    "connections cut": "cut connections",
}

Wait = tuple[float, float]  # from when, and until when


class Timing:
    def __init__(self, witness: Witness, idempotent: Container[str]) -> None:
        self._witness = witness
        self._idempotent = idempotent
        self._samples: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, strike: Strike, trials: list[Trial]) -> None:
        """Call it once the runs have recovered, and before the next fault."""
        if (row := _ROWS.get(strike.kind)) is None:
            return
        shown = [trial for trial in trials if trial.document]
        cut = [wait for trial in shown for wait in self._cut_short(trial.document, strike)]
        unclaimed = [wait for trial in shown for wait in self._unclaimed(trial.document)]
        # A run that has rested was idle for a reason of its own.
        idle = [wait for trial in shown if not trial.has_rested for wait in _idle(trial.document)]
        if row == _BETWEEN:
            self._sample(_DEATH, strike, cut)
            self._sample(row, strike, unclaimed + idle)
        elif cut or strike.kind != "host silent":
            self._sample(row, strike, cut + unclaimed + idle)

    def summary(self) -> dict[str, dict[str, Any]]:
        return {
            row: {"faults": len(found), "p50_s": _percentile(found, 0.5), "p99_s": _percentile(found, 0.99)}
            for row in dict.fromkeys((_DEATH, *_ROWS.values()))
            if (found := self._samples[row])
        }

    def _sample(self, row: str, strike: Strike, waits: list[Wait]) -> None:
        if lengths := [until_s - max(from_s, strike.at_s) for from_s, until_s in waits if until_s > strike.at_s]:
            self._samples[row].append(max(lengths))

    def _cut_short(self, run: Document, strike: Strike) -> Iterator[Wait]:
        """From the fault to the next attempt, for the victim's reads and idempotent effects."""
        for step in run["steps"].values():
            for attempt, following in pairwise(step["history"]):
                repeatable = attempt["kind"] == "read" or step["tool"] in self._idempotent
                held = f":{strike.victim}:" in attempt["worker"] and seconds(attempt["began"]) < strike.at_s + 0.1
                if repeatable and held and attempt["ended"] and seconds(attempt["ended"]) > strike.at_s:
                    yield strike.at_s, seconds(following["began"])

    def _unclaimed(self, run: Document) -> Iterator[Wait]:
        released_s = self._witness.released_s[run["id"]]
        for step in run["steps"].values():
            for attempt in step["history"]:
                if attempt["wave"] in released_s:
                    yield released_s[attempt["wave"]], seconds(attempt["began"])


def _idle(run: Document) -> Iterator[Wait]:
    """The stretches in which the run had no attempt open, as when its next decision was lost with a worker."""
    spans = sorted(
        (seconds(attempt["began"]), seconds(attempt["ended"]) if attempt["ended"] else math.inf)
        for step in run["steps"].values()
        for attempt in step["history"]
    )
    if run["ended"]:
        spans.append((seconds(run["ended"]), math.inf))
    busy_until_s = seconds(run["started"])
    for began_s, ended_s in spans:
        if began_s > busy_until_s:
            yield busy_until_s, began_s
        busy_until_s = max(busy_until_s, ended_s)


def _percentile(samples: list[float], share: float) -> float:
    return round(sorted(samples)[math.ceil(share * len(samples)) - 1], 3)
