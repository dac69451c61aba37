"""A model plans, reflects and repairs, against a scripted server over real HTTP."""

import threading

import jsonschema
import pytest

from tests.harness import eventually
from tests.integration.workflows import ended, statuses, trial, world  # noqa: F401
from tests.scripted import CONTINUE, REFLECT, SKIP, ScriptedModel, Status, answer, give_up, run, step
from tidegate import Budget

# ruff: noqa: F811


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


def ask(trial, model, *script, **options):
    model.script += script
    return trial.ask("Do the job", model=model.name, **{"intent": "operate"} | options)


def test_a_goal_that_needs_no_tool_costs_one_model_call(trial, model):
    report = ended(ask(trial, model, answer("Four.")))

    assert (report["output"], len(model.requests)) == ("Four.", 1)


@pytest.mark.parametrize("mode", ["reflect", "nreflect", "orchestrator"])
def test_a_goal_that_needs_one_tool_costs_two_calls_each_with_a_receipt_and_its_tokens(trial, model, mode):
    report = ended(ask(trial, model, run(step("a", "look", name="x")), answer("One.", "a"), mode=mode))

    assert (report["output"], report["agent"]["cites"], len(model.requests)) == ("One.", ["a"], 2)
    counted = [report["steps"][name]["result"]["tokens_in"] for name in ("model:1", "model:2")]
    assert counted == [len(request.prompt) // 4 for request in model.requests]
    assert report["agent"]["tokens_in"] == sum(counted)


def test_the_schema_admits_right_calls_and_references_and_no_wrong_tool_or_argument(trial, model):
    ended(ask(trial, model, answer("Done.")))
    fits = jsonschema.Draft202012Validator(model.requests[0].schema).is_valid

    def proposal(tool, **args):
        return {"decision": {"reason": "", "action": "run", "steps": [{"id": "a", "tool": tool, "args": args}]}}

    assert fits(proposal("act", name="x", cents=5))
    assert fits(proposal("act", name="x", cents="${steps.b.cents}"))
    for wrong in (proposal("acts", name="x"), proposal("act", nam="x"), proposal("act", name="x", cents="five")):
        assert not fits(wrong)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ('{"decision": {"action": "run", "steps": [', "not the JSON"),
        (run(step("a", "act", name="a"), step("b", "invented")), "Use only the tools that are listed"),
        (run(step("a", "act", ["b"], name="a"), step("b", "act", ["a"], name="b")), "cycle"),
        (run(step("a", "act", name="a"), step("b", "echo", value="${errors.a}")), "write only steps.ID"),
        (run(step("a", "act", name="${[1, 2].map(x, x * 2)}")), "write only steps.ID"),
        (run(*(step(f"s{n}", "act", name=n) for n in range(11))), "At most 10 calls"),
    ],
)
def test_a_bad_proposal_gets_three_corrections_and_none_of_it_runs(trial, model, world, reply, cause):
    report = ended(ask(trial, model, lambda _: reply))

    assert "after 3 corrections" in report["error"]
    assert (len(model.requests), world.calls) == (4, [])
    assert cause in model.requests[1].prompt


def test_reflect_holds_the_next_wave_until_the_model_has_seen_the_last(trial, model, world):
    seen = []

    def replan(request):
        seen.append(list(world.calls))
        return run(step("c", "act", name="${steps.a}"), cancel=["b"])

    plan = run(step("a", "act", name="a"), step("b", "act", ["a"], name="b"))
    report = ended(ask(trial, model, plan, replan, answer("Done.", "c")))

    assert (seen, world.calls) == ([["a"]], ["a", "a#1"])
    assert (report["status"], report["steps"]["b"]["status"], report["residual"]) == ("succeeded", "skipped", [])


