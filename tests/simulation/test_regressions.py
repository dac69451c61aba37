"""Faults at the corners of the kernel, each staged move by move, so that none depends on what a seed draws."""

import pytest
from msgspec.structs import replace

from tests.integration.workflows import World, act, look, make_app, undoable
from tests.stage import WORKER, staged
from tidegate import Unavailable
from tidegate.coordinator.children import Family
from tidegate.kernel.seals import RunRef
from tidegate.ledger import names
from tidegate.ledger.schedule import Schedule
from tidegate.ledger.store import Ledger
from tidegate.runs import Run


@pytest.fixture
def stage(folder):
    with staged(make_app(World()), folder) as staging:
        yield staging


def child_of(run, step):
    return Run(run.link, RunRef(run.ref.app, f"{run.id}:{step}"))


def fail_over(stage, monkeypatch, owner, method, when=lambda *_: True):
    """Just before the method is first called, Redis goes back to how it is now."""
    redis, real = stage.redis, getattr(owner, method)
    dumped = {key: redis.dump(key) for key in redis.keys()}  # noqa: SIM118

    def after_failover(*args, **options):
        if dumped and when(*args):
            redis.flushall()
            while dumped:
                key, value = dumped.popitem()
                redis.restore(key, 0, value)
        return real(*args, **options)

    monkeypatch.setattr(owner, method, after_failover)


def test_a_parent_does_not_hear_of_an_end_that_a_failover_undid(stage, monkeypatch):
    run = stage.start({"sub": {"plan": {"steps": {"a": look("a")}}}})
    child = child_of(run, "sub")
    held = stage.begin(child, "a")
    fail_over(stage, monkeypatch, Family, "follow_up")
    stage.settle(held, "fail", error="no")
    with pytest.raises(Unavailable):
        stage.advance(child)
    assert stage.state(run).status == "running"


def test_a_child_is_not_started_on_a_result_that_a_failover_undid(stage, monkeypatch):
    run = stage.start({"a": look("a"), "sub": {"plan": {"steps": {"b": act("b")}}, "after": ["a"]}})
    held = stage.begin(run, "a")
    fail_over(stage, monkeypatch, Family, "follow_up")
    stage.settle(held, result=1)
    with pytest.raises(Unavailable):
        stage.advance(run)
    assert not stage.lines(child_of(run, "sub"))


def test_a_child_stays_due_if_a_failover_undid_what_its_parent_heard(stage, monkeypatch):
    run = stage.start({"sub": {"plan": {"steps": {"a": act("a")}}}, "wait": {"signal": "go"}})
    child = child_of(run, "sub")
    stage.settle(stage.begin(child, "a"), result="a")
    with monkeypatch.context() as patch:
        patch.setattr(Family, "follow_up", lambda *_, **__: None)
        stage.advance(child)
    fail_over(stage, monkeypatch, Ledger, "confirm", when=lambda _, marks: run.ref in marks)
    with pytest.raises(Unavailable):
        stage.advance(child)
    stage.recover()
    assert stage.state(run).steps["sub"].final == "succeeded"


def test_a_second_cancel_is_not_acknowledged_on_a_first_that_a_failover_undid(stage, monkeypatch):
    run = stage.start({"a": act("a")})
    stage.begin(run, "a")
    fail_over(stage, monkeypatch, Ledger, "confirm", when=lambda _, marks: run.ref in marks)
    run.cancel()
    with pytest.raises(Unavailable):
        run.cancel()


def test_a_fan_out_still_fails_if_the_item_that_broke_it_is_resolved_as_done(stage):
    run = stage.start({"each": act("${item}", for_each=[0, 1])})
    other = stage.begin(run, "each[1]")
    stage.finish(run, "each[0]", "raised", error="hung up")
    run.resolve("each[0]", done=True)
    stage.settle(other, result="b")
    stage.advance(run)
    assert "each[0]: hung up" in stage.state(run).steps["each"].error


def test_an_item_resolved_as_done_no_longer_counts_against_the_tolerance(stage):
    run = stage.start({"each": act("${item}", for_each=[0, 1], tolerate=1)})
    stage.finish(run, "each[0]", "raised", error="hung up")
    run.resolve("each[0]", done=True)
    stage.finish(run, "each[1]", "fail", error="no")
    assert stage.state(run).status == "succeeded"


