"""Who counts as lost: a worker that is dead, stopped or past a deadline, and never one that is only busy."""

import signal
import time

from tests.harness import eventually
from tests.infrastructure import TOOLS, assert_each_ran_once, begun, continuing, losses, one
from tidegate.continuation.liveness import Liveness
from tidegate.ledger.fleet import LEASE_MS, Lease, Member, Roll

HOGGING = """
import ctypes

@app.tool(impact="operate")
def hog(ctx: Context, seconds: int) -> None:
    witness(f"{ctx.run_id}/{ctx.step}")
    ctypes.PyDLL(None).sleep(seconds)  # PyDLL keeps the GIL

if os.environ.get("IMPATIENT"):
    import tidegate_workers.lease
    tidegate_workers.lease.GRACE_S = 3
"""


def test_a_tool_that_holds_the_gil_for_longer_than_a_lease_does_not_look_dead(fleet, monkeypatch):
    monkeypatch.setenv("IMPATIENT", "1")
    app = fleet.deploy(HOGGING)
    fleet.up()

    run = app.start(one("hog", seconds=LEASE_MS // 1000 + 2), intent="operate")

    assert_each_ran_once(fleet, [run])
    assert losses(run) == 0


def test_a_worker_frozen_past_every_deadline_is_killed(fleet, monkeypatch):
    monkeypatch.setenv("IMPATIENT", "1")
    app = fleet.deploy(HOGGING)
    [worker] = fleet.up()

    run = app.start({"steps": {"it": {"tool": "hog", "args": {"seconds": 600}, "timeout": "1s"}}}, intent="operate")

    assert worker.process.wait(60) == -signal.SIGKILL
    eventually(lambda: "a tool held the GIL" in worker.logs() and run.status() == "in_doubt")


def test_a_stopped_worker_loses_its_lease_and_its_late_receipt_still_counts(fleet, monkeypatch):
    monkeypatch.setenv("IMPATIENT", "1")
    app = fleet.deploy(TOOLS + HOGGING)
    [stopped] = fleet.up()
    effect, read = app.start(one("pay", gate="all"), intent="operate"), app.start(one("look", gate="all"))
    begun(fleet, effect), begun(fleet, read)

    stopped.process.send_signal(signal.SIGSTOP)
    fleet.let_go("all")
    other = fleet.worker()
    assert read.result(timeout=60) == "seen"
    eventually(lambda: effect.status() == "in_doubt")

    stopped.process.send_signal(signal.SIGCONT)
    other.process.terminate()
    other.process.wait()
    assert_each_ran_once(fleet, [effect, app.start(one("pay"), intent="operate")])


def test_a_closed_connection_tells_of_a_death_with_no_wait_for_the_lease(fleet, monkeypatch):
    monkeypatch.setattr("tidegate.continuation.liveness.LEASE_MS", 3_600_000)
    app = fleet.deploy(TOOLS)
    worker = fleet.worker()
    run = app.start(one("pay", gate="never"), intent="operate")
    begun(fleet, run)

    with continuing(app.link.node):
        worker.container.teardown()  # its pulse too, so that nobody resigns for it
        eventually(lambda: run.status() == "in_doubt")


def test_nobody_is_lost_when_redis_was_away_for_longer_than_a_lease(fleet):
    app = fleet.deploy(TOOLS)
    fleet.up()
    run = app.start(one("pay", gate="pay"), intent="operate")
    begun(fleet, run)

    fleet.redis.kill()
    time.sleep(LEASE_MS / 1000)
    fleet.redis.start()
    eventually(lambda: all(map(app.link.node.fleet.roll().present, ("worker", "continuation"))))
    fleet.let_go("pay")

    assert_each_ran_once(fleet, [run])
    assert losses(run) == 0


def test_after_redis_was_away_a_worker_has_a_whole_new_lease():
    worker, liveness = Member("w", "worker"), Liveness()

    def dead_at(now_ms):
        return liveness.dead(Roll(now_ms, [Lease(worker, 1000, connected=True)]))

    assert not dead_at(1000)
    liveness.interrupt()
    assert not any(dead_at(now_ms) for now_ms in range(60_000, 60_000 + LEASE_MS, 100))
    assert dead_at(60_100 + LEASE_MS) == [worker]


def test_an_effect_past_its_deadline_is_lost_though_its_worker_lives(fleet):
    app = fleet.deploy(TOOLS)
    fleet.up()
    step = {"tool": "pay", "args": {"gate": "pay"}, "timeout": "2s"}

    run = app.start({"steps": {"it": step}}, intent="operate")

    eventually(lambda: run.status() == "in_doubt")
    fleet.let_go("pay")
    assert_each_ran_once(fleet, [run])


def test_a_tool_is_not_called_once_its_deadline_has_passed(fleet):
    app = fleet.deploy("""
        @app.tool(impact="operate", timeout="1s", backoff="0s")
        def pay(ctx: Context) -> int:
            witness("pay")
            return ctx.attempt

        @app.tool(impact="operate", timeout="1s", backoff="0s")
        async def pay_async(ctx: Context) -> int:
            witness("pay_async")
            return ctx.attempt

        if os.environ.get("STALL"):
            from tidegate_workers.calling import Caller
            start = Caller.start

            def stall_once(self, call, *more):
                if not calls(f"stall {call.tool}"):
                    witness(f"stall {call.tool}")
                    time.sleep(max(0, call.deadline - time.monotonic()))
                start(self, call, *more)

            Caller.start = stall_once
    """)
    fleet.spawn("continuation")
    fleet.worker(env={"STALL": "1"})

    for tool in ("pay", "pay_async"):
        assert app.start(one(tool), intent="operate").result(timeout=60) > 1
        assert fleet.calls(tool) == 1


def test_a_read_that_always_overruns_fails_with_a_timeout_after_three_attempts(fleet):
    app = fleet.deploy("""
        @app.tool(impact="observe", timeout="300ms", backoff="0s")
        def slow() -> None:
            hold("never")

        @app.tool(impact="observe", timeout="300ms", backoff="0s")
        async def slow_async() -> None:
            await asyncio.sleep(600)
    """)
    fleet.up()

    for run in [app.start(one("slow")), app.start(one("slow_async"))]:
        step = run.wait(60)["steps"]["it"]
        assert (step["status"], step["attempts"]) == ("failed", 3)
        assert "timeout" in step["error"]


def test_a_step_that_kills_its_workers_fails_alone_after_three_and_its_neighbour_finishes(fleet):
    app = fleet.deploy("""
        @app.tool(impact="observe")
        def poison() -> None:
            witness("poison")
            # It takes the neighbour with it whenever the two may share a worker.
            while calls("poison") < 3 and calls("neighbour") < calls("poison"):
                time.sleep(0.01)
            time.sleep(0.2)
            die()

        @app.tool(impact="observe")
        def neighbour() -> str:
            witness("neighbour")
            time.sleep(600 if calls("neighbour") < 3 else 1)
            return "fine"
    """)
    poisoned, neighbour = app.start(one("poison")), app.start(one("neighbour"))
    workers = fleet.up()

    def both_ended():
        if workers[-1].process.poll() is not None:
            workers.append(fleet.spawn("worker"))
        return "running" not in (poisoned.status(), neighbour.status())

    eventually(both_ended)
    assert neighbour.result() == "fine"
    assert poisoned.status() == "failed"
    assert fleet.calls("poison") == 3
