"""The protocol's fine points, each shown by the one order of events that would break it."""

import dataclasses
from functools import partial

import pytest
from msgspec.structs import replace

from tests.harness import call, eventually
from tests.integration.workflows import World, act, make_app
from tests.stage import Held, staged
from tidegate import BadInput, Refused, TooEarly
from tidegate.coordinator.children import Family
from tidegate.kernel.decide import decide
from tidegate.kernel.entries import Approval, Ask, Cancel, Input
from tidegate.ledger import names
from tidegate.ledger.cache import Replica
from tidegate_workers.preparing import Prepared, Unfit

POLICY = """
scopes:
  all: {tools: [act, put, mail, charge]}
principals:
  local: {scopes: [all], max_intent: operate}
  manager: {}
rules:
  - {tools: [act], when: args.cents > 100, then: approve, by: [manager]}
  - {tools: [charge], when: args.cents > 100, then: deny}
"""
PUT = call("put", name="a")
DEAR = call("act", name="a", cents=500)


def shop(folder, policy=POLICY, *, idempotent=True, usual=5):
    (folder / "policy.yaml").write_text(policy)
    app = make_app(World(), folder / "policy.yaml")

    @app.tool(impact="operate", idempotent=idempotent)
    def charge(card: str, cents: int = usual) -> None: ...

    return app


@pytest.fixture
def stage(folder):
    with staged(shop(folder), folder) as made:
        yield made


def step_of(run, name="it"):
    return run.show()["steps"][name]


def altered(release, **changes):
    return dataclasses.replace(release, call=replace(release.call, **changes))


def reader(stage, run):
    replica = Replica(run.ref, stage.ledger, stage.node.signer.keyring)
    replica.catch_up()
    return replica


def say(stage, replica, word, by="manager"):
    """Appends a word with none of the checks that a client makes first."""
    return replica.append(Input(replica.state.seen, replica.state.frontier, by, word), stage.node.signer.seal)


def test_a_claim_repeated_with_its_own_nonce_succeeds_and_writes_again_and_no_other_does(stage):
    run = stage.start({"it": act("a")})
    first = stage.begin(run, "it")
    lines, writes = stage.lines(run), stage.redis.info("persistence")["rdb_changes_since_last_save"]

    assert stage.claim(first, nonce=first.claim.nonce) == first
    assert stage.redis.info("persistence")["rdb_changes_since_last_save"] > writes
    assert stage.claim(first) is None
    assert stage.lines(run) == lines


def test_a_person_may_say_absent_only_after_the_deadline_and_once_the_worker_is_gone(stage):
    early, held = (stage.start({"it": act("a", timeout=timeout)}) for timeout in ("1h", "1s"))
    stage.begin(early, "it", worker="gone")
    stage.begin(held, "it")
    stage.recover()

    with pytest.raises(TooEarly, match="before its attempt's deadline"):
        early.resolve("it", absent=True)
    with pytest.raises(TooEarly, match="still inside the tool"):
        held.resolve("it", absent=True)

    stage.wait("1h")
    stage.recover(alive=())
    for run in (early, held):
        run.resolve("it", absent=True)
        assert stage.offer(run, "it").release.call.attempt == 2


def test_a_probe_begun_before_the_deadline_judges_no_attempt_however_late_it_answers(stage):
    run = stage.start({"it": call("mail", name="a")})
    lost = stage.begin(run, "it")
    stage.recover(alive=())
    early = stage.begin(run, "it")
    stage.wait("55s")

    stage.settle(early, "absent")
    stage.advance(run)

    following = stage.offer(run, "it").release.call
    assert (following.probe, following.judges) == (True, (lost.claim.nonce,))


def test_a_refusal_does_not_erase_an_attempt_that_may_have_happened(stage):
    run = stage.start({"it": PUT})
    stage.begin(run, "it")
    stage.recover(alive=())

    stage.settle(stage.offer(run, "it"), "refused", error="no longer in scope")
    stage.advance(run)

    assert (run.status(), step_of(run)["possibly_done"]) == ("in_doubt", True)