def test_a_list_that_was_already_read_shows_an_item_that_is_resolved_later(stage):
    steps = {"each": act("${item}", for_each=[0], tolerate=1), "next": look("${steps.each}")}
    run = stage.start(steps, output="${steps.each}")
    stage.finish(run, "each[0]", "raised", error="hung up")
    run.resolve("each[0]", done=True, result="late")
    stage.finish(run, "next", result=1)
    assert run.result(timeout=1) == ["late"]


def test_a_step_is_done_again_after_an_undo_whose_result_could_not_be_kept(stage):
    run = stage.start({"a": undoable("a"), "b": act("b", after=["a"])})
    stage.finish(run, "a", result="a")
    stage.finish(run, "b", "fail", error="no")
    stage.finish(run, "a:undo", "unusable", error="too large")
    run.resume()
    assert list(stage.state(run).offers) == ["a"]


def resumed_after(stage, step, fail, **keys):
    """Runs `step` after one that is undone when `fail` has failed it, and resumes the run."""
    run = stage.start({"a": undoable("a", **keys), "b": {**step, "after": ["a"]}})
    stage.finish(run, "a", result="a")
    fail(run)
    stage.finish(run, "a:undo", result="a")
    run.resume()
    return run


def test_a_resumed_fan_out_does_not_go_on_if_its_dependency_now_fails(stage):
    def fail(run):
        stage.finish(run, "b[0]", result="b")
        stage.finish(run, "b[1]", "fail", error="no")

    run = resumed_after(stage, act("${item}", for_each=[0, 1]), fail, on_failure="continue")
    stage.finish(run, "a", "fail", error="no")
    state = stage.state(run)
    assert (state.status, state.steps["b"].final, state.residual) == ("succeeded", "skipped", [])


def test_a_child_is_resumed_only_once_its_dependency_is_done_again(stage):
    def fail(run):
        stage.finish(child_of(run, "b"), "c", result="c")
        stage.finish(child_of(run, "b"), "d", "fail", error="no")

    run = resumed_after(stage, {"plan": {"steps": {"c": act("c"), "d": act("d")}}}, fail)
    child = child_of(run, "b")
    stage.finish(run, "a", "fail", error="no")
    assert stage.state(child).resumes == 0
    run.resume()
    stage.finish(run, "a", result="a")
    assert list(stage.state(child).offers) == ["d"]
    stage.finish(child, "d", result="d")
    assert stage.state(run).steps["b"].final == "succeeded"


@pytest.mark.parametrize(("keys", "name"), [({}, "b"), ({"for_each": [0]}, "b[0]")])
def test_a_receipt_from_before_an_undo_neither_strands_the_next_attempt_nor_counts_as_a_double(stage, keys, name):
    run = stage.start({"a": undoable("a"), "b": undoable("b", after=["a"], **keys), "c": act("c", after=["b"])})
    stage.finish(run, "a", result="a")
    silent = stage.begin(run, name)
    stage.recover(alive=())
    run.resolve(name, done=True)
    stage.finish(run, "c", "fail", error="no")
    for step in (f"{name}:undo", "a:undo"):
        stage.finish(run, step, result="undone")
    run.resume()
    stage.finish(run, "a", result="a")
    stage.settle(silent, result="b")
    stage.advance(run)
    assert stage.redis.hexists(names.keys_of(run.ref).board, f"s:{name}")
    assert not stage.state(run).steps[name].doubled


def test_a_worker_that_was_taken_for_dead_learns_of_a_claim_whose_reply_it_lost(stage):
    run = stage.start({"it": act("a")})
    held = stage.begin(run, "it")
    Schedule(stage.ledger).forget_worker(WORKER)
    stage.wait("2m")
    stage.advance(run)

    assert stage.ledger.claim(run.ref, held.release, held.claim, again=True).left_ms == 0
    assert stage.ledger.claim(run.ref, held.release, replace(held.claim, nonce="never sent"), again=True) is None


def test_a_child_that_succeeded_is_not_undone_while_an_effect_that_it_tolerated_may_still_land(stage):
    child = {"steps": {"it": act("a", on_failure="continue")}}
    run = stage.start({"child": {"plan": child, "undo": act("un-a")}, "other": act("b")})
    stage.finish(inner := child_of(run, "child"), "it", "raised", error="hung up")
    stage.finish(run, "other", "fail", error="no")

    assert (run.status(), list(stage.state(run).offers)) == ("in_doubt", [])
    assert inner.id in run.notices()[0]
    inner.resolve("it", done=True, result="a")
    assert list(stage.state(run).offers) == ["child:undo"]
