"""Guarantee 2, row by row, for attempts that are lost, time out or raise."""

from contextlib import suppress

import pytest

from tests.harness import call, ended, eventually, reaches, shared_fleet
from tidegate import BadInput, TooEarly

TOOLS = """
    from typing import Annotated
    from pydantic import Field

    def act(ctx, name, script):
        '''Does what the script says for this call, and after its end the last thing again.'''
        move = script[min(calls(name), len(script) - 1)]
        witness(name)
        witness(f"{name}-{ctx.idempotency_key}")
        match move:
            case "lost": die()
            case "timeout": hold(name)
            case "raises": raise ConnectionError("the line dropped")
            case "retry": raise Retry("busy")
            case "fail": raise Fail("no such card")
        return "from the tool"

    def declare(tool, impact="operate", **options):
        def body(ctx: Context, name: str, script: list[str], probes: list[str] = []) -> str:
            return act(ctx, name, script)
        return app.tool(name=tool, impact=impact, backoff="10ms", **options)(body)

    declare("read", "observe")
    declare("idempotent", idempotent=True)
    declare("forgetful", idempotent="1ms")
    declare("effect")

    @declare("probed").reconcile
    def probe(ctx: Context, name: str, probes: list[str]):
        move = probes[min(calls(f"{name}-probe"), len(probes) - 1)]
        witness(f"{name}-probe")
        if move == "raises":
            raise ConnectionError("cannot tell")
        return {"done": Done("from the probe"), "absent": Absent(), "nonsense": False}[move]

    @app.tool(impact="operate", idempotent=True, backoff="10ms")
    def stamped(name: str, stamp: Annotated[str, Field(default_factory=lambda: os.urandom(8).hex())]) -> str:
        witness(name)
        witness(f"{name}-{stamp}")
        if calls(name) == 1:
            raise ConnectionError
        return stamp

    @app.tool(impact="operate")
    async def stalls(name: str) -> str:
        witness(name)
        await asyncio.sleep(600)

    @app.tool(impact="observe")
    def echo(text: str) -> str:
        return text
"""
FAULTS = ["lost", "timeout", "raises"]


@pytest.fixture(scope="module")
def shop():
    with shared_fleet(TOOLS) as fleet:
        # `up` replaces the workers that these tests kill.
        fleet.spawn("up", "--workers", 2).await_log("is up")
        yield fleet


@pytest.fixture
def start(shop, name):
    def started(tool, script, probes=(), **options):
        step = call(tool, name=name, script=script, probes=list(probes))
        step |= ({"timeout": "1500ms"} if "timeout" in script else {}) | options
        steps = {"it": step, "next": call("echo", text="${steps.it}")}
        return shop.app.start({"steps": steps, "output": "${steps.next}"}, intent="operate")

    yield started
    shop.let_go(name)


def outcomes(report, step="it"):
    return [(attempt["kind"], attempt["outcome"]) for attempt in report["steps"][step]["history"]]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("tool", ["read", "idempotent"])
def test_a_read_or_an_idempotent_effect_runs_again_with_the_same_key(shop, start, name, tool, fault):
    report = ended(start(tool, [fault, "ok"]))

    assert report["output"] == "from the tool"
    assert report["steps"]["it"]["attempts"] == 2
    assert shop.calls(f"{name}-{report['steps']['it']['idempotency_key']}") == shop.calls(name) == 2


def test_a_repeat_gets_the_defaults_that_the_first_attempt_drew(shop, name):
    run = shop.app.start({"steps": {"it": call("stamped", name=name)}, "output": "${steps.it}"}, intent="operate")

    assert shop.calls(f"{name}-{ended(run)['output']}") == 2


def test_an_idempotent_effect_is_not_repeated_after_its_window(shop, start, name):
    step = ended(start("forgetful", ["raises", "ok"]))["steps"]["it"]

    assert (step["status"], step["possibly_done"], shop.calls(name)) == ("failed", True, 1)


def test_a_fail_does_not_erase_an_earlier_attempt_that_may_have_happened(start):
    step = ended(start("idempotent", ["raises", "fail"]))["steps"]["it"]

    assert (step["status"], step["possibly_done"], step["attempts"]) == ("failed", True, 2)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_probe_that_says_done_settles_the_effect_and_is_no_attempt(shop, start, name, fault):
    report = ended(start("probed", [fault, "ok"], ["done"]))

    assert report["output"] == "from the probe"
    assert report["steps"]["it"]["attempts"] == shop.calls(name) == 1


@pytest.mark.parametrize("fault", ["lost", "raises"])
def test_absent_counts_only_from_a_probe_begun_after_the_deadline(shop, start, name, fault):
    report = ended(start("probed", [fault, "ok"], ["absent"], timeout="2s"))

    first, *_, probe, second = report["steps"]["it"]["history"]
    assert (probe["kind"], probe["outcome"], second["outcome"]) == ("probe", "absent", "done")
    assert probe["began"] >= first["deadline"]
    assert shop.calls(name) == 2


def test_absent_does_not_count_while_a_worker_is_still_inside_the_tool(shop, start, name):
    run = start("probed", ["timeout", "ok"], ["absent"])
    reaches(run, "in_doubt")
    shop.let_go(name)

    assert ended(run)["output"] == "from the tool"
    assert shop.calls(name) == 1