def test_a_cancel_does_not_erase_an_attempt_that_may_have_happened(stage):
    run = stage.start({"it": PUT})
    stage.finish(run, "it", "raised", error="hung up")

    run.cancel()

    assert (run.status(), step_of(run)["possibly_done"]) == ("cancelled", True)


def test_no_claim_succeeds_once_a_cancel_is_recorded_even_before_the_run_is_advanced(stage):
    run = stage.start({"it": act("a")})
    offer = stage.offer(run, "it")

    say(stage, reader(stage, run), Cancel())

    assert stage.claim(offer) is None


def test_a_run_stays_due_for_as_long_as_a_released_step_is_unsettled(stage):
    run = stage.start({"it": act("a", timeout="1h")})
    stage.recover()
    assert stage.is_due(run)

    held = stage.begin(run, "it")
    stage.recover()
    assert stage.is_due(run)

    # Its worker dies before it can advance the run.
    stage.settle(held)
    stage.recover()
    assert (run.status(), stage.is_due(run)) == ("succeeded", False)


def test_a_late_success_is_recorded_and_closes_its_step_before_anyone_advances_the_run(stage):
    run = stage.start({"it": PUT})
    slow = stage.begin(run, "it")
    stage.recover(alive=())
    repeat = stage.offer(run, "it")

    stage.settle(slow, result="late")

    assert stage.claim(repeat) is None
    stage.advance(run)
    assert (run.status(), step_of(run)["result"]) == ("succeeded", "late")


def test_a_late_success_that_shows_a_double_is_announced(stage):
    run = stage.start({"it": act("a")})
    slow = stage.begin(run, "it")
    stage.wait("1m")
    stage.recover(alive=())
    run.resolve("it", absent=True)
    stage.finish(run, "it", result="second")
    assert run.notices() == []

    stage.settle(slow, result="first")

    assert run.notices() == ['THE EFFECT OF STEP "it" WAS DONE TWICE']
    assert step_of(run)["result"] == "second"


def test_a_ledger_that_regrew_to_the_same_length_is_neither_read_on_nor_written_to_as_the_old_one(stage):
    run = stage.start({"it": act("a")}, output="${steps.it}")
    held = stage.begin(run, "it")
    keys = names.keys_of(run.ref)
    snapshot = {key: stage.redis.dump(key) for key in (keys.log, keys.board)}
    stage.settle(held, result="forgotten")
    reading, writing = reader(stage, run), reader(stage, run)
    for key, value in snapshot.items():
        stage.redis.restore(key, 0, value, replace=True)
    stage.settle(held, result="kept")

    reading.catch_up()
    position = writing.append(decide(writing.state, stage.now_ms), stage.node.signer.seal)

    assert (reading.state.steps["it"].value, position) == ("kept", None)


def test_a_keys_window_is_counted_from_the_first_claim_and_not_the_last(stage):
    run = stage.start({"it": PUT})
    stage.begin(run, "it")
    stage.recover(alive=())
    stage.wait("22h")
    stage.begin(run, "it")

    stage.wait("2h")
    stage.recover(alive=())
    stage.recover(alive=())

    assert (run.status(), stage.state(run).offers) == ("in_doubt", {})


def test_a_repeat_that_waited_in_its_queue_past_the_window_cannot_be_claimed(stage):
    run = stage.start({"it": PUT})
    stage.begin(run, "it")
    stage.recover(alive=())
    repeat = stage.offer(run, "it")

    stage.wait("23h")

    assert stage.claim(repeat) is None


def test_an_obligation_is_reserved_from_its_release_and_for_as_long_as_it_is_in_doubt(stage):
    run = stage.start({"gate": act("a"), "it": act("b", after="gate")})
    stage.settle(stage.begin(run, "gate"))
    rival = reader(stage, run)
    stage.advance(run)

    assert rival.append(decide(rival.state, stage.now_ms), stage.node.signer.seal) is None
    stage.recover()
    held = stage.begin(run, "it")
    stage.wait("1d")
    stage.recover(alive=())

    assert stage.claim(held) is None
    assert (run.status(), run.residual(), run.show()["waves"]) == ("in_doubt", ["it"], 2)


