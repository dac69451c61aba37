"""Plays a campaign, round by round or point by point, and sums it up."""

import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict
from itertools import islice, product
from typing import Any, get_args
from unittest.mock import patch

from tidegate.chaos.audit import Audit, Violation
from tidegate.chaos.faults import Strike, commit
from tidegate.chaos.orders import Point, Trap
from tidegate.chaos.rig import Rig
from tidegate.chaos.schedule import KINDS, Round
from tidegate.chaos.standing import owed_steps
from tidegate.chaos.timing import Timing
from tidegate.chaos.trials import Trial, Trials
from tidegate.kernel.helm import MODEL_TOOL
from tidegate.runs import Run

OUTCOMES = ("succeeded", "failed", "cancelled", "waiting", "in_doubt", "stuck")


class Campaign:
    """It stops at the first stuck run, since each one costs the whole of its patience."""

    def __init__(self, rig: Rig, start: Callable[[str], Run], patience_s: float, tell: Callable[[str], None]) -> None:
        self._rig = rig
        self._patience_s = patience_s
        self._tell = tell
        self._trials = Trials(rig, start, patience_s)
        self._timing = Timing(rig.witness, {name for name, tool in rig.app.tools.items() if tool.window_ms})
        self._strikes: list[Strike] = []
        self._during: dict[str, str] = {}  # by run: the faults that it was started for
        self._unreached: list[str] = []

    def play_rounds(self, rounds: list[Round]) -> None:
        calls_a_run = self._rehearse()
        for number, each in enumerate(rounds, 1):
            if self._trials.any_stuck:
                return
            kinds = ", ".join(fault.kind for fault in each.faults) or "no fault"
            self._tell(f"round {number} of {len(rounds)}: {kinds}")
            before = len(self._trials.all)
            self._recover(self._play(each, calls_a_run), before, kinds)

    def play_points(self) -> None:
        self._rehearse()
        points = list(product(self._steps_seen(), get_args(Point)))
        for number, ((step, tool), point) in enumerate(points, 1):
            if self._trials.any_stuck:
                return
            place = f'step "{step}", {point}'
            self._tell(f"point {number} of {len(points)}: {place}")
            before = len(self._trials.all)
            strikes = self._spring(Trap(self._trials.next_id, step, tool, point))
            self._unreached += [] if strikes else [place]
            self._recover(strikes, before, f"a kill at {place}")

    def report(self) -> dict[str, Any]:
        self._trials.wait_out(self._tell)
        self._trials.conclude()
        trials = list(self._trials.all.values())
        audit = self._audit(trials)
        outcomes = Counter(trial.outcome for trial in trials)
        broken = Counter(violation.kind for violation in audit.violations)
        struck = Counter(strike.kind for strike in self._strikes)
        reasons = Counter((trial.outcome, reason) for trial in trials for reason in _reasons(trial))
        return {
            "status": "violated" if audit.violations else "ok",
            "runs": {"total": len(trials), **{outcome: outcomes[outcome] for outcome in OUTCOMES}},
            "effects": {
                "total": audit.effects,
                "calls": audit.calls,
                "repeated": broken["repeated"],
                "lost": broken["lost"],
                "same_key": audit.same_key,
                "resolved": self._trials.settled,
            },
            "faults": {"total": len(self._strikes), **{kind: struck[kind] for kind in KINDS if struck[kind]}},
            "resends": self._rig.witness.resends,
            "recovery": self._timing.summary(),
            "reasons": [{"outcome": it[0], "reason": it[1], "runs": count} for it, count in reasons.most_common()],
            "unreached": self._unreached,
            "violations": [asdict(each) | {"during": self._during.get(each.run)} for each in audit.violations],
        }

    def _rehearse(self) -> int:
        """Runs the plan once with no fault, to learn its calls. Returns how many there are."""
        self._tell("one run with no fault")
        self._trials.add()
        self._trials.wait_out(self._tell)
        return self._rig.witness.begun

    def _steps_seen(self) -> list[tuple[str, str]]:
        """Returns each step with its tool. One item stands for all of its step's."""
        calls = sorted((seen.began for run in self._rig.witness.calls.values() for seen in run), key=lambda it: it.at_s)
        steps: dict[tuple[str, str], tuple[str, str]] = {}
        for call in calls:
            steps.setdefault((re.sub(r"\[\d+\]", "", call.step), call.tool), (call.step, call.tool))
        return list(steps.values())

    def _play(self, this: Round, calls_a_run: int) -> list[Strike]:
        trials, witness = self._trials, self._rig.witness
        # One run starts amid the faults, so that there is surely a message for them to befall.
        late = any(fault.needs_a_message for fault in this.faults)
        moment = witness.begun + this.moment * calls_a_run * (this.runs - late)
        unstarted = this.runs - late
        while unstarted and witness.begun <= moment:
            trials.add()
            unstarted -= 1
            witness.catch_up()
        while witness.begun <= moment and trials.moving:
            trials.tick()
        unstarted += late
        strikes = []
        with ExitStack() as healing:
            striking = [healing.enter_context(closing(commit(self._rig, fault))) for fault in this.faults]
            while striking or unstarted:
                for each in list(striking):
                    try:
                        next(each)
                    except StopIteration as over:
                        striking.remove(each)
                        strikes += [over.value] if over.value else []
                if unstarted:
                    trials.add()
                    unstarted -= 1
                trials.tick()
        return strikes

    def _spring(self, trap: Trap) -> list[Strike]:
        rig, trials = self._rig, self._trials
        name = rig.orders.give(trap)
        with ExitStack() as submitting:
            if trap.point == "between release and publish":
                # This process cannot be the one to die, so it leaves the first wave to the continuation service.
                submitting.enter_context(patch.object(rig.link.node.coordinator, "advance"))
            trial = trials.add()
        services = {each.process.pid for each in rig.services}
        ends = time.monotonic() + self._patience_s
        while name not in rig.witness.sprung and trials.follows(trial) and (trials.moving or time.monotonic() < ends):
            trials.tick()
        rig.orders.withdraw()
        trials.tick()
        if (sprung := rig.witness.sprung.get(name)) is None:
            return []
        return [Strike("continuation killed" if sprung.pid in services else "worker killed", sprung.at_s, sprung.pid)]

    def _recover(self, strikes: list[Strike], before: int, during: str) -> None:
        """Waits until the stack is whole and no run is moving. `before` counts the runs that preceded the faults."""
        self._rig.orders.withdraw()
        while self._trials.moving or not self._rig.healthy:
            self._trials.tick()
        trials = list(islice(self._trials.all.values(), before, None))
        self._during |= {trial.id: during for trial in trials}
        self._strikes += strikes
        if len(strikes) == 1:
            self._timing.add(strikes[0], trials)

    def _audit(self, trials: list[Trial]) -> Audit:
        audit = Audit()
        reads = {name for name, tool in self._rig.app.tools.items() if tool.declaration.impact == "observe"}
        reads.add(MODEL_TOOL)
        for trial in trials:
            audit.add(trial.document, self._rig.witness.calls[trial.id], reads)
            if trial.outcome == "stuck":
                step = next(iter(owed_steps(trial.document, time.time(), self._trials.ended)), None)
                still = f"nothing moved for {self._patience_s:g}s, with every service running"
                audit.violations.append(
                    Violation("stuck", trial.id, step, "; ".join([still, *trial.document["notices"]]))
                )
        return audit


def _reasons(trial: Trial) -> list[str]:
    if trial.outcome in ("waiting", "in_doubt"):
        return [rest.reason for rest in trial.rests]
    return [trial.document["error"]] if trial.document["error"] else []
