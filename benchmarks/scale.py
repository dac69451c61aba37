"""Measures what size costs: wide fan-outs, long chains, and a Redis full of sleeping runs."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import psutil

from benchmarks.figures import heading, row, seconds_of, spread, timed
from benchmarks.services import Services, command, redis_bytes, services
from tidegate import App, Run
from tidegate.ledger.schedule import Schedule

PATIENCE_S = 3600
REPEATS = 11

app = App("scale")


# An effect, which is the dearer kind of step.
@app.tool(impact="operate")
def step(n: int = 0) -> int:
    return n + 1


def start_fan_out(size: int) -> Run:
    plan = {
        "inputs": {"items": {"type": "array"}},
        "steps": {"each": {"tool": "step", "for_each": "${inputs.items}", "args": {"n": "${item}"}}},
        "output": "${size(steps.each)}",
    }
    return app.start(plan, {"items": list(range(size))}, intent="operate")


def start_chain(size: int) -> Run:
    steps = {f"s{n}": {"tool": "step", "args": {"n": f"${{steps.s{n - 1}}}" if n else 0}} for n in range(size)}
    return app.start({"steps": steps, "output": f"${{steps.s{size - 1}}}"}, intent="operate")


def finish(start: Callable[[int], Run], size: int) -> None:
    if (output := start(size).result(PATIENCE_S)) != size:
        raise SystemExit(f"expected {size} from {start.__name__}, and got {output}")


def key_bytes() -> int:
    """By Redis's count for each key, since its total moves by more than a small run takes."""
    redis: Any = app.link.node.ledger.redis
    return sum(redis.memory_usage(key, samples=0) or 0 for key in redis.scan_iter())


def growth(unit: str, start: Callable[[int], Run], large: int) -> None:
    """Compares a run with one a tenth of its size, each on new services, from its start to its result."""
    costs = []
    for size in (large // 10, large):
        with services(app, __file__):
            finish(start, 50)
            before = key_bytes()
            costs.append((seconds_of(partial(finish, start, size)) / size, (key_bytes() - before) / size))
        row(f"{size:,} {unit}, each", f"{costs[-1][0] * 1000:.3f} ms, {costs[-1][1]:,.0f} bytes of Redis")
    time_ratio, bytes_ratio = (many / few for few, many in zip(*costs, strict=True))
    row(f"{unit}, large over small", f"time {time_ratio:.2f}, memory {bytes_ratio:.2f}", "1.3")


def fairness(size: int) -> None:
    short = partial(finish, start_chain, 3)
    with services(app, __file__):
        row("a run of three steps, alone", timed(short, REPEATS))
        long, times = start_fan_out(size), []
        while not has_ended(long):
            times.append(seconds_of(short))
            time.sleep(0.1)
        long.result()
        row(f"the same, {len(times)} times beside {size:,} items", spread(times) if times else "too few items")


def has_ended(run: Run) -> bool:
    # Its status would have this process verify the whole ledger, on the cores that are being measured.
    return run.id not in {each.id for each in app.runs(status="running")}


def sleepers(size: int, idle_s: float) -> None:
    def start(number: int) -> None:
        app.start({"steps": {"nap": {"sleep": "1d"}}}, id=f"run-{number}", labels={"tenant": str(number % 1000)})

    with services(app, __file__) as running:
        row("CPU with no run", cpu(running, idle_s))
        before = redis_bytes(app)
        with ThreadPoolExecutor(8) as clients:
            list(clients.map(start, range(size)))
        # The continuation service looks once at each new run, which is a cost of starting it and not of its sleep.
        while Schedule(app.link.node.ledger).any_due(app.link.node.fleet.roll(), 3_600_000):
            time.sleep(0.5)
        row(f"Redis memory for each of {size:,} sleeping runs", f"{(redis_bytes(app) - before) / size:,.0f} bytes")
        row(f"CPU with {size:,} sleeping runs", cpu(running, idle_s), "2% of a core")
        row("a timer's lateness among them", spread([lateness_s(0.2 + 0.073 * n) for n in range(20)]), "100 ms")
        lookups(size)


def cpu(running: Services, idle_s: float) -> str:
    def used_s(processes: list[psutil.Process]) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    pulses = [child for worker in running.workers for child in worker.children()]
    groups = {"Redis": [running.redis], "continuation": [running.continuation], "workers": running.workers + pulses}
    before = {name: used_s(group) for name, group in groups.items()}
    time.sleep(idle_s)
    shares = {name: (used_s(group) - before[name]) / idle_s for name, group in groups.items()}
    return f"{sum(shares.values()):.2%}: " + ", ".join(f"{name} {share:.2%}" for name, share in shares.items())


def lateness_s(sleep_s: float) -> float:
    due = datetime.now(UTC) + timedelta(seconds=sleep_s)
    report = app.start({"steps": {"nap": {"sleep": due.isoformat(timespec="milliseconds")}}}).wait(PATIENCE_S)
    return (datetime.fromisoformat(report["ended"]) - due).total_seconds()


def lookups(size: int) -> None:
    middle = f"run-{size // 2}"
    asked: dict[tuple[str, ...], Callable[[], object]] = {
        ("runs",): app.runs,
        ("runs", "--after", middle): partial(app.runs, after=middle),
        ("runs", "--status", "failed"): partial(app.runs, status="failed"),
        ("runs", "--status", "waiting", "--label", "tenant=7"): partial(
            app.runs, status="waiting", labels={"tenant": "7"}
        ),
        ("show", middle): lambda: app.get(middle).show(),
    }
    for arguments, in_python in asked.items():
        words = " ".join(arguments)
        row(f"`{words}`, in Python", timed(in_python, REPEATS), "500 ms")
        row(f"`tidegate {words}`", timed(partial(command, *arguments), 5), "500 ms")


def main() -> None:
    parts: dict[str, Callable[[], None]] = {
        "items": lambda: growth("items", start_fan_out, options.size),
        "chains": lambda: growth("chained steps", start_chain, options.size // 20),
        "fairness": lambda: fairness(options.size),
        "sleepers": lambda: sleepers(options.size, options.idle),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000, help="items and sleeping runs; a chain has a twentieth")
    parser.add_argument("--idle", type=float, default=30, metavar="SECONDS", help="how long CPU is measured for")
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    if options.size < 200 or options.idle <= 0:
        parser.error("--size must be at least 200, and --idle more than 0")
    heading()
    for name in options.only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
