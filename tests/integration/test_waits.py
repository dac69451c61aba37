"""Timers, signals, approvals and deadlines."""

from datetime import timedelta

import pytest

from tests.harness import eventually
from tests.integration.workflows import act, begin, echo, ended, look, make_app, statuses, trial, world  # noqa: F401
from tidegate import BadInput, Refused

# ruff: noqa: F811

POLICY = """
scopes:
  all: {tools: [echo, act, put]}
principals:
  clerk: {scopes: [all], max_intent: operate}
  manager: {scopes: [all], max_intent: operate}
  director: {}
rules:
  - {tools: [act], when: args.cents > 100, then: approve, by: [manager, director], expires: 1h}
  - {tools: [act], when: args.cents > 9000, then: approve, by: [director]}
"""


@pytest.fixture
def governed(world, tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    with make_app(world, tmp_path / "policy.yaml").test() as running:
        yield running


def submit(governed, steps, principal="clerk"):
    run = governed.start({"steps": steps}, intent="operate", principal=principal)
    assert governed.settle()
    return run


def pay(cents, **keys):
    return {"tool": "act", "args": {"name": "pay", "cents": cents}, **keys}


def test_a_sleep_ends_at_its_time_and_not_before(trial, world):
    moment = (trial.now + timedelta(days=3)).isoformat()
    run = begin(trial, {"nap": {"sleep": "2h"}, "a": act("a", after="nap"), "long": {"sleep": moment, "after": "a"}})

    trial.advance("119m")
    assert (run.status(), world.calls) == ("waiting", [])
    trial.advance("1m")
    assert (run.status(), world.calls) == ("waiting", ["a"])
    trial.advance("3d")
    assert run.status() == "succeeded"


def test_an_advance_reaches_the_end_of_sleeps_that_add_up_to_it_on_however_fast_a_machine(world, monkeypatch):
    monkeypatch.setattr(
        "tidegate_workers.trial_time.Clock.now_us", lambda clock: 1_800_000_000 * 10**6 + clock.ahead_us
    )
    with make_app(world).test() as frozen:
        run = begin(
            frozen, {"a": {"sleep": "1d"}, "b": {"sleep": "1d", "after": "a"}, "c": {"sleep": "1d", "after": "b"}}
        )
        frozen.advance("3d")

        assert run.status() == "succeeded"


@pytest.mark.parametrize(("value", "cause"), [(5, "has no unit"), ("2030-01-01T09:00", "has no time zone")])
def test_a_sleep_that_is_ambiguous_is_refused_whether_written_or_computed(trial, value, cause):
    with pytest.raises(BadInput, match=cause):
        trial.start({"steps": {"nap": {"sleep": value}}})
    assert cause in ended(begin(trial, {"value": echo(value), "nap": {"sleep": "${steps.value}"}}))["error"]


def test_signals_that_come_early_are_kept_and_each_is_delivered_once_in_order(trial):
    steps = {
        "nap": {"sleep": "1h"},
        "one": {"signal": "paid", "after": "nap"},
        "two": {"signal": "paid", "after": "one"},
        "three": {"signal": "paid", "after": "two"},
    }
    run = begin(trial, steps, ["${steps.one}", "${steps.two}", "${steps.three}"])
    run.signal("paid", {"cents": 9007199254740993})
    run.signal("paid", "${inputs}")
    trial.advance("1h")

    assert statuses(run)["three"] == "waiting"
    run.signal("paid")
    assert ended(run)["output"] == [{"cents": 9007199254740993}, "${inputs}", None]


def test_a_word_that_makes_no_sense_names_the_cause_and_changes_nothing(trial):
    run = begin(trial, {"wait": {"signal": "paid"}, "ok": {"approval": "Go?", "after": "wait"}})
    before = run.show()["frontier"]
    for say, cause in [
        (lambda: run.signal("payd"), 'Did you mean "paid"'),
        (lambda: run.signal("paid", {"at": float("nan")}), "at"),
        (lambda: run.approve("ok"), "not waiting for an approval: it is pending"),
        (lambda: run.approve("okk"), 'Did you mean "ok"'),
        (run.resume, "only a failed run"),
    ]:
        with pytest.raises(BadInput, match=cause):
            say()
    assert run.show()["frontier"] == before

    run.signal("paid")
    run.approve("ok")
    before = ended(run)["frontier"]
    for say in (lambda: run.signal("paid"), lambda: run.approve("ok"), run.cancel):
        with pytest.raises(BadInput, match="has finished"):
            say()
    assert run.show()["frontier"] == before


def test_a_pending_approval_holds_up_no_other_branch(trial, world):
    run = begin(trial, {"ask": {"approval": "Go?"}, "fast": act("fast"), "next": act("next", after="fast")})

    assert (run.status(), world.calls) == ("waiting", ["fast", "next"])


def test_approving_one_of_two_twice_leaves_the_other_waiting(trial):
    run = begin(trial, {"n": echo(7), "one": {"approval": "Pay ${steps.n}?"}, "two": {"approval": "Pay ${steps.n}?"}})
    assert run.show()["steps"]["one"]["waiting"]["text"] == "Pay 7?"
    run.approve("one", principal="ops", note="fine")
    with pytest.raises(BadInput, match="ops has already answered"):
        run.approve("one", principal="ops")

    steps = run.show()["steps"]
    assert (steps["one"]["result"]["by"], steps["one"]["result"]["note"]) == ("ops", "fine")
    assert (steps["two"]["status"], run.status()) == ("waiting", "waiting")


def test_an_approval_honours_by_and_a_rejection_fails_the_step(trial, world):
    run = begin(trial, {"ask": {"approval": "Go?", "by": ["manager"]}, "a": act("a", after="ask")})
    with pytest.raises(Refused, match="manager may"):
        run.approve("ask")
    run.reject("ask", principal="manager", note="too dear")

    assert "rejected by manager: too dear" in ended(run)["error"]
    assert world.calls == []


def test_a_deadline_counts_waiting_and_a_late_signal_or_approval_does_not_count(trial):
    steps = {
        "paid": {"signal": "paid", "deadline": "1h", "on_failure": "continue"},
        "ask": {"approval": "Go?", "deadline": "1h", "on_failure": "continue"},
        "nap": {"sleep": "2h"},
    }
    run = begin(trial, steps, ["${errors.paid}", "${status.ask}"])
    trial.advance("61m")
    run.signal("paid")
    with pytest.raises(BadInput, match="it is failed"):
        run.approve("ask")
    trial.advance("1h")

    assert ended(run)["output"] == ["its deadline of 3600s passed", "failed"]


def test_a_plans_deadline_withdraws_waits_and_gives_up_reads_but_runs_always_steps(trial, world):
    world.hold("slow")
    steps = {"nap": {"sleep": "1d"}, "slow": look("slow"), "last": act("last", after=["nap", "slow"], join="always")}
    run = trial.start({"steps": steps, "deadline": "5m"}, intent="operate")
    eventually(lambda: world.calls)
    trial.advance("5m")

    assert ended(run)["error"] == "the deadline of 300s passed"
    assert statuses(run) == {"nap": "skipped", "slow": "failed", "last": "succeeded"}


def test_a_deadline_never_hides_an_effect_that_was_done(trial, world):
    gate = world.hold("slow")
    run = trial.start({"steps": {"slow": act("slow", deadline="10s")}, "output": "${steps.slow}"}, intent="operate")
    eventually(lambda: world.calls)
    trial.advance("20s")
    assert run.status() == "running"
    gate.set()

    assert ended(run)["output"] == "slow#1"


@pytest.mark.parametrize("after", [90, "90", "90s", timedelta(seconds=90)])
def test_retry_after_waits_as_long_as_the_provider_asked(trial, world, after):
    from tidegate import Retry

    assert Retry(after=after).after_ms == 90_000
    run = begin(trial, {"it": {"tool": "throttled", "args": {"after": 90}}}, "${steps.it}")
    trial.advance("85s")
    assert len(world.calls) == 1
    trial.advance("5s")
    assert run.status() == "succeeded"


def test_a_rule_shows_the_exact_arguments_and_its_approval_covers_that_one_call(governed, world):
    run = submit(governed, {"small": pay(100), "one": pay(500), "two": pay(500)})
    waiting = run.show()["steps"]["one"]["waiting"]
    assert waiting["args"] == {"name": "pay", "cents": 500, "about": None}
    with pytest.raises(BadInput, match="other than what was shown"):
        run.approve("one", principal="manager", digest="0" * 32)

    run.approve("one", principal="manager", digest=waiting["digest"])
    governed.settle()
    assert statuses(run) == {"small": "succeeded", "one": "succeeded", "two": "waiting"}
    assert [given["by"] for given in run.show()["steps"]["one"]["approvals"]] == ["manager"]
    run.reject("two", principal="director")
    assert "rejected by director" in ended(run)["error"]
    assert len(world.calls) == 2


def test_under_a_policy_neither_the_submitter_nor_a_stranger_may_approve(governed):
    run = submit(governed, {"pay": pay(500), "ask": {"approval": "Go?"}}, principal="manager")
    for step in ("pay", "ask"):
        with pytest.raises(Refused, match="their own run"):
            run.approve(step, principal="manager")
        with pytest.raises(Refused):
            run.approve(step)
        run.approve(step, principal="director")
    assert ended(run)["status"] == "succeeded"


def test_an_approval_step_never_satisfies_a_rule(governed, world):
    run = submit(governed, {"ask": {"approval": "Pay 500?", "by": ["manager"]}, "pay": pay(500, after="ask")})
    run.approve("ask", principal="manager")
    governed.settle()

    assert (statuses(run)["pay"], world.calls) == ("waiting", [])


def test_each_rule_that_matches_needs_its_own_approver(governed, world):
    run = submit(governed, {"pay": pay(10_000)})
    run.approve("pay", principal="manager")
    governed.settle()
    assert (run.show()["steps"]["pay"]["waiting"]["by"], world.calls) == (("director",), [])

    run.approve("pay", principal="director")
    assert ended(run)["status"] == "succeeded"


def test_a_rules_request_expires(governed, world):
    run = submit(governed, {"pay": pay(500)})
    governed.advance("1h")

    assert "request for approval expired" in ended(run)["error"]
    assert world.calls == []


def test_an_approval_that_nobody_could_give_refuses_the_plan(governed):
    with pytest.raises(Refused, match="needs an approver"):
        submit(governed, {"ask": {"approval": "Go?", "by": ["clerk"]}})


def test_a_principal_whom_the_policy_does_not_know_may_say_nothing(governed):
    run = submit(governed, {"paid": {"signal": "paid"}})
    for say in (lambda: run.signal("paid", principal="stranger"), lambda: run.cancel(principal="stranger")):
        with pytest.raises(Refused, match='does not know the principal "stranger"'):
            say()
    run.signal("paid", principal="director")

    assert ended(run)["status"] == "succeeded"
