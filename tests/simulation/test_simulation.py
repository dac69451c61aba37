"""A short campaign, and the proof that the simulator replays exactly and notices a missing rule."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.scenarios import FEATURES
from tests.simulation.simulation import SEEDS_PER_PLAN, kind_of, open_bench
from tests.simulation.steering import MODES
from tests.simulation.terms import TERMS
from tidegate.continuation.resending import Resender
from tidegate.governance.judging import Judge
from tidegate.kernel import graph, readiness, recovery, steering, unwinding, waves, words
from tidegate.kernel.entries import Undoing
from tidegate.kernel.matching import Matcher
from tidegate.kernel.moves import Try, Wait
from tidegate.kernel.steps import Pool, Step
from tidegate.ledger import changes
from tidegate.ledger.store import Ledger


@pytest.fixture
def bench():
    with open_bench() as opened:
        yield opened


def test_the_guarantees_hold_over_schedules_that_meet_every_feature(bench):
    tally = Counter()
    for seed in range(0, 2800, SEEDS_PER_PLAN):
        result = bench.run(seed)
        assert not result.violation, str(result)
        tally.update(result.tally)
    assert [feature for feature in (*FEATURES, *MODES, "open") if not tally[f"feature: {feature}"]] == []
    assert tally["drafts: right"] and tally["drafts: wrong"]
    verbs = "resolve", "cancel", "resume", "signal", "approve", "reject", "interject"
    assert all(tally[f"people: {verb}"] for verb in verbs)
    assert all(tally[f"effects under: {term}"] for term in TERMS)
    assert all(tally[f"caller: {word}"] for word in ("result", "AlreadyDone", "Pending", "InDoubt", "Refused"))


def test_a_seed_replays_exactly_whatever_ran_before_it_and_in_another_process(bench):
    seeds = range(0, 240, SEEDS_PER_PLAN)
    first = {seed: bench.run(seed) for seed in seeds}
    assert {seed: bench.run(seed) for seed in reversed(seeds)} == first
    assert len({result.fingerprint for result in first.values()}) == len(seeds)

    longest = max(first.values(), key=lambda result: result.tally["steps"])
    command = [sys.executable, "-m", "tests.simulation", "--replay", str(longest.seed)]
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    told = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True)
    assert f"fingerprint {longest.fingerprint:08x}: no violation" in told


def undo_at_once(state, step):
    owed = state.stopping and state.undoing and not step.fan and not step.undo and unwinding.owes_undo(step)
    return Undoing(step.id) if owed else Wait()


def unconfirmed(self, *args, real=Ledger._call, **options):
    return real(self, *args, **options | {"confirm": False})


WITHOUT = {
    "doubt": ("an effect was repeated", [(recovery, "_doubt", lambda *_: Try())]),
    "waiting for replicas": ("an effect (was repeated|began with no claim)", [(Ledger, "_call", unconfirmed)]),
    "closing slots on a cancel": (
        "a call began after a cancel",
        [(module, "withdrawn_by", lambda *_: []) for module in (words, changes)],
    ),
    "deadlines on claims": ("a call began past a deadline", [(waves, "last_claim_ms", lambda *_: None)]),
    "remembering a possibly done effect": (
        "an effect was repeated",
        [(Step, "unsettled", property(lambda _: []))],
    ),
    "the order of undos": ("an undo came out of order", [(readiness, "unwind", undo_at_once)]),
    "a fan-out's permits": ("a fan-out's concurrency", [(graph, "Pool", lambda _: Pool(100))]),
    "knowing a model's effect by its arguments": ("an effect was repeated", [(steering, "as_twin", lambda *_: None)]),
    "holding a model's steps": (
        "a tool was called while|a step was released despite",
        [(steering, "before_attempt", lambda *_: None)],
    ),
    "resending": ("a run is stuck", [(Resender, "review", lambda *_: None)]),
    "an open run's contract": ("an effect was not owed", [(Matcher, "match", lambda self, step, call: call)]),
    "an open run's budget": ("a budget of effects", [(Judge, "spend", lambda *_: None)]),
    "an open run's one refusal": ("a reason for a refusal", [(Step, "denied", False)]),
}


@pytest.mark.parametrize("rule", WITHOUT)
def test_a_violation_is_found_and_replayed_without(bench, monkeypatch, rule):
    violation, patches = WITHOUT[rule]
    for patch in patches:
        monkeypatch.setattr(*patch)
    seeds = range(0, 8000, SEEDS_PER_PLAN // 2)
    kind = "goal" if "model" in rule else "open" if "open run" in rule else "plan"
    results = (bench.run(seed) for seed in seeds if kind_of(seed) == kind)
    found = next((result for result in results if re.match(violation, result.violation or "")), None)
    assert found
    assert f"--replay {found.seed}" in str(found)
    assert bench.run(found.seed) == found
