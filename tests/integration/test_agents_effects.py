"""No replan, repair, cancel or interjection repeats an effect, or leaves a model's run stuck or wrongly succeeded."""

import threading
import time
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

from tests.harness import eventually
from tests.integration.test_agents import ask, model  # noqa: F401
from tests.integration.workflows import ended, make_app, statuses, trial, world  # noqa: F401
from tests.scripted import CONTINUE, SKIP, Status, answer, give_up, run, step
from tidegate import Budget
from tidegate.kernel.helm import Spending
from tidegate.ledger.store import Ledger

# ruff: noqa: F811


class Order(BaseModel):
    cents: int
    id: str = Field(default_factory=lambda: uuid4().hex)


def throttled(id, pause, *after):
    return step(id, "throttled", after) | {"args": {"after": pause}}


def test_a_random_default_makes_neither_one_effect_two_nor_two_effects_one(world, model):
    app = make_app(world)

    @app.tool(impact="operate")
    def place(order: Order) -> None:
        world.calls.append(order.cents)

    plan = run(*(step(f"s{n}", "place", order={"cents": cents}) for n, cents in enumerate((5, 7, 5))))
    with app.test() as trial:
        ended(ask(trial, model, plan, answer("Placed.", "s0")))

    assert sorted(world.calls) == [5, 7]


def test_a_call_that_failed_and_was_replaced_does_not_share_its_key_with_the_replacement(trial, model, world):
    def mended(request):
        world.broken.clear()
        return run(step("again", "put", name="x"))

    world.broken.add("x")
    script = run(step("a", "put", name="x")), run(step("b", "put", name="y")), mended, answer("Done.", "b")
    report = ended(ask(trial, model, *script))

    assert (world.calls, len({key for _, key in world.keys}), report["notices"]) == (["y", "x"], 2, [])


@pytest.mark.parametrize("need", ["a", "waiter"])
def test_a_second_repair_cannot_wait_for_what_waits_for_it(trial, model, world, need):
    world.broken.add("bad")
    plan = run(step("a", "look", name="bad"), step("waiter", "echo", value="${steps.a}"))
    repairs = run(step("b", "look", name="bad")), run(step("c", "echo", [need])), run(step("c", "echo", value=1))
    report = ended(ask(trial, model, plan, *repairs, answer("One.", "waiter"), mode="nreflect"))

    assert f'A repair cannot use "{need}"' in model.requests[3].prompt
    assert report["steps"]["waiter"]["result"] == 1


def test_a_run_does_not_succeed_while_an_effect_is_possibly_done(trial, model, world):
    world.shaky.add("pay")
    started = ask(trial, model, run(step("a", "act", name="pay")), answer("Paid."), CONTINUE)
    eventually(lambda: started.status() == "in_doubt")
    assert "tidegate resolve" in started.notices()[0]

    world.shaky.clear()
    model.script += [run(step("b", "act", name="pay")), answer("Paid.", "b")]
    trial.advance("2m")
    started.resolve("a", absent=True)
    assert (ended(started)["output"], world.calls) == ("Paid.", ["pay", "pay"])


def test_a_retry_is_held_while_another_call_of_its_tool_is_in_doubt(trial, model, world):
    trial.crash("a", "before_effect")
    gate = world.hold("w")
    plan = run(throttled("b", "1m"), step("w", "look", name="w"), throttled("a", 0, "w"))
    started = ask(trial, model, plan, lambda request: CONTINUE, mode="nreflect")
    eventually(lambda: statuses(started).get("b") == "waiting")
    gate.set()
    eventually(lambda: statuses(started).get("a") == "in_doubt")
    trial.advance("2m")

    assert started.status() == "in_doubt"
    assert started.show()["steps"]["b"]["attempts"] == 1


def test_an_answer_is_not_taken_if_an_effect_came_while_the_model_thought(trial, model, world):
    def stale(request):
        gate.set()
        eventually(lambda: "paid" in world.calls)
        return answer("Nothing was paid.", "fast")

    gate = world.hold("slow")
    plan = run(step("fast", "echo"), step("slow", "look", name="slow"), step("pay", "act", ["slow"], name="paid"))

    def in_the_end(request):
        return answer("Paid.", "pay") if "answer" in request.actions else CONTINUE

    assert ended(ask(trial, model, plan, stale, in_the_end, mode="nreflect", every=1))["output"] == "Paid."


def test_a_correction_may_answer_from_an_effect_that_ended_meanwhile(trial, model, world):
    def garbled(request):
        gate.set()
        eventually(lambda: statuses(trial.runs()[0])["pay"] == "succeeded")
        return "{"

    gate = world.hold("pay")
    plan = run(step("fast", "echo"), step("pay", "act", name="pay"))
    started = ask(trial, model, plan, garbled, answer("Paid.", "pay"), mode="nreflect", every=1)

    assert ended(started)["output"] == "Paid."