def test_an_effect_that_no_decision_released_cannot_be_claimed(stage):
    run = stage.start({"first": act("a"), "it": act("b", after="first")})
    release = stage.offer(run, "first").release

    assert stage.claim(Held(run, altered(release, step="it"))) is None
    assert stage.claim(Held(run, dataclasses.replace(release, name="0" * 32))) is None


def test_a_deploy_that_makes_a_tool_idempotent_does_not_repeat_an_attempt_from_before(stage, folder):
    run = stage.start({"it": call("charge", card="c")})
    declared_now, stage.app = stage.app, shop(folder, idempotent=False)
    stage.begin(run, "it")

    stage.app = declared_now
    stage.recover(alive=())

    assert run.status() == "in_doubt"


def test_a_repeat_keeps_its_first_defaults_and_needs_a_tool_that_is_still_idempotent(stage, folder):
    run = stage.start({"it": call("charge", card="c")})
    stage.begin(run, "it")
    stage.recover(alive=())
    repeat = stage.offer(run, "it")

    assert stage.prepare(repeat, shop(folder, usual=7)).bound.kwargs == {"card": "c", "cents": 5}
    assert isinstance(stage.prepare(repeat, shop(folder, idempotent=False)), Unfit)


def test_what_an_unsigned_claim_froze_cannot_replace_a_released_argument_and_is_gated_again(stage):
    swapped, raised = (stage.start({"it": call("charge", card="c")}) for _ in range(2))
    stage.begin(swapped, "it", defaults={"card": "another", "cents": 5})
    stage.begin(raised, "it", defaults={"cents": 5000})
    stage.recover(alive=())

    assert stage.prepare(stage.offer(swapped, "it")).bound.kwargs == {"card": "c", "cents": 5}
    assert stage.prepare(stage.offer(raised, "it")).outcome == "refused"


def test_a_worker_that_dies_in_the_gate_leaves_nothing_in_doubt(fleet):
    app = fleet.deploy("""
        def impact(name):
            if os.environ.get("DOOMED"):
                die()
            return "operate"

        @app.tool(impact=impact)
        def pay(name: str) -> None:
            witness(name)
    """)
    run = app.start({"steps": {"it": call("pay", name="a")}}, intent="operate")
    doomed = fleet.spawn("worker", env={"DOOMED": "1"})

    eventually(lambda: doomed.process.poll() is not None)

    assert (step_of(run)["status"], step_of(run)["attempts"]) == ("pending", 0)


def test_a_death_in_a_wide_wave_puts_in_doubt_only_the_effect_that_was_begun(fleet):
    app = fleet.deploy("""
        @app.tool(impact="operate")
        def pay() -> None:
            witness("pay")
            die()
    """)
    run = app.start({"steps": {f"s{index}": call("pay") for index in range(6)}}, intent="operate")
    doomed = fleet.spawn("worker", "--concurrency", 1)

    eventually(lambda: doomed.process.poll() is not None)

    assert sum(step["attempts"] for step in run.show()["steps"].values()) == fleet.calls("pay") == 1


def test_an_approval_of_other_arguments_or_of_another_step_approves_nothing(stage):
    run = stage.start({"it": DEAR, "other": call("act", name="b", cents=900)})
    stage.ask(run, "it")
    stage.ask(run, "other")

    with pytest.raises(Refused, match="something that was not asked"):
        say(stage, reader(stage, run), Approval("it", step_of(run, "other")["waiting"]["digest"], True))
    stage.advance(run)

    assert (run.status(), stage.state(run).offers) == ("waiting", {})


