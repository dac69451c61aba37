"""Faults at the corners of open and governed runs, staged move by move."""

import pytest

from tests.integration.workflows import World, act, look, make_app
from tests.simulation.test_regressions import fail_over
from tests.stage import WORKER, staged
from tidegate import Pending
from tidegate.governance.judging import Past
from tidegate.kernel.decide import decide
from tidegate.kernel.entries import Claim, Place
from tidegate.ledger.store import Ledger, Mark
from tidegate_workers.preparing import prepare

POLICY = """
scopes: {all: {tools: [act, look], max_impact: operate}}
principals: {local: {scopes: [all], max_intent: operate}}
budgets: [{effects: 1}]
"""
ASKING = """
scopes: {all: {tools: [act, look], max_impact: operate}}
principals: {local: {scopes: [all], max_intent: operate}, boss: {}}
rules: [{tools: [act], then: approve, by: [boss], expires: 1m}]
requirements: [{tools: [act], evidence: {seen: {tool: look, args: {name: a}, within: 1h}}}]
"""


@pytest.fixture
def stage(folder):
    (folder / "policy.yaml").write_text(POLICY)
    with staged(make_app(World(), folder / "policy.yaml"), folder) as staging:
        yield staging


def test_a_process_that_is_new_to_an_open_run_does_not_take_a_pause_before_a_retry_for_idleness(stage):
    run = stage.app.open(intent="operate", expires="1m")
    with pytest.raises(Pending):
        run.call("act", {"name": "a"}, timeout=0)
    stage.finish(run, "act:1", "retry", after_ms=120_000)
    stage.wait("3m")

    assert [call.step for call in decide(stage.state(run), stage.now_ms).calls] == ["act:1"]


def test_a_claim_is_judged_again_if_a_failover_undid_the_history_that_allowed_it(stage, monkeypatch):
    run = stage.start({name: act(name, on_failure="continue") for name in "abc"})

    def judged(step):
        state, release = stage.state(run), stage.offer(run, step).release
        grounds = prepare(stage.app, release.call, state.start.grant, Past(state, stage.now_ms)).grounds
        claim = Claim(step, release.wave, step * 24, WORKER, "operate", grounds=grounds)
        return run.ref, release, claim, None, Mark().after(stage.lines(run)).tip

    early = judged("c")
    fail_over(stage, monkeypatch, Ledger, "claim", when=lambda ledger, run, release, *_: release.call.step == "c")
    stage.finish(run, "a", "fail", error="no")
    late = judged("b")

    assert not stage.ledger.claim(*early).overtaken
    assert stage.ledger.claim(*late).overtaken


@pytest.mark.parametrize("order", [("act", "look"), ("look", "act")])
def test_a_call_waits_for_the_obligation_that_it_follows_in_whatever_order_one_wave_has_them(stage, monkeypatch, order):
    owed = {"first": {"tool": "look", "free": "name"}, "then": {"tool": "act", "free": "name", "after": ["first"]}}
    run = stage.app.open({"obligations": owed}, intent="operate")
    with monkeypatch.context() as patched:
        patched.setattr(stage.node.coordinator, "advance", lambda *_, **__: None)
        for tool in order:
            with pytest.raises(Pending):
                run.call(tool, {"name": "a"}, timeout=0)
    stage.advance(run)
    stage.finish(run, f"look:{order.index('look') + 1}", result=1)

    assert [offer.call.place for offer in stage.state(run).offers.values()] == [Place("then", 0)]


def test_an_approval_expires_while_its_evidence_is_being_read_again(folder):
    (folder / "policy.yaml").write_text(ASKING)
    with staged(make_app(World(), folder / "policy.yaml"), folder) as stage:
        run = stage.start({"read": look("a"), "it": act("a", after=["read"])})
        stage.finish(run, "read", result=1)
        held, state = stage.offer(run, "it"), stage.state(run)
        ask = prepare(stage.app, held.release.call, state.start.grant, Past(state, stage.now_ms))
        stage.settle(held, "approval", ask=ask)
        run.approve("it", principal="boss")
        stage.begin(run, *stage.state(run).offers)
        stage.wait("2m")
        stage.advance(run)

        assert run.show()["steps"]["it"]["error"] == "its approval expired unused"
