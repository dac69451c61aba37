"""The part of the gate that reads a run's history. Phases and budgets deny; evidence and preconditions correct."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from tidegate.governance.dossier import Dossier, Reading, Subject, subjects_of
from tidegate.governance.facts import Figures
from tidegate.kernel.digests import canonical
from tidegate.kernel.entries import Grant, Grounds
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Step
from tidegate_policies.conduct import Conduct, Need, Requirement
from tidegate_policies.templates import render

_dossiers: WeakKeyDictionary[RunState, Dossier] = WeakKeyDictionary()


class Denied(Exception):
    """A refusal of authority. Its text is for people."""


class Unfounded(Exception):
    """The call lacks evidence, or a precondition. Its text is for the proposer, who can mend that."""


@dataclass
class Judge:
    """Judges one call, or the steps of a recommendation, against the history as it was when the judge was made."""

    dossier: Dossier
    figures: Figures
    grant: Grant
    own: Step | None = None
    now_ms: int | None = None  # None: evidence may be of any age
    passed: list[str] = field(default_factory=list)
    evidence: dict[str, Reading] = field(default_factory=dict)
    expiries: list[int] = field(default_factory=list)
    watched: list[Any] = field(default_factory=list)
    passed_over: int = 0  # requirements

    def phase(self) -> str | None:
        dossier = self.dossier
        phase, settled = dossier.phase, 0
        for index, deed in enumerate(dossier.moves):
            following = dossier.conduct.phases[phase or ""].get(deed.step.spec.tool, phase)
            moves = following != phase
            if moves and deed.is_open(self.own):
                raise Denied(f'the run may be leaving the phase "{phase}" by step "{deed.step.id}"')
            phase = following if moves and deed.happened else phase
            if settled == index and (deed.is_settled or not moves):
                settled, after = index + 1, phase
        if settled:
            dossier.phase, dossier.moves = after, dossier.moves[settled:]
        return phase

    def transition(self, phase: str | None, tool: str) -> str | None:
        conduct = self.dossier.conduct
        if phase is None or tool not in conduct.phased:
            return phase
        if tool not in conduct.phases[phase]:
            raise Denied(f'the phase "{phase}" does not allow {tool}')
        self.passed.append(f'the phase "{phase}" allows {tool}')
        return conduct.phases[phase][tool]

    def spend(self, tool: str) -> None:
        for budget in self.dossier.conduct.budgets_of(self.grant.principal):
            if budget.effects is None or not (budget.tools is None or tool in budget.tools):
                continue
            counted = [deeds for name, deeds in self.dossier.effects.items() if name in (budget.tools or (name,))]
            # Only near the limit is it worth asking which of them did nothing.
            if sum(map(len, counted)) >= budget.effects:
                spent = sum(deed.is_open(self.own) or deed.happened for deeds in counted for deed in deeds)
                if spent >= budget.effects:
                    raise Denied(f"the budget of {budget.effects:,} effects is spent")
            self.passed.append(f"within the budget of {budget.effects:,} effects")

    def found(self, tool: str, args: Mapping[str, Any], changed: frozenset[Subject] = frozenset()) -> None:
        """Passes over a requirement whose evidence is among what the steps before this one will have `changed`."""
        scope = self._scope(args)
        for requirement in self.dossier.conduct.by_tool.get(tool, ()):
            targets = [(need, render(need.args, scope)) for need in requirement.evidence]
            if any(changed & subjects_of(*each) for each in targets):
                self.passed_over += 1
                continue
            if lacks := [lack for each in targets if (lack := self._lack(*each))]:
                raise Unfounded(f"{tool} needs {', and '.join(lacks)}. Read first, and call {tool} after that.")
            self._require(requirement, scope)

    def rehearse(self, calls: Sequence[tuple[str, dict[str, Any]]]) -> list[int]:
        """Raises what the first step that is sure to be turned back would meet. Numbers those that cannot be judged."""
        phase, changed, unjudged = self.phase(), frozenset[Subject](), []
        for number, (tool, args) in enumerate(calls, 1):
            phase, before = self.transition(phase, tool), self.passed_over
            self.found(tool, args, changed)
            if self.passed_over > before:
                unjudged.append(number)
            changed |= self.dossier.changed_by(tool, self._scope(args))
        return unjudged

    def _scope(self, args: Mapping[str, Any]) -> dict[str, Any]:
        return {"args": args, "principal": self.grant.principal, "labels": self.grant.labels}

    def _lack(self, need: Need, target: dict[str, Any]) -> str | None:
        wanted = f"a result of {need.tool}({json.dumps(target, ensure_ascii=False)[:300]})"
        reading = self.dossier.reading(need.tool, target)
        if reading is None:
            return wanted
        if self.now_ms is not None and self.now_ms - reading.attempt.began_ms > need.within_ms:
            return f"{wanted} that is no older than {need.within_ms / 1000:g}s"
        if effect := self.dossier.changed_since(reading, subjects_of(need, target), self.own):
            return f'{wanted} that is read after step "{effect.id}" has ended'
        self.evidence[need.name] = reading
        self.expiries.append(reading.attempt.began_ms + need.within_ms)
        return None

    def _require(self, requirement: Requirement, scope: dict[str, Any]) -> None:
        readings = {need.tool: self.evidence[need.name] for need in requirement.evidence}
        results = {need.name: self.evidence[need.name].result for need in requirement.evidence}
        for need in requirement.evidence:
            result = results[need.name]
            self.watched.append(result if need.watch is None else [result[name] for name in need.watch])
        named = {str(path[1]) for each in requirement.preconditions for path in each.paths if path[0] == "facts"}
        facts = [self.figures.facts[name] for name in named]
        scope = scope | {
            "evidence": results,
            "facts": {fact.name: fact.compute([readings[tool] for tool in fact.reads]) for fact in facts},
            "limits": {name: limit.value for name, limit in self.figures.limits.items()},
        }
        for precondition in requirement.preconditions:
            if not precondition.that.holds(scope):
                told = precondition.otherwise and render(precondition.otherwise, scope)
                raise Unfounded(f"a precondition does not hold: {told or precondition.that.text}")
            self.passed.append(precondition.that.text)


@dataclass(frozen=True)
class Past:
    """A run's verified state, which nothing changes while a worker judges one of its calls."""

    state: RunState
    now_ms: int

    def judge(
        self, conduct: Conduct, figures: Figures, name: str, args: Mapping[str, Any], is_effect: bool
    ) -> tuple[Grounds, str]:
        """Returns the grounds, and the digest of the evidence. Raises `Denied` or `Unfounded`."""
        state = self.state
        step, grant = state.step(name), state.start.grant
        tool, dossier = step.spec.tool, _dossiers.get(state)
        if dossier is None or dossier.conduct is not conduct:
            dossier = _dossiers[state] = Dossier(conduct)
        judge = Judge(dossier.extend(state), figures, grant, step, self.now_ms)
        tolerance = conduct.tolerance(grant.principal)
        if tolerance is not None and state.rejections > tolerance and not step.undoes:
            raise Denied(f"the budget of {tolerance:,} rejected calls is spent")
        phase = judge.phase() if tool in conduct.phased else None
        judge.transition(phase, tool)
        if is_effect:
            judge.spend(tool)
        if judge.passed and state.start.parent:
            # Or each child would get a budget and a first phase of its own.
            raise Denied("phases and budgets of effects count within one run, so a child run may not make this call")
        judge.found(tool, args)
        evidence = {name: reading.step.id for name, reading in judge.evidence.items()}
        grounds = Grounds(state.seen, tuple(judge.passed), evidence, min(judge.expiries, default=None))
        return grounds, canonical(judge.watched) if evidence else ""