def test_an_early_answer_does_not_wait_for_a_read(trial, model, world):
    world.hold("slow")
    plan = run(step("fast", "echo"), step("slow", "look", name="slow"))
    started = ask(trial, model, plan, answer("Enough.", "fast"), mode="nreflect", every=1)

    assert (ended(started)["output"], statuses(started)["slow"]) == ("Enough.", "skipped")


def test_an_interjection_holds_and_cancels_a_step_that_is_about_to_try_again(trial, model, world):
    started = ask(trial, model, run(throttled("a", "1m")), Status(429, (("Retry-After", "300"),)))
    model.script += [run(cancel=["a"]), answer("Stopped.")]
    eventually(lambda: statuses(started).get("a") == "waiting")
    started.interject("Stop")
    eventually(lambda: statuses(started).get("model:2") == "waiting")
    trial.advance("10m")

    assert (ended(started)["output"], world.calls) == ("Stopped.", ["throttled"])


def test_every_interjection_is_seen_whole_and_outdates_giving_up(trial, model):
    messages, said = [f"{n}" * 790 for n in range(4)], threading.Event()
    script = lambda _: said.wait(30) and give_up("no"), lambda _: answer("Heard.")
    started = ask(trial, model, *script, budget=Budget(prompt=4000, replans=0))
    eventually(lambda: model.requests)
    for message in messages:
        started.interject(message)
    said.set()

    assert ended(started)["output"] == "Heard."
    assert all(any(message in request.prompt for request in model.requests) for message in messages)


def test_a_cancel_while_the_model_thinks_runs_none_of_its_advice(trial, model, world):
    cancelled = threading.Event()
    started = ask(trial, model, lambda _: cancelled.wait(30) and run(step("a", "act", name="a")))
    eventually(lambda: model.requests)
    started.cancel()
    cancelled.set()

    assert (ended(started)["status"], trial.settle(), world.calls) == ("cancelled", True, [])


def test_a_model_that_was_urged_on_with_its_last_replan_may_use_it(trial, model):
    script = run(step("a", "echo")), give_up("no"), run(step("b", "look", name="b")), answer("One.", "b")

    assert ended(ask(trial, model, *script, budget=Budget(replans=1)))["output"] == "One."


@pytest.mark.parametrize(("budget", "spent"), [(Budget(steps=3), "3 steps"), (Budget(replans=2), "2 replans")])
def test_endless_replans_spend_the_budget(trial, model, budget, spent):
    report = ended(
        ask(
            trial,
            model,
            lambda _: run(step(f"s{len(model.requests)}", "echo", value=len(model.requests))),
            budget=budget,
        )
    )

    assert (report["error"], len(model.requests)) == (f"the budget of {spent} is spent", 4)


def test_an_observer_whose_budget_is_spent_is_no_longer_called(trial, model):
    def advise(request):
        return answer("Done.", "s4") if "answer" in request.actions else CONTINUE

    chain = [step(f"s{n}", "echo", [f"s{n - 1}"] if n else []) for n in range(5)]
    report = ended(ask(trial, model, run(*chain), advise, mode="orchestrator", budget=Budget(observations=1)))

    assert list(report["agent"]["roles"].values()) == ["plan", "observe", "reflect"]


def test_one_obligation_gets_three_repairs(trial, model, world):
    def advise(request):
        return answer("It is broken.") if "answer" in request.actions else retry(request)

    def retry(request):
        return run(step(f"s{len(model.requests)}", "look", name="bad"))

    world.broken.add("bad")
    report = ended(ask(trial, model, retry, advise))

    assert list(report["agent"]["roles"].values()) == ["plan", "repair", "repair", "repair", "reflect"]


def test_a_providers_outage_a_backoff_and_a_receipts_delay_cost_no_time(trial, model, world, monkeypatch):
    settle = Ledger.settle

    def after_an_outage(*arguments, **options):
        trial._clock.ahead_us += 20_000_000
        return settle(*arguments, **options)

    def hanging(request):
        time.sleep(0.3)
        return Status(503)

    world.broken.add("bad")
    monkeypatch.setattr(Ledger, "settle", after_an_outage)
    plan = run(throttled("a", "1h"), step("b", "look", ["a"], name="bad"))
    started = ask(trial, model, hanging, plan, SKIP, answer("Done.", "a"), mode="nreflect", budget=Budget(time="15s"))
    eventually(lambda: model.requests)
    eventually(lambda: trial.advance("2h") or started.status() != "running")

    assert ended(started)["output"] == "Done."


def test_time_is_counted_once_in_whatever_order_receipts_come():
    spent = Spending()
    for span in ((100, 110), (0, 10), (50, 60), (5, 20), (55, 105)):
        spent.work(*span)

    assert spent.time_ms == 20 + 60