def test_nreflect_consults_after_n_results_and_holds_nothing_up(trial, model, world):
    def slowly(request):
        eventually(lambda: len(world.calls) == 4)
        return CONTINUE

    gate = world.hold(2)
    chain = [step(f"s{n}", "look", [f"s{n - 1}"] if n else [], name=n) for n in range(4)]
    started = ask(trial, model, run(*chain), slowly, answer("Done.", "s3"), mode="nreflect", every=2)
    eventually(lambda: len(model.requests) == 2)
    gate.set()

    assert (ended(started)["output"], len(model.requests)) == ("Done.", 3)


def test_the_orchestrators_observer_adds_steps_and_asks_for_a_reflection(trial, model, world):
    gate = world.hold("slow")
    plan = run(step("fast", "look", name="fast"), step("slow", "look", name="slow"))

    def reflect(request):
        gate.set()
        return CONTINUE

    script = plan, run(step("more", "look", name="more")), REFLECT, reflect, answer("Done.", "more")
    report = ended(ask(trial, model, *script, mode="orchestrator"))

    assert report["output"] == "Done."
    assert ["reflect" in request.actions for request in model.requests] == [False, True, True, False, False]


def test_a_repair_keeps_the_key_and_takes_over_the_failed_steps_dependents(trial, model, world):
    world.broken.add("bad")
    plan = run(step("a", "act", name="bad"), step("b", "act", name="${steps.a}"))
    report = ended(ask(trial, model, plan, run(step("a2", "act", name="good")), answer("Done.", "b"), mode="nreflect"))

    steps = report["steps"]
    assert (world.calls, report["residual"], steps["a"]["replaced_by"]) == (["good", "good#1"], [], "a2")
    assert steps["a2"]["idempotency_key"] == steps["a"]["idempotency_key"]
    assert "bad is broken" in model.requests[1].prompt


def test_a_skip_takes_the_failed_steps_dependents_with_it(trial, model, world):
    world.broken.add("bad")
    plan = run(step("a", "act", name="bad"), step("b", "act", ["a"], name="b"))
    started = ask(trial, model, plan, SKIP, answer("It could not be done."))

    assert (ended(started)["status"], statuses(started)["b"], world.calls) == ("succeeded", "skipped", [])


def test_a_replan_that_repeats_an_effect_gets_its_recorded_result(trial, model, world):
    first = run(step("a", "act", name="pay"), step("b", "act", cents=0, name="pay"))
    report = ended(ask(trial, model, first, run(step("c", "act", name="pay", about=None)), answer("Paid.", "c")))

    assert world.calls == ["pay"]
    assert {report["steps"][name]["result"] for name in "abc"} == {"pay#1"}


def test_while_an_effect_is_possibly_done_the_model_gets_no_other_call_of_its_tool(trial, model, world):
    world.shaky.add("pay")
    plan = run(step("a", "act", name="pay"), step("w", "look", name="w"), step("b", "act", ["w"], name="other"))
    started = ask(trial, model, plan, run(step("c", "act", name="pay again")), CONTINUE)
    eventually(lambda: started.status() == "in_doubt")
    assert sorted(world.calls) == ["pay", "w"]
    assert "- act(" not in model.requests[1].prompt

    model.script += [CONTINUE, answer("Done.", "a", "b")]
    started.resolve("a", done=True, result="paid")
    assert ended(started)["output"] == "Done."
    assert sorted(world.calls) == ["other", "pay", "w"]


def test_an_interjection_holds_pending_steps_until_the_model_has_taken_it_in(trial, model, world):
    gate, heard = world.hold("a"), threading.Event()

    def reflect(request):
        assert heard.wait(30)
        return run(cancel=["b"])

    plan = run(step("a", "act", name="a"), step("b", "act", ["a"], name="b"))
    started = ask(trial, model, plan, reflect, answer("Stopped.", "a"), mode="nreflect")
    eventually(lambda: world.calls)
    started.interject("Do not do b")
    gate.set()
    eventually(lambda: statuses(started)["a"] == "succeeded")
    heard.set()

    assert (ended(started)["output"], world.calls) == ("Stopped.", ["a"])
    assert "Do not do b" in model.requests[1].prompt


