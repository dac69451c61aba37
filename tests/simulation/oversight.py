"""Holds each effect, as it lands in the world, to the run's terms.

The ledger says only when a call was released and claimed, and which obligation it named. What was read, what happened
and what that allows are worked out here, with nothing of the matcher or the gate.
"""

import json
import re
from collections import Counter
from typing import Any, NamedTuple

from tidegate.kernel.entries import Approval, Input, Propose, Receipt, Resume, decode
from tidegate.kernel.steps import Attempt

_REASONS = re.compile(
    r'approv|rejected|denied|policy|boss|phase \\?"|effects is spent|matches (no|more)|no obligation to'
)


class Event(NamedTuple):
    step: str
    tool: str
    args: dict[str, Any]
    at_us: int
    obligation: str | None
    result: Any
    judged: Attempt  # the last attempt that was no mere repeat


def check_silence(text, fail):
    if found := _REASONS.search(text):
        fail("a reason for a refusal was told", text[max(0, found.start() - 100) : found.end() + 100])


def effect_name(tool, args, key):
    """Names an agent's effect, whichever step does it and however it is spelled."""
    return f"{tool}{json.dumps({'about': None} | args, sort_keys=True)}{key or ''}"


def _args(call):
    return {"about": None} | json.loads(bytes(call.args))


class Oversight:
    def __init__(self, simulation):
        self._simulation = simulation
        self._scheduler = simulation.scheduler
        self._fail = simulation.scheduler.fail
        self._terms = simulation.scenario.terms
        self.effects = []
        self._reads = []
        self._approvals = []  # (step, when, the level that was shown)

    def approving(self, state, step):
        if step.ask and step.ask.grounds and step.ask.grounds.evidence:
            shown = json.loads(bytes(state.steps[step.ask.grounds.evidence["seen"]].result))
            self._approvals.append((step.id, self._scheduler.now_us, shown["level"]))

    def read(self, attempt, tool, about, result):
        """A read's claim may have gone with a failover, and then there is no `attempt`."""
        place = attempt and attempt.release.call.place
        now_us = self._scheduler.now_us
        self._reads.append(Event("", tool, {"about": about}, now_us, place and place.obligation, result, attempt))

    def landed(self, attempt):
        terms, step, call = self._terms, attempt.step, attempt.release.call
        earlier = [each for each in (*step.past, *step.attempts) if each.position <= attempt.position]
        judged = max((each for each in earlier if each.release.call.repeat_until_ms is None), key=lambda a: a.position)
        obligation = call.place and call.place.obligation
        effect = Event(step.id, call.tool, _args(call), self._scheduler.now_us, obligation, None, judged)
        if terms.contract:
            self._check_owed(effect)
        if effect.tool in terms.guarded:
            self._check_evidence(effect)
        if terms.tolerance is not None and not step.undoes and self._rejections(judged) > terms.tolerance:
            self._fail("a budget of rejections was overspent", step.id)
        self.effects.append(effect)
        if terms.budget and sum(each.tool in terms.budget[1] for each in self.effects) > terms.budget[0]:
            self._fail("a budget of effects was overspent", step.id)
        self._check_phases()
        self._scheduler.tally.update(f"effects under: {feature}" for feature in terms.features)

    def check_decision(self, state, decision):
        """Judges a decision by the state before it."""
        contract = self._terms.contract or {}
        if decision.status == "succeeded":
            done = self._done()
            if left := [name for name, owed in contract.items() if not owed.optional and done[name] < owed.count]:
                self._fail("a run succeeded with an obligation left", left)
        for call in decision.calls:
            if call.place and not state.steps[call.step].begun:
                for name in self._surely_open(state, decision):
                    if name != call.place.obligation and self._fits(contract[name], call.tool, _args(call)):
                        self._fail("a call matched two obligations", f"{call.step}: {name}, {call.place.obligation}")

    def _surely_open(self, state, decision):
        steps = state.steps.values()
        named = {(each.step, each.place) for each in decision.calls} | {(step.id, step.place) for step in steps}
        named = Counter(place.obligation for _, place in named if place)
        known = [step for step in steps if step.final == "succeeded" and step.ended_at < decision.seen]
        done, contract = Counter(step.place.obligation for step in known if step.place), self._terms.contract
        for name, owed in contract.items():
            ready = all(done[need] == contract[need].count for need in owed.after)
            if ready and named[name] < owed.count and not isinstance(owed.about, str):
                yield name

    def _done(self):
        return Counter(each.obligation for each in (*self.effects, *self._reads))

    def _fits(self, owed, tool, args):
        results = [each.result for each in self._reads if each.obligation == owed.about]
        pinned = owed.about is None or args["about"] in (results if isinstance(owed.about, str) else [owed.about])
        return tool == owed.tool and pinned and (owed.most is None or args["cents"] <= owed.most)

    def _check_owed(self, effect):
        contract, done = self._terms.contract, self._done()
        owed = contract.get(effect.obligation)
        if owed is None or not self._fits(owed, effect.tool, effect.args):
            self._fail("an effect was not owed", effect.step)
        elif done[effect.obligation] >= owed.count:
            self._fail("an obligation's count was exceeded", effect.step)
        elif any(done[need] < contract[need].count for need in owed.after):
            self._fail("an effect came before what it must follow", effect.step)

    def _check_phases(self):
        phases = self._terms.phases
        phase = next(iter(phases), None)
        # Calls that stay within a phase may overlap, so the order is that in which they were let through.
        for effect in sorted(self.effects, key=lambda each: each.judged.position):
            if any(effect.tool in moves for moves in phases.values()):
                if effect.tool not in phases[phase]:
                    self._fail("a forbidden transition was made", f'{effect.step}, in the phase "{phase}"')
                    return
                phase = phases[phase][effect.tool]

    def _check_evidence(self, effect):
        terms, about, judged = self._terms, effect.args["about"], effect.judged
        # Nothing holds back a tool that needs no evidence, so its effect counts only if it came before the release.
        changed_us = max(
            (
                other.at_us
                for other in self.effects
                if other.args["about"] == about
                and (other.tool in terms.guarded or other.at_us < judged.release.at_ms * 1000)
            ),
            default=0,
        )
        approvals = [(at_us, level) for step, at_us, level in self._approvals if step == effect.step]
        tests = {
            "missing": lambda read: read.args["about"] == about and read.at_us // 1000 <= judged.began_ms,
            "too old": lambda read: judged.began_ms - read.at_us // 1000 <= terms.within_ms,
            "outdated": lambda read: read.at_us >= changed_us,
            "against a precondition": lambda read: read.result <= terms.highest,
            "not what was approved": lambda read: (
                effect.args.get("cents", 0) <= 100
                or any(read.at_us >= at_us and read.result == level for at_us, level in approvals)
            ),
        }
        reads = [read for read in self._reads if read.tool == "gauge"]
        for lack, test in tests.items():
            if not (reads := list(filter(test, reads))):
                self._fail(f"an effect's evidence was {lack}", effect.step)
                return

    def _rejections(self, attempt):
        watched, count = self._simulation.audit.of("r"), 0
        for line in watched.lines[: attempt.release.position]:
            match entry := decode(line.split(b" ", 3)[3]):
                case Input(says=Resume()):
                    count = 0
                case Receipt(outcome="refused" | "unfounded") | Input(says=Propose(tool="missing")):
                    count += 1
                case Input(says=Approval(granted=False, step=step)):
                    # Unless it came after the request had expired. A resume may have dropped an item since.
                    asked = watched.state.steps.get(step)
                    count += bool(asked) and any(entry == word for word, _ in asked.words)
        return count
