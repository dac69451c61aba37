"""`app.test()`, as users' tests use it."""

import asyncio
import os
import threading
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from tests.harness import call, eventually
from tests.integration.workflows import act, begin, ended, look, make_app, statuses, trial, world  # noqa: F401
from tidegate import Absent, App, BadInput, Context, Done, Refused, Trial

# ruff: noqa: F811

MAIL = {"it": call("mail", name="a")}


@pytest.fixture
def impatient(monkeypatch):
    """Only for tests whose tool really hangs."""
    monkeypatch.setattr("tidegate_workers.trial._BLOCKED_S", 0.3)


def test_a_fake_replaces_its_tool_only_in_the_block_and_takes_only_the_arguments_it_names(world):
    app = make_app(world)

    async def fake(ctx: Context, cents):
        return f"{ctx.step}:{cents}"

    plan = {"steps": {"it": call("act", name="a", cents=5)}, "output": "${steps.it}"}
    with app.test(tools={"act": fake}) as faked:
        assert isinstance(faked, Trial)
        assert app.start(plan, intent="operate").result(30) == "it:5"
        with pytest.raises(Refused):
            app.start(plan)
    with app.test():
        assert app.start(plan, intent="operate").result(30) == "a#1"


def test_a_fake_is_held_to_the_real_tools_return_type(world):
    with make_app(world).test(tools={"act": lambda: 5}) as faked:
        assert "result cannot be kept" in ended(begin(faked, {"it": act("a")}))["error"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"tools": {"mial": lambda: ""}}, 'Did you mean "mail"'),
        ({"probes": {"mial": Absent}}, 'Did you mean "mail"'),
        ({"tools": {"mail": lambda nmae: ""}}, 'Did you mean "name"'),
        ({"now": datetime(2030, 1, 1)}, "no time zone"),
    ],
)
def test_a_mistaken_option_is_named(world, options, said):
    with pytest.raises(BadInput, match=said), make_app(world).test(**options):
        pass


def test_the_real_probe_is_never_asked_about_a_faked_effect(world):
    with make_app(world).test(tools={"mail": lambda: "faked"}) as faked:
        faked.crash("it")
        run = begin(faked, MAIL)
        faked.advance("2m")

        assert run.status() == "in_doubt"
        assert "probes=" in run.show()["steps"]["it"]["history"][-1]["error"]


def test_a_fake_probe_settles_a_crashed_effect(world):
    with make_app(world).test(probes={"mail": lambda name: Done(f"found {name}")}) as faked:
        faked.crash("it")

        assert ended(begin(faked, MAIL, "${steps.it}"))["output"] == "found a"


@pytest.mark.parametrize(("point", "calls"), [("before_effect", 0), ("after_effect", 1)])
def test_a_crash_loses_one_attempt_at_its_point_and_no_other_step(trial, world, point, calls):
    trial.crash("it", point)

    run = begin(trial, {"it": act("a"), "beside": act("b")})

    assert statuses(run) == {"it": "in_doubt", "beside": "succeeded"}
    assert world.counts["a"] == calls


def test_a_step_crashes_as_many_times_as_asked_and_keeps_its_key(trial, world):
    trial.crash("it", times=2)

    assert ended(begin(trial, {"it": call("put", name="a")}))["status"] == "succeeded"
    assert (len(world.keys), len(set(world.keys))) == (3, 1)


def test_a_crash_that_names_no_attempted_step_fails_the_test(world):
    with pytest.raises(BadInput, match=r'never came.*Did you mean "money"'), make_app(world).test() as running:
        running.crash("monye")
        begin(running, {"money": act("a")})


def test_the_clock_begins_when_asked_and_stops_at_each_timer_on_its_way(world):
    eve = datetime(2020, 12, 31, 12, tzinfo=UTC)
    steps = {"year": {"sleep": "2021-01-01T00:00:00Z"}, "day": {"sleep": "1d", "after": "year"}}
    with make_app(world).test(now=eve) as running:
        run = begin(running, steps)

        running.advance("35h")
        assert statuses(run) == {"year": "succeeded", "day": "waiting"}
        running.advance(timedelta(hours=2))
        assert run.status() == "succeeded"
        assert running.now.date() == (eve + timedelta(hours=37)).date()


@pytest.mark.parametrize("duration", ["soon", timedelta(seconds=-1)])
def test_the_clock_refuses_what_is_no_step_forward(trial, duration):
    with pytest.raises(BadInput):
        trial.advance(duration)


def test_an_effect_that_hangs_times_out_by_the_trials_clock_and_its_late_result_counts(trial, world, impatient):
    gate = world.hold("a")
    run = trial.start({"steps": {"it": act("a")}}, intent="operate")
    eventually(lambda: world.calls)
    assert not trial.settle()

    trial.advance("2m")

    eventually(trial.settle)
    assert run.status() == "in_doubt"
    gate.set()
    assert ended(run)["status"] == "succeeded"


def test_a_read_that_always_hangs_uses_up_its_attempts_in_one_advance(trial, world, impatient):
    world.hold("a")
    run = trial.start({"steps": {"it": look("a")}})

    trial.advance("1d")

    assert "timeout after 600s (3 attempts)" in ended(run)["error"]


def test_an_async_tool_that_hangs_is_cancelled_at_its_timeout(world, impatient):
    cancelled = threading.Event()

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with make_app(world).test(tools={"act": hang}) as faked:
        run = faked.start({"steps": {"it": act("a")}}, intent="operate")
        faked.advance("2m")

        assert cancelled.wait(30)
        eventually(lambda: run.status() == "in_doubt")


def test_a_trial_is_deaf_to_the_environment_and_to_other_trials(world, monkeypatch, tmp_path):
    monkeypatch.setenv("TIDEGATE_REDIS_URL", f"unix://{tmp_path}/none.sock")
    for name in ("TIDEGATE_BROKER_URL", "CELERY_BROKER_URL", "TIDEGATE_APP"):
        monkeypatch.setenv(name, "nonsense")
    app, environment = make_app(world), dict(os.environ)

    with app.test() as outer:
        assert ended(app.start({"steps": {"it": look("a")}}))["status"] == "succeeded"
        with app.test():
            assert app.runs() == []
        assert len(app.runs()) == len(outer.runs()) == 1

    assert (list(tmp_path.iterdir()), dict(os.environ)) == ([], environment)


def test_a_trial_leaves_no_process_thread_or_file_behind_even_when_its_test_fails():
    app, hanging = App("tidy"), threading.Event()

    @app.tool(impact="observe")
    def quick() -> None: ...

    @app.tool(impact="observe")
    async def hang() -> None:
        hanging.set()
        await asyncio.Event().wait()

    threads, children = set(threading.enumerate()), set(psutil.Process().children())
    with pytest.raises(ZeroDivisionError), app.test() as running:
        run = running.start({"steps": {"a": call("quick"), "b": call("hang") | {"after": "a"}}})
        folder = running.link.settings.home.parent
        assert hanging.wait(30)
        raise ZeroDivisionError

    eventually(lambda: set(threading.enumerate()) <= threads)
    assert set(psutil.Process().children()) <= children
    assert not folder.exists()
    with pytest.raises(BadInput, match="gone with its block"):
        run.status()
