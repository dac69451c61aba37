"""Measures how throughput grows with workers, and what a step costs Redis; and projects Redis's ceiling from that."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.figures import heading, row, seconds_of
from benchmarks.on_tidegate import plan_of
from benchmarks.services import redis_bytes, services
from benchmarks.shapes import SHAPES, Shape
from tidegate import App
from tidegate.ledger.names import SHARDS

WAIT_S = 0.2
# All workers share this host, so the second, which is the default, may measure its cores and not the engine.
SLOTS = 4, 16
WORKERS = 8
PATIENCE_S = 120
BELL_S = 6  # until the 4 KB that wake those who wait for a run have expired
MEMORY = 16 * 2**30

app = App("fleet")


# Effects, which are the dearer kind of step.
@app.tool(impact="operate")
def step(before: tuple[int, ...] = ()) -> int:
    return max(before, default=0) + 1


@app.tool(impact="operate")
def wait(n: int) -> int:
    time.sleep(WAIT_S)
    return n + 1


def fan_out(size: int) -> None:
    plan = {
        "inputs": {"items": {"type": "array"}},
        "steps": {"each": {"tool": "wait", "for_each": "${inputs.items}", "args": {"n": "${item}"}}},
        "output": "${steps.each}",
    }
    if app.start(plan, {"items": list(range(size))}, intent="operate").result(PATIENCE_S) != list(range(1, size + 1)):
        raise SystemExit("a fan-out gave a wrong result")


def throughput(workers: int, slots: int, seconds: float) -> tuple[float, float]:
    """Returns the steps a second, from the run's start to its result, and how many cores the services kept busy."""
    with services(app, __file__, workers, "--concurrency", str(slots)) as running:
        fan_out(2 * slots * workers)  # to warm up
        processes = running.redis, running.continuation, *running.workers
        size, before_s = workers * slots * max(1, round(seconds / WAIT_S)), cpu_s(*processes)
        took_s = seconds_of(lambda: fan_out(size))
        return size / took_s, (cpu_s(*processes) - before_s) / took_s


def cpu_s(*processes: psutil.Process) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def lasting_bytes() -> int:
    time.sleep(BELL_S)
    return redis_bytes(app)


def cost_of(shape: Shape, redis: psutil.Process, share: float) -> tuple[float, float]:
    """Returns the seconds of CPU and the bytes that Redis spends on a step, as ledger and as broker."""
    plan, runs = plan_of(shape), max(1, round(2 * shape.runs * share))

    def finish(count: int) -> None:
        with ThreadPoolExecutor(shape.at_once) as clients:
            results = set(clients.map(lambda _: app.start(plan, intent="operate").result(PATIENCE_S), range(count)))
        if results != {len(shape.waves)}:
            raise SystemExit(f"{shape.name}: expected {len(shape.waves)} from every run, and got {results}")

    finish(shape.at_once)  # to warm up
    stored, before_s = lasting_bytes(), cpu_s(redis)
    finish(runs)
    steps = runs * shape.steps
    return (cpu_s(redis) - before_s) / steps, (lasting_bytes() - stored) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1.0, help="of the usual amount of work")
    share = parser.parse_args().share
    heading()
    for slots in SLOTS:
        (one, _), (many, cores) = (throughput(workers, slots, 10 * share) for workers in (1, WORKERS))
        rates = f"{many / one:.2f} times: {many:,.1f} steps a second against {one:,.1f}, with {cores:.1f} cores busy"
        row(f"{WORKERS} workers against one, of {slots} slots, with tools of {WAIT_S} s", rates, "7.2 times")

    with services(app, __file__) as running:
        costs = {shape.name: cost_of(shape, running.redis, share) for shape in SHAPES}
    print(
        "\n| shape | Redis's CPU a step | its memory a step | projected: steps a second on one core "
        f"| on 3 masters | on {len(SHARDS)} | steps that {MEMORY >> 30} GiB hold |\n|---|---|---|---|---|---|---|"
    )
    for name, (step_s, size) in costs.items():
        # Shards are whole, so the master that has the most of them is the first to be full.
        rates = (len(SHARDS) / -(-len(SHARDS) // masters) / step_s for masters in (1, 3, len(SHARDS)))
        ceilings = " | ".join(f"{round(rate, -2):,.0f}" for rate in rates)
        print(
            f"| {name} | {step_s * 1e6:,.0f} µs | {size:,.0f} bytes | {ceilings} | {MEMORY / size / 1e6:.0f} million |"
        )
    print(
        "\nThe last four columns are projections, not measurements. They take Redis's one core as the only limit: "
        "a disk that keeps up with its fsyncs, runs spread evenly over the shards, and a broker that grows as it does."
    )


if __name__ == "__main__":
    main()
