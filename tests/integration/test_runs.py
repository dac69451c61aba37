"""Plans on a live fleet: tools, context, failures, the barrier, and one run for one id."""

import json
from datetime import datetime

import pytest

from tests.harness import PATIENCE_S, call, ended, eventually, shared_fleet
from tidegate import BadInput, RunFailed

TOOLS = """
    @app.tool(impact="observe")
    def add(a: int, b: int = 1) -> int:
        return a + b

    @app.tool(impact="observe")
    async def add_later(a: int, b: int = 1) -> int:
        await asyncio.sleep(0)
        return a + b

    @app.tool(impact="operate")
    def mark(name: str) -> str:
        witness(name)
        return name

    @app.tool(impact="operate")
    def slow(name: str) -> str:
        witness(name)
        hold(name)
        return name

    @app.tool(impact="observe")
    def meet(name: str, guests: int) -> None:
        witness(name)
        while calls(name) < guests:
            time.sleep(0.01)

    @app.tool(impact="observe")
    async def meet_later(name: str, guests: int) -> None:
        witness(name)
        while calls(name) < guests:
            await asyncio.sleep(0.01)

    @app.tool(impact="observe")
    def fail(once: str = "") -> None:
        while once and not calls(once):
            time.sleep(0.01)
        raise Fail("out of stock")

    @app.tool(impact="operate", backoff="1ms")
    def describe(ctx: Context) -> dict:
        if ctx.attempt == 1:
            raise Retry
        return vars(ctx) | {"deadline": ctx.deadline.isoformat()}
"""


@pytest.fixture(scope="module")
def shop():
    with shared_fleet(TOOLS) as fleet:
        fleet.up(workers=2)
        yield fleet


def statuses(report):
    return {name: step["status"] for name, step in report["steps"].items()}


def test_results_flow_between_sync_and_async_tools_wave_by_wave(shop):
    steps = {
        "a": call("add", a="${inputs.n}"),
        "b": call("add_later", a="${steps.a}", b=10),
        "c": call("add", a="${steps.a}", b="${steps.b}"),
    }
    plan = {"inputs": {"n": {"type": "integer"}}, "steps": steps, "output": {"sum": "${steps.c}"}}
    run = shop.app.start(plan, {"n": 1})

    assert run.result(PATIENCE_S) == {"sum": 14}
    assert [step["wave"] for step in run.show()["steps"].values()] == [1, 2, 3]
    assert run.residual() == []
    assert run.verify().finished
    assert shop.app.tools["add"](2, 3) == 5


@pytest.mark.parametrize("tool", ["meet", "meet_later"])
def test_a_waves_steps_run_at_the_same_time(shop, name, tool):
    report = ended(shop.app.start({"steps": {f"s{n}": call(tool, name=name, guests=8) for n in range(8)}}))

    assert (report["status"], report["waves"]) == ("succeeded", 1)


def test_a_context_describes_its_attempt_and_each_step_has_its_own_key(shop, name):
    plan = {"steps": {"a": call("describe"), "b": call("describe")}}
    report = ended(shop.app.start(plan, intent="operate", id=name, principal="ada", labels={"team": "ops"}))
    other = ended(shop.app.start(plan, intent="operate"))

    step = report["steps"]["a"]
    assert datetime.fromisoformat(step["result"].pop("deadline")) > datetime.fromisoformat(report["ended"])
    assert step["result"] == {
        "run_id": name,
        "step": "a",
        "attempt": 2,
        "idempotency_key": step["idempotency_key"],
        "principal": "ada",
        "labels": {"team": "ops"},
    }
    assert len({step["idempotency_key"] for each in (report, other) for step in each["steps"].values()}) == 4


def test_a_step_does_not_wait_for_a_straggler_that_it_does_not_depend_on(shop, name):
    steps = {"slow": call("slow", name=name), "fast": call("add", a=1), "next": call("add", a="${steps.fast}")}
    run = shop.app.start({"steps": steps}, intent="operate")

    eventually(lambda: run.residual() == ["slow"])
    with pytest.raises(TimeoutError, match="is running"):
        run.result(timeout=0.01)
    shop.let_go(name)
    assert ended(run)["status"] == "succeeded"


def test_a_wide_wave_makes_each_effect_once_and_joins_once(shop, name):
    steps = {f"s{n}": call("mark", name=f"{name}-{n}") for n in range(150)}
    report = ended(
        shop.app.start({"steps": steps | {"join": call("mark", name=name) | {"after": list(steps)}}}, intent="operate")
    )

    assert report["status"] == "succeeded"
    assert {shop.calls(f"{name}-{n}") for n in range(150)} == {shop.calls(name)} == {1}


def test_a_failure_starts_no_new_step_and_the_run_ends_once_running_steps_have(shop, name):
    steps = {
        "slow": call("slow", name=name),
        "bad": call("fail", once=name),
        "next": call("mark", name=f"{name}-next") | {"after": ["slow"]},
    }
    run = shop.app.start({"steps": steps}, intent="operate")
    eventually(lambda: statuses(run.show())["bad"] == "failed")
    assert run.status() == "running"
    shop.let_go(name)

    with pytest.raises(RunFailed, match=r'"bad".*out of stock'):
        run.result(PATIENCE_S)
    assert statuses(run.show()) == {"slow": "succeeded", "bad": "failed", "next": "skipped"}
    assert run.residual() == ["bad", "next"]


def test_a_tolerated_failure_skips_its_dependents_and_reads_as_null(shop):
    steps = {
        "bad": call("fail") | {"on_failure": "continue"},
        "next": call("add", a=1) | {"after": ["bad"]},
        "other": call("add", a=1),
    }
    report = ended(shop.app.start({"steps": steps, "output": ["${steps.bad}", "${steps.other}"]}))

    assert (report["status"], report["output"], report["residual"]) == ("succeeded", [None, 2], [])
    assert statuses(report) == {"bad": "failed", "next": "skipped", "other": "succeeded"}


def test_one_id_names_one_run(shop, name):
    plan = {"inputs": {"n": {"default": 1}}, "steps": {"it": call("mark", name=name)}}
    first = ended(shop.app.start(plan, intent="operate", id=name))

    assert shop.app.start(plan, intent="operate", id=name).show() == first
    for change in ({"inputs": {"n": 2}}, {"intent": "override"}, {"principal": "ada"}, {"plan": plan | {"output": 1}}):
        with pytest.raises(BadInput, match="already exists"):
            shop.app.start(**{"plan": plan, "intent": "operate", "id": name} | change)
    assert shop.calls(name) == 1
    assert shop.app.runs(limit=1)[0].id == shop.app.get(name).id == name


def test_ten_processes_that_start_one_id_at_once_start_one_run(shop, name):
    shop.write(
        "race.py",
        """
        import json, os, sys
        from app import app, calls, time, witness

        name, plan = sys.argv[1], json.loads(sys.argv[2])
        app.check(plan)
        for _ in range(10):
            if os.fork() == 0:
                app.link.node.require_room()
                witness(f"{name}-ready")
                while calls(f"{name}-ready") < 10:
                    time.sleep(0.001)
                witness(f"got-{app.start(plan, intent='operate', id=name).result(60)}")
                os._exit(0)
        sys.exit(any([os.wait()[1] for _ in range(10)]))
        """,
    )
    shop.script("race.py", name, json.dumps({"steps": {"it": call("mark", name=name)}, "output": "${steps.it}"}))

    assert (shop.calls(f"got-{name}"), shop.calls(name)) == (10, 1)
    assert shop.app.get(name).verify().finished
