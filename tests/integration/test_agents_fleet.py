"""A model's run on real processes: kills, queues, the command line and `tidegate chaos`."""

import json
import threading

import pytest

import tidegate
from tests.harness import ended, eventually
from tests.integration.test_agents import model  # noqa: F401
from tests.scripted import CONTINUE, answer, run, step

# ruff: noqa: F811

TOOLS = """
@app.tool(impact="observe")
def look(name: str) -> str:
    witness(name)
    if name == "broken":
        raise Fail("it is broken")
    if name == "held":
        hold(name)
    return name

@app.tool(impact="operate", idempotent=True)
def put(name: str) -> str:
    witness(f"put {name}")
    time.sleep(0.01)
    return name
"""
KEY = "sk-not-a-real-key"


def test_a_run_waits_for_the_model_queue_hears_a_signal_and_pays_for_no_finished_call_again(fleet, model, monkeypatch):
    fleet.deploy(TOOLS)
    fleet.spawn("continuation")
    tools = fleet.worker("--queues", "default")
    for name, value in fleet.settings.environment().items():
        monkeypatch.setenv(name, value)
    thinking = threading.Event()
    plan = run(step("a", "put", name="a"), step("b", "look", ["a"], name="held"))
    model.script += [plan, lambda _: thinking.wait(60) and CONTINUE, CONTINUE, answer("Done.", "b")]
    client = tidegate.connect("shop")
    started = client.ask("Do the job", model=model.name, mode="nreflect", intent="operate")
    assert any('no worker serves the queue "model"' in notice for notice in started.notices())

    keys = {"OPENAI_BASE_URL": model.base, "OPENAI_API_KEY": KEY}
    first = fleet.worker("--queues", "model", env=keys)
    eventually(lambda: fleet.calls("held"))
    fleet.cli("signal", started.id, "interject", "--data", '"Be brief"')
    eventually(lambda: len(model.requests) == 2)
    for worker in (first, tools):
        worker.kill()
    thinking.set()
    fleet.spawn("worker", env=keys)
    eventually(lambda: len(model.requests) == 3 and fleet.calls("held") == 2)
    fleet.let_go("held")

    report = ended(started)
    assert [report["steps"][f"model:{n}"]["attempts"] for n in (1, 2, 3)] == [1, 2, 1]
    assert (report["output"], len(model.requests), fleet.calls("put a")) == ("Done.", 4, 1)
    assert "Be brief" in model.requests[2].prompt
    assert KEY in str(model.requests[0].headers)
    assert KEY not in fleet.logs() + json.dumps(report)
    assert "Be brief" not in fleet.logs()
    client.close()


def test_ask_prints_an_inert_answer_with_its_citations_or_what_is_known_and_owed(embedded, model):
    embedded.deploy(TOOLS)
    plan = run(step("a", "look", name="x"))
    model.script += [plan, answer('It is "é".\n\x1b[2JBye', "a")]
    model.script += [run(step("a", "look", name="x"), step("b", "look", ["a"], name="y"))]
    asked = embedded.cli("ask", "Look", "--model", model.name, "--id", "r")
    shown = embedded.cli("show", "r").stdout
    spent = embedded.cli("ask", "Look", "--model", model.name, "--budget", "calls=1", status=1)

    assert asked.stdout == 'It is "é".\n\\x1b[2JBye\n\nIt rests on:\n  a: look {"name": "x"}\n'
    assert all(text in shown for text in ("goal: Look", "plan: run a", "2 calls", asked.stdout))
    assert spent.stderr.endswith('Known:\n  a: look {"name": "x"} -> x\nOwed: b, the answer\n')


def stateless(request):
    """Plans, repairs, proposes an effect that is already done, and answers: all from the prompt alone."""
    if "- first:" not in request.prompt:
        reads = step("read", "look", ["first"], name="broken")
        return run(step("first", "put", name="a"), reads, step("second", "put", name="${steps.read}"))
    if "skip" in request.actions:
        return run(step("mended", "look", name="b"))
    if "continue" in request.actions:
        return CONTINUE
    return answer("Done.", "again") if "- again:" in request.prompt else run(step("again", "put", name="a"))


@pytest.mark.parametrize("mode", ["reflect", "nreflect", "orchestrator"])
def test_chaos_over_a_models_run_repeats_and_loses_nothing(embedded, model, mode):
    embedded.deploy(TOOLS)
    model.script.append(stateless)
    options = "--mode", mode, "--intent", "operate", "--runs", 4, "--faults", 3, "--seed", 4
    report = embedded.json("chaos", "--ask", "Do the job", "--model", model.name, *options)

    assert report["violations"] == []
    assert (report["runs"]["succeeded"], report["effects"]["total"]) == (4, 8), report


def test_chaos_takes_a_plan_or_a_goal(embedded):
    embedded.deploy(TOOLS)

    assert "either a plan" in embedded.cli("chaos", "--intent", "observe", status=2).stderr
    assert "needs --model" in embedded.cli("chaos", "--ask", "Go", "--intent", "observe", status=2).stderr