@pytest.mark.parametrize("answer", ["raises", "nonsense"])
def test_a_probe_that_cannot_tell_leaves_the_effect_in_doubt(shop, start, name, answer):
    report = reaches(start("probed", ["raises", "ok"], [answer]), "in_doubt")

    assert report["steps"]["it"]["possibly_done"]
    assert (shop.calls(name), shop.calls(f"{name}-probe")) == (1, 3)


def test_an_effect_that_raises_fails_as_possibly_done_whatever_its_retry_says(shop, start, name):
    report = ended(start("effect", ["raises", "ok"], retry={"attempts": 5}))

    step = report["steps"]["it"]
    assert (report["status"], step["status"], step["possibly_done"]) == ("failed", "failed", True)
    assert "the line dropped" in step["error"]
    assert shop.calls(name) == 1


def test_retry_is_a_tools_word_that_its_effect_may_be_tried_again(start):
    report = ended(start("effect", ["retry", "retry", "ok"]))

    assert outcomes(report) == [("effect", "retry"), ("effect", "retry"), ("effect", "done")]


@pytest.mark.parametrize("tool", ["read", "idempotent", "probed", "effect"])
def test_fail_ends_a_step_at_once_and_leaves_no_doubt(start, tool):
    step = ended(start(tool, ["fail", "ok"], ["done"]))["steps"]["it"]

    assert (step["status"], step["error"], step["possibly_done"]) == ("failed", "no such card", False)
    assert len(step["history"]) == 1


@pytest.mark.parametrize(("options", "attempts"), [({}, 3), ({"retry": {"attempts": 5, "backoff": "1ms"}}, 5)])
def test_attempts_are_bounded_by_the_tool_or_by_the_step(shop, start, name, options, attempts):
    assert ended(start("read", ["raises"], **options))["status"] == "failed"
    assert shop.calls(name) == attempts


def test_a_read_that_always_overruns_fails_after_three_attempts_and_says_timeout(start):
    step = ended(start("read", ["timeout"], timeout="200ms"))["steps"]["it"]

    assert (step["status"], step["attempts"]) == ("failed", 3)
    assert "timeout" in step["error"]


def test_a_late_receipt_settles_an_effect_that_timed_out(shop, start, name):
    run = start("effect", ["timeout", "ok"])
    assert reaches(run, "in_doubt")["residual"] == ["it", "next"]
    assert "still inside the tool" in shop.cli("resolve", run.id, "it", "--absent", status=3).stderr
    shop.let_go(name)

    assert ended(run)["output"] == "from the tool"
    assert shop.calls(name) == 1


def test_an_async_effect_cancelled_at_its_deadline_is_in_doubt_until_called_absent(shop, name):
    run = shop.app.start({"steps": {"it": call("stalls", name=name) | {"timeout": "1s"}}}, intent="operate")
    reaches(run, "in_doubt")
    assert shop.calls(name) == 1

    # The ledger may record the timeout a moment before the worker says that it has left the tool.
    eventually(lambda: called_absent(run))
    eventually(lambda: shop.calls(name) == 2, "the second attempt")


def called_absent(run):
    with suppress(TooEarly):
        run.resolve("it", absent=True)
        return True
    return False


def test_a_lost_effect_holds_its_dependents_and_nothing_else_until_it_is_resolved(shop, name):
    steps = {
        "it": call("effect", name=name, script=["lost", "ok"]),
        "next": call("echo", text="${steps.it}"),
        "beside": call("read", name=f"{name}-beside", script=["timeout"]),
        "later": call("echo", text="${steps.beside}"),
    }
    run = shop.app.start({"steps": steps, "output": "${steps.next}"}, intent="operate")
    eventually(lambda: run.show()["steps"]["it"]["status"] == "in_doubt")
    shop.let_go(f"{name}-beside")
    report = reaches(run, "in_doubt")
    assert report["residual"] == ["it", "next"]

    early = shop.json("resolve", run.id, "it", "--absent", status=3)
    assert report["steps"]["it"]["history"][0]["deadline"] in early["error"]
    with pytest.raises(BadInput, match="not what effect returns"):
        run.resolve("it", done=True, result=7)
    resolved = shop.json("resolve", run.id, "it", "--done", "--result", '"by hand"', "--as", "ada")

    assert resolved["steps"]["it"]["resolved"] == {"by": "ada", "as": "done"}
    assert ended(run)["output"] == "by hand"
    assert shop.calls(name) == 1
    assert run.verify().finished
    with pytest.raises(BadInput, match="nothing to resolve"):
        run.resolve("it", absent=True)


def test_a_lost_effect_called_absent_after_its_deadline_runs_again(shop, start, name):
    run = start("effect", ["lost", "ok"], timeout="1500ms")
    reaches(run, "in_doubt")
    eventually(lambda: called_absent(run))

    assert ended(run)["output"] == "from the tool"
    assert shop.calls(name) == 2


def test_a_read_that_kills_every_worker_fails_alone(shop, name):
    steps = {
        "it": call("read", name=name, script=["lost"]) | {"on_failure": "continue"},
        "other": call("echo", text=""),
    }
    report = ended(shop.app.start({"steps": steps}))

    assert [step["status"] for step in report["steps"].values()] == ["failed", "succeeded"]
    assert shop.calls(name) == 3