def test_the_model_cannot_give_up_while_budget_and_untried_tools_remain(trial, model):
    report = ended(ask(trial, model, lambda _: give_up("too hard")))

    assert (report["error"], len(model.requests)) == ("the model gave up: too hard", 4)
    assert "have not been tried: echo, look" in model.requests[1].prompt


@pytest.mark.parametrize(
    ("budget", "spent"),
    [(Budget(calls=2), "2 model calls"), (Budget(tokens=1), "1 tokens"), (Budget(time="1ms"), "0.001s")],
)
def test_a_spent_budget_ends_the_run_with_what_is_owed_and_never_as_a_success(trial, model, budget, spent):
    chain = [step(f"s{n}", "look", [f"s{n - 1}"] if n else [], name=n) for n in range(5)]
    started = ask(trial, model, run(*chain), lambda _: CONTINUE, budget=budget)
    report = ended(started)

    assert (report["status"], report["error"]) == ("failed", f"the budget of {spent} is spent")
    assert report["residual"][-1] == "s4"


def test_a_resume_renews_the_budget_and_repeats_nothing(trial, model, world):
    plan = run(step("a", "act", name="a"), step("b", "act", ["a"], name="b"), step("c", "act", ["b"], name="c"))
    started = ask(trial, model, plan, CONTINUE, CONTINUE, answer("Done.", "c"), budget=Budget(calls=2))
    assert ended(started)["residual"] == ["c"]
    started.resume()

    assert (ended(started)["output"], world.calls) == ("Done.", ["a", "b", "c"])


def test_a_rate_limit_is_waited_out_as_the_provider_asks_and_costs_no_budget(trial, model):
    started = ask(trial, model, Status(429, (("Retry-After", "600"),)), Status(503), answer("Four."))
    eventually(lambda: statuses(started).get("model:1") == "waiting")
    trial.advance("590s")
    assert len(model.requests) == 1
    trial.advance("20s")

    report = ended(started)
    assert (report["output"], report["agent"]["model_calls"]) == ("Four.", 1)


def test_every_prompt_is_under_its_cap_and_a_shortened_result_stays_whole_for_references(trial, model):
    big = "x" * 300_000
    plan = run(
        step("big", "echo", value=big),
        *(step(f"s{n}", "echo", [f"s{n - 1}"] if n else [], value="${steps.big}") for n in range(60)),
    )
    report = ended(
        ask(
            trial,
            model,
            plan,
            lambda r: answer("Done.", "s59") if "continue" not in r.actions else CONTINUE,
            mode="nreflect",
            every=20,
            budget=Budget(prompt=6000),
        )
    )

    assert report["steps"]["s59"]["result"] == big
    assert max(len(request.prompt) for request in model.requests) <= 6000
    assert "shortened from 300011 characters" in model.requests[-1].prompt


def test_a_model_that_only_repeats_itself_must_answer_or_give_up(trial, model):
    script = run(step("a", "echo", value=1)), run(step("b", "echo", value=1)), answer("One.", "a")

    assert ended(ask(trial, model, *script))["output"] == "One."
    assert ["run" in request.actions for request in model.requests] == [True, True, False]


def test_a_workers_settings_reach_the_model_and_a_wrong_one_is_named(trial, model, monkeypatch):
    monkeypatch.setenv("TIDEGATE_MODEL_SETTINGS", '{"temperature": 0, "max_tokens": 50}')
    ended(ask(trial, model, answer("Four.")))
    assert (model.requests[0].body["temperature"], model.requests[0].body["max_tokens"]) == (0, 50)

    monkeypatch.setenv("TIDEGATE_MODEL_SETTINGS", '{"temprature": 0}')
    assert "temprature" in ended(ask(trial, model))["error"]
