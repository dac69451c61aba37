"""The audit tells what became of each call, in order, and a limit is quoted and recognised as it was declared."""

import itertools
import time

import pytest

from tests import scripted
from tests.harness import call
from tests.integration.test_agents import ask, model  # noqa: F401
from tests.integration.test_governance import APPROVAL, FUNDS, bank, events, read, take, under  # noqa: F401
from tests.integration.test_open_runs import raised
from tests.integration.workflows import ended, make_app, world  # noqa: F401
from tests.scripted import answer, step
from tidegate import InDoubt, Pending, Refused
from tidegate.cli.audit import describe_audit
from tidegate_workers.trial_time import Clock

# ruff: noqa: F811


@pytest.fixture(params=[0, -1], ids=["all in one millisecond", "as the clock is set back"])
def odd_clock(request, monkeypatch):
    start_us, readings = time.time_ns() // 1000, itertools.count()
    monkeypatch.setattr(Clock, "now_us", lambda clock: start_us + clock.ahead_us + request.param * 100 * next(readings))


@pytest.mark.usefixtures("odd_clock")
def test_each_approval_is_listed_with_the_read_that_its_giver_was_shown(under, bank):
    with under(FUNDS, APPROVAL) as (trial, run):
        read(run)
        name = raised(Pending, run.call, *take(5)).step
        for cents in (900, 1000, 1000):
            bank.cents["a"] = cents
            run.approve(name, principal="boss")
            trial.settle()

        assert bank.effects == [5]
        assert [event["evidence"][0]["result"]["read"] for event in events(run, "approved")] == [1, 2, 3]


def test_a_request_that_nobody_answered_is_listed_as_expired(under):
    with under(APPROVAL) as (trial, run):
        raised(Pending, run.call, *take(5))
        trial.advance("2h")

        assert [event["reason"] for event in events(run, "lapsed")] == ["the request for approval expired"]


def kinds(run):
    return [event["event"] for event in run.show()["audit"]]


PAY = call("withdraw", source="a", cents=5)
UNDONE = {"first": call("freeze") | {"undo": call("thaw")}}
LOOK_THEN_PAY = {"look": call("balance", account="a"), "pay": PAY | {"after": "look"}}


@pytest.mark.parametrize("ending", ["lapsed", "rejected"])
@pytest.mark.parametrize(
    ("steps", "asked", "rules"),
    [
        (LOOK_THEN_PAY, "pay", FUNDS),
        (UNDONE | LOOK_THEN_PAY | {"look": LOOK_THEN_PAY["look"] | {"after": "first"}}, "pay", FUNDS),
        (UNDONE | {"pay": PAY | {"for_each": [1], "after": "first"}}, "pay[0]", ""),
    ],
    ids=["other evidence", "a read that is made again", "items that are made again"],
)
def test_a_resume_only_adds_to_the_audit(under, bank, steps, asked, rules, ending):
    with under(rules, APPROVAL) as (trial, _):
        run = trial.start({"steps": steps}, intent="operate")
        trial.settle()
        trial.advance("2h") if ending == "lapsed" else run.reject(asked, principal="boss")
        before = ended(run)["audit"]
        bank.cents["a"] = 700
        run.resume()
        trial.settle()

        assert run.show()["audit"][:2] == before
        assert kinds(run)[1] == ending
        assert kinds(run).count("lapsed") == (ending == "lapsed")
        assert len(kinds(run)) == 3


def test_an_undo_that_is_made_twice_is_listed_twice(under, bank):
    steps = {"first": call("freeze") | {"undo": PAY}, "look": call("balance", account="a") | {"after": "first"}}
    bank.down = True
    with under(APPROVAL) as (trial, _):
        run = trial.start({"steps": steps}, intent="operate")
        trial.settle()
        run.approve("first:undo", principal="boss")
        ended(run)
        run.resume()
        trial.settle()

        assert kinds(run) == ["needs_approval", "approved", "allowed", "needs_approval"]


@pytest.mark.parametrize("waiting", [{"approval": "Go?"}, PAY])
def test_a_request_that_outlasts_its_steps_deadline_is_listed_as_lapsed(under, waiting):
    with under(APPROVAL) as (trial, _):
        run = trial.start({"steps": {"it": waiting | {"deadline": "10m"}}}, intent="operate")
        trial.advance("11m")

        assert ["deadline of 600s" in event["reason"] for event in events(run, "lapsed")] == [True]


@pytest.mark.parametrize("contract", [None, {"obligations": {"it": {"tool": "freeze", "args": {"account": "a"}}}}])
def test_a_models_second_call_of_an_effect_is_listed_as_a_repeat(under, model, contract):
    proposals = (scripted.run(step(name, "freeze", account="a")) for name in "ab")
    with under() as (trial, _):
        run = ask(trial, model, *proposals, answer("Frozen.", "a"), contract=contract)
        ended(run)

        assert [(event["step"], event["reason"]) for event in events(run, "repeat")] == [("b", "a")]


def test_who_resolved_a_doubt_is_listed(under):
    with under() as (trial, run):
        trial.crash("freeze:1")
        raised(InDoubt, run.call, "freeze")
        run.resolve("freeze:1", done=True, principal="boss")

        assert [(event["by"], event["reason"]) for event in events(run, "resolved")] == [("boss", "it was done")]


@pytest.mark.usefixtures("odd_clock")
def test_a_call_that_was_stopped_says_so_and_keeps_its_place_after_a_resume(under):
    with under(APPROVAL, "budgets: [{effects: 0, tools: [thaw]}, {rejections: 0}]") as (trial, run):
        raised(Pending, run.call, *take(5))
        raised(Refused, run.call, "thaw")
        ended(run)
        assert run.history()[0].error == "it was skipped"
        run.resume()
        trial.settle()

        assert [(event["step"], event["event"]) for event in run.show()["audit"]] == [
            ("withdraw:1", "proposed"),
            ("withdraw:1", "needs_approval"),
            ("thaw:2", "proposed"),
            ("thaw:2", "refused"),
            ("withdraw:1", "needs_approval"),
        ]


@pytest.fixture
def limited(world):
    app = make_app(world)
    app.limit("sla", about="availability", at_least=99.99999, unit="%", source="the terms")
    app.limit("max_latency", about="checkout latency", under=1234.567, unit="ms", source="the terms")
    app.limit("hot", about="CPU", under=70, unit="%", source="the runbook")
    with app.test() as running:
        yield running


def recommend(text):
    criteria = {"success": ["sla"], "stop": ["max_latency"]}
    return {"action": "recommend", "steps": [step("r", "put", name="x")], "answer": text} | criteria


def test_a_limit_is_never_rounded(limited, model):
    text = ask(limited, model, recommend("Do it.")).result(30)

    for quoted in ("availability at least 99.99999%", "checkout latency under 1234.567 ms"):
        assert quoted in text
        assert quoted in model.requests[0].prompt


def test_a_criterion_needs_its_limits_subject_by_name_or_in_words_however_short(limited, model):
    prose = "Stop if max_latency is over 1234.567 ms. Stop if CPU is over 70%. Stop if errors on photos are over 70%."
    text = ask(limited, model, lambda _: recommend(prose)).result(30)

    assert text.startswith(prose.removesuffix(".") + " [unsupported].")


def test_the_printed_audit_has_the_reply_that_was_sent_back_and_the_plan_that_was_recommended(limited, model, capsys):
    describe_audit(ended(ask(limited, model, "no \x1b[2J plan", recommend("Do it.")))["audit"])
    printed = capsys.readouterr().out

    assert r"it said no \x1b[2J plan" in printed
    assert 'recommends put {"name": "x"}' in printed
