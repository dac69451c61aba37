"""Indexes a run's verified calls, so that judging one more does not cost the length of the run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from tidegate.kernel.digests import canonical
from tidegate.kernel.entries import DONE
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Attempt, Step
from tidegate_policies.conduct import Conduct, Need
from tidegate_policies.expressions import ExpressionError
from tidegate_policies.templates import render

Subject = tuple[str, ...]  # something that a read is about, and that an effect can change


class Reading(NamedTuple):
    """A read with a receipt."""

    attempt: Attempt

    @property
    def step(self) -> Step:
        return self.attempt.step

    @property
    def args(self) -> dict[str, Any]:
        args: dict[str, Any] = msgspec.json.decode(self.attempt.release.call.args)
        return args

    @property
    def result(self) -> Any:
        assert self.attempt.receipt
        return msgspec.json.decode(self.attempt.receipt.result)

    def agrees(self, other: "Reading") -> bool:
        """Whether the two are about one target: neither has an argument that contradicts the other's."""
        mine, theirs = self.args, other.args
        if shared := mine.keys() & theirs.keys():
            return all(mine[name] == theirs[name] for name in shared)
        return not (mine and theirs) or not _values(mine).isdisjoint(_values(theirs))


@dataclass(slots=True, eq=False)
class Deed:
    """An attempt that the gate let pass, with its repeats. A step that is undone and resumed does more than one."""

    step: Step
    attempts: list[Attempt]

    @property
    def _is_latest(self) -> bool:
        return self.step.attempts[-1:] == self.attempts[-1:]

    def is_open(self, judged: Step | None) -> bool:
        """Whether its outcome is not yet known. A step is `judged` again only once that of its own deeds is."""
        step = self.step
        return step is not judged and self._is_latest and (step.possibly_done or not (step.final or step.carried))

    @property
    def is_settled(self) -> bool:
        """Whether no later entry can change what it did."""
        answered = all(each.ending in (*DONE, "retry", "fail") for each in self.attempts)
        return answered and not self.attempts[0].release.call.poll and not self.is_open(None)

    @property
    def happened(self) -> bool:
        """Of one that is not open. An attempt that is left unsettled was found done, by a probe or a person."""
        if self.attempts[0].release.call.poll:
            return self._is_latest and self.step.happened
        return any(attempt.ending in DONE or attempt.unsettled for attempt in self.attempts)


@dataclass(slots=True)
class _Changes:
    open: dict[Deed, None] = field(default_factory=dict)
    last: Step | None = None  # of those that are done


class Dossier:
    def __init__(self, conduct: Conduct) -> None:
        self.conduct = conduct
        self.effects: defaultdict[str, list[Deed]] = defaultdict(list)  # by tool
        self.phase = next(iter(conduct.phases), None)  # as far as nothing can now change it
        self.moves: list[Deed] = []  # the later calls that can change the phase, in order
        self._indexed = 0
        self._parents_indexed = 0
        self._parents: dict[Step, None] = {}  # whose child may be under way
        self._last_parent: Step | None = None
        self._deeds: dict[Step, Deed] = {}  # the latest of each
        self._reads: defaultdict[str, dict[str, list[Attempt]]] = defaultdict(dict)  # by tool and arguments
        self._changes: defaultdict[Subject, _Changes] = defaultdict(_Changes)

    def extend(self, state: RunState) -> "Dossier":
        new = list(islice(reversed(state.attempts.values()), len(state.attempts) - self._indexed))
        self._indexed += len(new)
        self._parents |= dict.fromkeys(state.parents[self._parents_indexed :])
        self._parents_indexed = len(state.parents)
        grant = state.start.grant
        for attempt in reversed(new):
            call, step = attempt.release.call, attempt.step
            if call.probe or (step.tool and step.tool.planner):
                continue
            if call.repeat_until_ms is not None and step in self._deeds:
                self._deeds[step].attempts.append(attempt)
                continue
            deed = self._deeds[step] = Deed(step, [attempt])
            if call.tool in self.conduct.movers:
                self.moves.append(deed)
            args = msgspec.json.decode(call.args)
            if step.is_effect:
                self.effects[call.tool].append(deed)
                scope = {"args": attempt.claim.defaults | args, "principal": grant.principal, "labels": grant.labels}
                for subject in self.changed_by(call.tool, scope):
                    self._changes[subject].open[deed] = None
            else:
                reads, name = self._reads[call.tool], canonical(args)
                reads[name] = reads.pop(name, [])
                reads[name].append(attempt)
        return self

    def readings(self, tool: str) -> Iterator[Reading]:
        """Yields the latest reading of each target, the latest first."""
        return filter(None, map(_latest, reversed(self._reads[tool].values())))

    def reading(self, tool: str, args: dict[str, Any]) -> Reading | None:
        return _latest(self._reads[tool].get(canonical(args), []))

    def changed_since(self, reading: Reading, subjects: set[Subject], own: Step | None) -> Step | None:
        """Returns an effect that may have come after the read."""
        for changes in (self._changes[subject] for subject in subjects if subject in self._changes):
            for deed in list(changes.open):
                if deed.is_open(own):
                    return deed.step
                del changes.open[deed]
                if deed.happened and (changes.last is None or deed.step.ended_at > changes.last.ended_at):
                    changes.last = deed.step
            if changes.last and changes.last.ended_at > reading.attempt.position:
                return changes.last
        return self._child_since(reading)

    def _child_since(self, reading: Reading) -> Step | None:
        """A child's effects are not in this ledger, so they may be about anything."""
        for step in list(self._parents):
            if not step.final or step.possibly_done:
                return step
            del self._parents[step]
            if self._last_parent is None or step.ended_at > self._last_parent.ended_at:
                self._last_parent = step
        last = self._last_parent
        return last if last and last.ended_at > reading.attempt.position else None

    def changed_by(self, tool: str, scope: Mapping[str, Any]) -> set[Subject]:
        """An effect changes what its own evidence is about, and anything else that its arguments name."""
        needs = [need for each in self.conduct.by_tool.get(tool, ()) for need in each.evidence]
        subjects: set[Subject] = set()
        for witness in self.conduct.witnesses:
            values = _values(scope["args"])
            for need in (need for need in needs if need.tool == witness):
                try:
                    target = render(need.args, scope)
                except ExpressionError:
                    continue
                subjects.add((witness, "target", canonical(target)))
                values -= _values(target)
            subjects |= {(witness, "all"), *((witness, "value", value) for value in values)}
        return subjects


def subjects_of(need: Need, target: dict[str, Any]) -> set[Subject]:
    """A read that takes nothing from the call is about everything."""
    values = _values([value for name, value in target.items() if value != need.args[name]])
    named: set[Subject] = {(need.tool, "value", value) for value in values}
    return {(need.tool, "target", canonical(target)), *(named or {(need.tool, "all")})}


def _latest(attempts: list[Attempt]) -> Reading | None:
    return next((Reading(attempt) for attempt in reversed(attempts) if attempt.ending == "done"), None)


def _values(tree: Any) -> set[str]:
    if isinstance(tree, dict | list):
        return {value for member in (tree.values() if isinstance(tree, dict) else tree) for value in _values(member)}
    return {canonical(tree)}
