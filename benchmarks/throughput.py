"""Times Tidegate and its peers, turn by turn in one run, and kills each between an effect and its record."""

import argparse
import os
import signal
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import servers, turns
from benchmarks.chart import chart
from benchmarks.driver import WORKERS
from benchmarks.engines import ENGINES, KILLED, TIMED
from benchmarks.installing import server_prefix
from benchmarks.shapes import SHAPES, Shape
from benchmarks.verdicts import Found, median_of, verdicts

_PACKAGES = {servers.postgres: "postgresql", servers.temporal: "temporalio-cli"}


def line(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*columns: str) -> None:
    print()
    line(*columns)
    print("|---" * len(columns) + "|")


def ranged(values: Sequence[float], digits: int) -> str:
    middle, least, most = (f"{pick(values):,.{digits}f}" for pick in (statistics.median, min, max))
    return f"{middle} ({least} to {most})" if len(values) > 1 else middle


def time_all(names: Sequence[str], shapes: Sequence[Shape], repeats: int, seconds: float) -> Mapping[Shape, Found]:
    found: dict[Shape, dict[str, list[turns.Timing]]] = {shape: {name: [] for name in names} for shape in shapes}
    for repeat in range(repeats):
        # There and back, so that a machine that drifts favours nobody.
        for name in reversed(names) if repeat % 2 else names:
            print(f"round {repeat + 1} of {repeats}: {ENGINES[name].label}", file=sys.stderr, flush=True)
            for shape, timing in turns.timed(ENGINES[name], shapes, seconds).items():
                found[shape][name].append(timing)
    return found


def report(names: Sequence[str], found: Mapping[Shape, Found]) -> None:
    table("engine", "durability")
    for name in names:
        line(ENGINES[name].label, ENGINES[name].settings)
    table("shape", "engine", "steps a second", "one run alone, ms", "CPU a step, ms")
    for shape, engines in found.items():
        for name, timings in engines.items():
            rates, alone, _ = zip(*timings, strict=True)
            cpu = f"{median_of(timings).cpu_ms:.2f}"
            line(shape.name, ENGINES[name].label, ranged(rates, 0), ranged(alone, 1), cpu)
    if judged := [(shape, verdict) for shape, engines in found.items() for verdict in verdicts(engines)]:
        table("shape", "target", "against", "ours over theirs", "verdict")
    for shape, (target, against, ratio, met) in judged:
        line(shape.name, target, ENGINES[against].label, f"{ratio:.2f}", "met" if met else "MISSED")


def kill_all(names: Sequence[str], kills: int) -> None:
    if engines := [engine for name in names for engine in KILLED.get(name, ())]:
        table("engine", "settings", "effects repeated", "the run is then", "seconds after the kill")
    for engine in engines:
        repeated, outcomes, after_s = zip(*(turns.killed(engine) for _ in range(kills)), strict=True)
        count = f"{sum(repeated)} in {kills} kill{'s' * (kills > 1)}"
        line(engine.label, engine.settings, count, "; ".join(sorted(set(outcomes))), ranged(after_s, 2))


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = [shape.name for shape in SHAPES]
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(TIMED))
    parser.add_argument("--shapes", nargs="+", choices=shapes, default=shapes)
    parser.add_argument("--repeats", type=int, default=3, help="turns that each engine is timed for; 0 for none")
    parser.add_argument("--seconds", type=float, default=2, help="how long each shape's load lasts in a turn")
    parser.add_argument("--kills", type=int, default=1, help="for each engine and setting; 0 for none")
    parser.add_argument("--chart", type=Path, default=Path("speed.svg"), help="the SVG file to write")
    given = parser.parse_args()
    if min(given.repeats, given.kills) < 0 or not 0 <= given.seconds <= 60:
        parser.error("--repeats and --kills must be at least 0, and --seconds from 0 to 60")
    if not (given.repeats or given.kills):
        parser.error("with no --repeats and no --kills there is nothing to do")
    if given.chart.is_dir() or not given.chart.parent.is_dir():
        parser.error(f"--chart must be a file in a folder that exists, and {given.chart} is not")
    return given


def main() -> None:
    given = options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))  # so that the servers are stopped
    names = [name for name in ENGINES if name in given.engines]
    for engine in (ENGINES[name] for name in names):  # so that no failed download wastes a run
        turns.python_for(engine)
        if engine.server in _PACKAGES:
            server_prefix(_PACKAGES[engine.server])
    began = time.monotonic()
    machine = f"{os.cpu_count()} cores, and {WORKERS} worker processes where there are workers"
    print(f"{machine}; a load average of {os.getloadavg()[0]:.1f} at the start. A range is the median (least to most).")
    if given.repeats:
        found = time_all(names, [shape for shape in SHAPES if shape.name in given.shapes], given.repeats, given.seconds)
        report(names, found)
        notes = [
            f"No-op steps on {machine}. A bar is the median of {given.repeats} turns, and a line their range.",
            "Each panel has its own scale. Watched is with Flower, traces and metrics on.",
            "Temporal is its development server. It and Celery keep nothing on disk, and the others fsync.",
        ]
        given.chart.write_text(chart(found, notes))
        print(f"\nThe chart is in {given.chart}.")
    if given.kills:
        kill_all(names, given.kills)
    print(f"\nThis took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