def test_an_approval_covers_only_the_arguments_shown_and_the_gate_runs_again_after_it(stage, folder):
    run = stage.start({"it": DEAR})
    stage.ask(run, "it")
    run.approve("it", principal="manager")
    approved = stage.offer(run, "it")
    dearer = Held(run, altered(approved.release, args=b'{"name":"a","cents":501}'))
    stricter = shop(folder, POLICY + "  - {tools: [act], when: args.cents > 400, then: deny}\n")

    assert isinstance(stage.prepare(approved), Prepared)
    assert isinstance(stage.prepare(dearer), Ask)
    assert stage.prepare(approved, stricter).outcome == "refused"


def test_of_an_approval_and_a_rejection_that_race_the_first_in_the_ledger_stands(stage):
    run = stage.start({"it": DEAR})
    stage.ask(run, "it")
    digest, first, second = step_of(run)["waiting"]["digest"], reader(stage, run), reader(stage, run)

    assert say(stage, first, Approval("it", digest, False)) is not None
    assert say(stage, second, Approval("it", digest, True)) is None

    with pytest.raises(BadInput, match="already answered"):
        run.approve("it", principal="manager")
    stage.advance(run)
    assert run.status() == "failed"


@pytest.fixture
def parent_plan(folder):
    (folder / "child.yaml").write_text("steps: {it: {tool: put, args: {name: a}}}")
    return {"kid": {"plan": str(folder / "child.yaml")}}


def test_a_child_started_by_a_process_that_then_died_is_found_by_its_id_and_not_started_again(
    stage, parent_plan, monkeypatch
):
    with monkeypatch.context() as dying:
        dying.setattr(Family, "follow_up", lambda family, run, moved, *_, **__: family._tell(*moved.errands))
        stage.start(parent_plan, id="top")

    stage.recover()

    assert sorted(run.id for run in stage.app.runs()) == ["top", "top:kid"]
    assert step_of(stage.app.get("top"), "kid")["child"] == "top:kid"


def test_a_parent_hears_of_its_childs_end_though_the_process_that_ended_it_died(stage, parent_plan, monkeypatch):
    parent = stage.start(parent_plan, id="top")
    child = stage.app.get("top:kid")
    stage.recover()
    with monkeypatch.context() as dying:
        dying.setattr(Family, "follow_up", lambda *_, **__: None)
        stage.finish(child, "it")
    assert (child.status(), parent.status()) == ("succeeded", "running")

    stage.recover()

    assert (parent.status(), stage.is_due(parent), stage.is_due(child)) == ("succeeded", False, False)


def test_a_probe_of_a_step_in_doubt_that_no_worker_can_serve_names_its_queue(stage):
    run = stage.start({"it": call("mail", name="a")})
    stage.finish(run, "it", "raised")
    for _ in range(3):
        stage.finish(run, "it", "raised")
        stage.recover()
    assert run.status() == "in_doubt"

    # At the attempt's deadline it is probed again.
    stage.wait("1m")
    stage.recover()

    assert any('no worker serves the queue "default"' in notice for notice in run.notices())


def test_a_header_task_is_sent_a_release_only_if_it_does_not_know_it(stage):
    run = stage.start({name: act(name) for name in "abc"})
    offer = stage.state(run).offers["a"]
    take = partial(stage.ledger.take, run.ref, offer.wave, "default", 1)

    assert b'"kind":"decision"' in take(offer.position, known="another")[1]
    assert take(offer.position, known=offer.name) == (["b"], None)
    assert take() == (["c"], None)


def test_an_item_that_a_late_success_finishes_keeps_its_place_while_its_repeat_runs(stage):
    run = stage.start({"each": {"tool": "put", "args": {"name": "a"}, "for_each": [0, 1], "concurrency": 1}})
    first = stage.begin(run, "each[0]")
    stage.recover(alive=())
    repeat = stage.begin(run, "each[0]")

    stage.settle(first)
    stage.advance(run)
    assert not stage.state(run).offers

    stage.settle(repeat)
    stage.advance(run)
    assert list(stage.state(run).offers) == ["each[1]"]
    stage.finish(run, "each[1]")
    assert (run.status(), run.residual()) == ("succeeded", [])
