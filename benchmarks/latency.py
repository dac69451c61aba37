"""Measures what a person waits for: the first run, the help, the demo, a test, and recovery from a killed worker."""

import argparse
import json
import time
from datetime import datetime
from functools import partial

from benchmarks.figures import heading, row, seconds_of, spread, timed
from benchmarks.services import command, private_home, services
from tidegate import App, Context

PATIENCE_S = 60
_SETTLE_S = 3

app = App("latency")


@app.tool(impact="operate")
def step() -> None:
    pass


@app.tool(impact="observe")
def hang_once(ctx: Context) -> None:
    if ctx.attempt == 1:
        time.sleep(PATIENCE_S)


def cold_run_s() -> float:
    with private_home() as home:
        plan = home / "plan.json"
        plan.write_text(json.dumps({"steps": {"only": {"tool": "step"}}}))
        return seconds_of(partial(command, "run", str(plan), "--app", __file__, "--intent", "operate"))


def demo_s() -> float:
    with private_home():
        return seconds_of(partial(command, "demo"))


def recovery_s() -> float:
    """From the kill to the claim of the read's next attempt."""
    with services(app, __file__) as running:
        time.sleep(_SETTLE_S)
        run = app.start({"steps": {"read": {"tool": "hang_once"}}})
        while not (history := run.show()["steps"]["read"]["history"]):
            time.sleep(0.01)
        [victim] = [worker for worker in running.workers if f":{worker.pid}:" in history[0]["worker"]]
        killed_s = time.time()
        victim.kill()
        _, again = run.wait(PATIENCE_S)["steps"]["read"]["history"]
        return datetime.fromisoformat(again["began"]).timestamp() - killed_s


def idle_worker() -> None:
    with services(app, __file__, workers=1) as running:
        time.sleep(_SETTLE_S)
        [worker] = running.workers
        own = worker.memory_info().rss
        pulse = sum(child.memory_info().rss for child in worker.children())
    row("an idle worker's resident memory", f"{own / 1e6:.0f} MB", "100 MB")
    row("the same with its pulse, shared pages counted twice", f"{(own + pulse) / 1e6:.0f} MB")


def under_test(repeats: int) -> None:
    steps = {"a": {"tool": "step"}, "b": {"tool": "step", "after": ["a"]}, "c": {"tool": "step", "after": ["b"]}}
    with app.test() as trial:

        def run() -> None:
            trial.start({"steps": steps}, intent="operate").result(PATIENCE_S)

        row("three steps under `app.test()`, a process's first run", f"{seconds_of(run) * 1000:.1f} ms")
        row("three steps under `app.test()`", timed(run, 4 * repeats), "50 ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    if repeats < 1:
        parser.error("--repeats must be at least 1")
    heading()
    under_test(repeats)
    row("`tidegate --help`", timed(partial(command, "--help"), 4 * repeats), "200 ms")
    row("one step on a cold embedded stack", spread([cold_run_s() for _ in range(repeats)]), "3,000 ms")
    row("a read runs elsewhere after SIGKILL", spread([recovery_s() for _ in range(repeats)]), "2,000 ms")
    idle_worker()
    row("`tidegate demo`", spread([demo_s() for _ in range(repeats)]))


if __name__ == "__main__":
    main()
