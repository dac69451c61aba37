"""The commands by which a person steers a run, on real processes."""

import json

import pytest

from tests.harness import call, eventually, reaches, shared_fleet

TOOLS = """
from typing import Any

@app.tool(impact="observe")
def echo(value: Any = None) -> Any:
    return value

@app.tool(impact="operate", timeout="2s")
def act(name: str) -> str:
    if (HERE / f"broken-{name}").exists():
        raise Fail(f"{name} is broken")
    witness(name)
    return name

@app.tool(impact="operate", queue="elsewhere")
def far(name: str) -> None:
    witness(name)
"""


@pytest.fixture(scope="module")
def shop():
    with shared_fleet(TOOLS) as fleet:
        fleet.continuation()
        fleet.worker("--queues", "default")
        yield fleet


def plan(fleet, name, steps, **more):
    return fleet.write(f"{name}.json", json.dumps({"steps": steps, **more}))


def undoable(name, **keys):
    return call("act", name=name) | {"undo": call("act", name=f"un-{name}"), **keys}


def test_with_nothing_running_each_command_moves_the_run_as_far_as_it_can_go(embedded):
    embedded.deploy(TOOLS)
    steps = {
        "each": undoable("${item}", for_each=["a", "b"]),
        "nap": {"sleep": "100ms", "after": "each"},
        "kid": {"plan": {"steps": {"ok": {"approval": "Go on?"}}}, "after": "nap"},
        "paid": {"signal": "paid", "after": "kid"},
        "last": call("act", name="${steps.paid.to}"),
    }
    path = plan(embedded, "p", steps, output="${steps.last}")

    assert "tidegate show r:kid" in embedded.cli("run", path, "--intent", "operate", "--id", "r", status=3).stderr
    embedded.cli("signal", "r", "paid", "--data", '{"to": "c"}')
    embedded.cli("approve", "r:kid", "ok")
    assert embedded.json("wait", "r")["output"] == "c"
    assert [embedded.calls(name) for name in ("a", "b", "c", "un-a")] == [1, 1, 1, 0]
    eventually(lambda: not embedded.processes(), "the end of every process")


def test_a_rejection_undoes_and_a_resume_asks_again(shop, name):
    steps = {"first": undoable(name), "ok": {"approval": "Go on?", "by": ["manager"], "after": "first"}}
    assert "Go on?" in shop.cli("run", plan(shop, name, steps), "--intent", "operate", "--id", name, status=3).stderr
    shop.cli("reject", name, "ok", status=1)
    shop.cli("reject", name, "ok", "--as", "manager", "--note", "not today")
    report = shop.json("wait", name, status=1)
    assert ("not today" in report["error"], report["steps"]["first"]["status"]) == (True, "undone")

    shop.cli("resume", name)
    digest = reaches(shop.app.get(name), "waiting")["steps"]["ok"]["waiting"]["digest"]
    assert "other than what was shown" in (
        shop.cli("approve", name, "ok", "--as", "manager", "--digest", "0", status=2).stderr
    )
    shop.cli("approve", name, "ok", "--as", "manager", "--digest", digest)
    shop.app.get(name).result(60)
    assert (shop.calls(name), shop.calls(f"un-{name}")) == (2, 1)


@pytest.mark.parametrize(("options", "undos"), [((), 1), (("--no-undo",), 0)])
def test_a_cancel_reaches_a_sleeping_child(shop, name, options, undos):
    kid = {"steps": {"first": undoable(name), "nap": {"sleep": "1h", "after": "first"}}}
    run = shop.app.start({"steps": {"kid": {"plan": kid}}}, intent="operate", id=name)
    reaches(run, "waiting")
    shop.cli("cancel", name, *options)

    assert f"run {name} was cancelled by local" in shop.cli("wait", name, status=1).stderr
    assert shop.calls(f"un-{name}") == undos


def test_a_step_that_is_queued_when_its_run_is_cancelled_never_starts(shop, name):
    run = shop.app.start({"steps": {"a": call("far", name=name)}}, intent="operate")
    assert shop.json("cancel", run.id)["status"] == "cancelled"
    behind = shop.app.start({"steps": {"a": call("far", name="behind")}}, intent="operate")
    shop.worker("--queues", "elsewhere", "--concurrency", 1)
    behind.result(60)

    assert shop.calls(name) == 0


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (call("echo") | {"for_each": "abc"}, "list"),
        (call("echo") | {"if": "yes"}, "must be true, false"),
        ({"sleep": 5}, "unit"),
        ({"sleep": "2031-01-02T10:00:00"}, "zone"),
        ({"plan": "bad.json"}, "itself"),
    ],
)
def test_a_plan_that_makes_no_sense_names_the_cause_and_stores_nothing(shop, name, step, cause):
    error = shop.cli("run", plan(shop, "bad", {"a": step}), "--label", f"test={name}", status=2).stderr

    assert cause in error
    assert "bad.json:1" in error
    assert shop.app.runs(labels={"test": name}) == []


def test_a_word_for_a_finished_run_names_the_cause_and_changes_nothing(shop):
    run = shop.app.start({"steps": {"go": {"signal": "go"}, "ok": {"approval": "Go?"}}})
    assert "not JSON" in shop.cli("signal", run.id, "go", "--data", "yes", status=2).stderr
    run.signal("go"), run.approve("ok")
    before = run.wait(60)

    for verb, *more in (("signal", "go"), ("approve", "ok"), ("cancel",), ("resume",)):
        assert "succeeded" in shop.json(verb, run.id, *more, status=2)["error"]
    assert run.show() == before


def test_a_long_list_is_shown_by_its_counts_and_its_first_failures(shop, name):
    shop.write(f"broken-{name}", "")
    steps = {"each": call("act", name="${item}") | {"for_each": ["fine"] * 100 + [name] * 30, "tolerate": "50%"}}
    live = shop.on_a_terminal("run", plan(shop, name, steps), "--intent", "operate", "--id", name)
    shown = shop.cli("show", name).stdout

    assert "130 of 130 items, 30 failed" in live
    assert "Items of each that only --json lists: 100 succeeded, 10 failed." in shown
    assert ("each[119]" in shown, "each[120]" in shown) == (True, False)
