"""Times things, and prints each figure beside its target as a row of a Markdown table."""

import os
import statistics
import time
from collections.abc import Callable, Sequence


def heading() -> None:
    print(f"{os.cpu_count()} cores; a range is the median (least to most)\n")
    print("| figure | measured | target |\n|---|---|---|", flush=True)


def row(figure: str, measured: str, target: str = "") -> None:
    print(f"| {figure} | {measured} | {target} |", flush=True)


def seconds_of(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def spread(seconds: Sequence[float]) -> str:
    middle, least, most = (f"{1000 * pick(seconds):,.1f}" for pick in (statistics.median, min, max))
    return f"{middle} ms ({least} to {most})"


def timed(work: Callable[[], object], repeats: int) -> str:
    return spread([seconds_of(work) for _ in range(repeats)])
