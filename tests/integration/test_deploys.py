"""Stopping, deploying and replacing workers, with runs under way."""

import os
import signal
import sys

import psutil
import pytest

from tests.harness import eventually
from tests.infrastructure import TOOLS, assert_each_ran_once, begun, chain, losses, one

HANGING = """
@app.tool(impact="observe", timeout="50ms", attempts=1)
def hang() -> None:
    os.chdir("/")
    time.sleep(600)

@app.tool(impact="observe", timeout="200ms", attempts=1)
async def block() -> None:
    time.sleep(600)

@app.tool(impact="observe")
async def breathe() -> str:
    return "fine"

if os.environ.get("IMPATIENT"):
    import tidegate_workers.service
    tidegate_workers.service.BLOCKED_LOOP_S = 0.5
"""


def hangs(count):
    return {"steps": {f"s{n}": {"tool": "hang", "on_failure": "continue"} for n in range(count)}}


def test_sigterm_finishes_the_steps_under_way_and_begins_no_other(fleet):
    app = fleet.deploy(TOOLS)
    [worker] = fleet.up()
    effects, read = app.start(chain(2, s0="all"), intent="operate"), app.start(one("look", gate="all"))
    begun(fleet, effects, "s0"), begun(fleet, read)

    os.killpg(worker.process.pid, signal.SIGTERM)  # the whole group, as systemd does
    worker.await_log("is finishing")
    fleet.let_go("all")

    assert worker.process.wait(60) == 0
    assert fleet.calls(f"{effects.id}/s1") == 0
    fleet.worker()
    assert_each_ran_once(fleet, [effects, read])
    assert losses(effects) == losses(read) == 0


def test_a_rolling_restart_under_load_leaves_nothing_in_doubt(fleet):
    app = fleet.deploy("""
        @app.tool(impact="operate")
        def pay(ctx: Context, gate: str) -> None:
            witness(f"{ctx.run_id}/{ctx.step}")
            time.sleep(0.03)
    """)
    old, runs = fleet.up(workers=2), []

    def load():
        if sum(run.status() == "running" for run in runs[-8:]) < 8:
            runs.append(app.start(chain(10), intent="operate"))
        return True

    for worker in old:
        new = fleet.spawn("worker")
        eventually(lambda new=new: load() and " serves " in new.logs())
        worker.process.terminate()
        eventually(lambda worker=worker: load() and worker.process.poll() is not None)
        assert worker.process.returncode == 0

    assert_each_ran_once(fleet, runs)
    assert not any(map(losses, runs))


def test_a_step_whose_tool_is_missing_or_changed_waits_and_says_why_until_a_deploy(fleet):
    fleet.deploy("""
        @app.tool(impact="observe")
        def look(region: str) -> str:
            return region
    """)
    fleet.up()
    app = fleet.deploy(TOOLS)
    missing, changed = app.start(one("pay"), intent="operate"), app.start(one("look"))

    eventually(lambda: 'it has no tool "pay"' in " ".join(missing.notices()))
    eventually(lambda: "has other parameters" in " ".join(changed.notices()))
    assert 'it has no tool "pay"' in fleet.cli("show", missing.id).stdout
    assert missing.show()["steps"]["it"]["attempts"] == 0

    fleet.nodes[-1].process.terminate()
    fleet.worker()
    assert_each_ran_once(fleet, [missing, changed])


def test_a_worker_full_of_hung_calls_drains_and_replaces_itself(fleet):
    app = fleet.deploy(TOOLS + HANGING)
    fleet.spawn("continuation")
    worker = fleet.worker("--concurrency", 4, "--app", "app.py")
    effect = app.start(one("pay", gate="pay"), intent="operate")
    begun(fleet, effect)

    hanging = app.start(hangs(24))
    worker.await_log("is replacing itself")
    fleet.let_go("pay")

    assert_each_ran_once(fleet, [effect])
    assert losses(effect) == 0
    eventually(lambda: worker.logs().count(" serves ") == 2)
    hanging.result(timeout=60)
    assert begun(fleet, app.start(one("look"))) == worker.process.pid
    assert len(psutil.Process(worker.process.pid).children()) == 1


def test_a_worker_whose_event_loop_is_blocked_replaces_itself(fleet):
    app = fleet.deploy(HANGING)
    worker = fleet.worker(env={"IMPATIENT": "1"})

    assert "timeout" in app.start(one("block")).wait(60)["error"]

    eventually(lambda: worker.logs().count(" serves ") == 2)
    assert app.start(one("breathe")).result(timeout=60) == "fine"


def test_a_local_stack_replaces_a_worker_full_of_hung_calls(fleet):
    app = fleet.deploy(TOOLS + HANGING)
    fleet.spawn("up", "--workers", 1, "--concurrency", 4).await_log("is up")
    first = begun(fleet, app.start(one("look")))

    app.start(hangs(24)).result(timeout=60)

    eventually(lambda: not psutil.pid_exists(first))
    assert begun(fleet, app.start(one("look"))) != first


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory differently")
def test_an_idle_worker_and_its_pulse_are_small(fleet):
    app = fleet.deploy(TOOLS)
    worker = psutil.Process(fleet.worker().process.pid)
    app.start(one("pay"), intent="operate").result(timeout=60)

    sizes_mb = [process.memory_info().rss >> 20 for process in (worker, *worker.children())]

    assert sum(sizes_mb) < 110, sizes_mb  # about 95, with room for other builds of Python
