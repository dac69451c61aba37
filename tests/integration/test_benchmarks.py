"""The benchmarks reach into the engine, so each must still run to its end. No time is judged."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("command", "last_row"),
    [
        ("scale --size 200 --idle 0.1", "`tidegate show run-100`"),
        ("backlog --runs 100 --hold 1", "the last run's end"),
        ("fleet --share 0.1", "| fan |"),
        ("fairness --graphs 1 --in-flight 20 --trials 1 --seconds 4", "a second worker of 64 slots"),
        ("calls --calls 100 --runs 1", "| MCP | effect | 100 |"),
        ("wide --shrink 1000 sync HTTP", "| runs: a page | HTTP |"),
        ("latency --repeats 1", "`tidegate demo`"),
    ],
)
def test_a_benchmark_runs_to_its_end(command, last_row):
    name, *options = command.split()
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}", *options], cwd=root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert last_row in done.stdout
