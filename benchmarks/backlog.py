"""Counts the waves that are sent again while thousands of runs queue behind workers whose slots are all taken."""

import argparse
import time
from pathlib import Path

from tidegate import App
from tidegate.chaos.rig import Rig, private_rig
from tidegate.settings import Settings

WORKERS = 2
MOST_RESENDS_A_RUN = 0.01
STILL_S = 60

app = App("backlog")


def sluice() -> Path:
    return Settings.from_environment().home / "open"


@app.tool(impact="operate", timeout="1h")
def work() -> None:
    while not sluice().exists():
        time.sleep(0.05)


def measure(rig: Rig, count: int, hold_s: float) -> int:
    """Prints a row for each phase, and returns all resends."""

    def row(phase: str) -> None:
        rig.tick()
        queued = rig.link.node.courier.backlog(rig.app.name, "default")
        print(f"| {phase} | {queued:,} | {rig.witness.begun:,} | {rig.witness.resends:,} |", flush=True)

    print("| after | messages queued | effects begun | resends so far |\n|---|---|---|---|")
    runs = []
    for number in range(count):
        runs.append(rig.app.start({"steps": {"work": {"tool": "work"}}}, intent="operate"))
        if number % 100 == 0:
            rig.tick()
    row(f"starting {count:,} runs")
    ends = time.monotonic() + hold_s
    while time.monotonic() < ends:
        rig.tick()
    row(f"{hold_s:g} s with every slot taken")
    sluice().touch()
    begun, moved_at = 0, time.monotonic()
    while begun < count and time.monotonic() - moved_at < STILL_S:
        rig.tick()
        if rig.witness.begun > begun:
            begun, moved_at = rig.witness.begun, time.monotonic()
    for run in runs:
        rig.heed_signals()
        run.result(timeout=STILL_S)
    row("the last run's end")
    if rig.witness.begun != count:
        raise SystemExit(f"{count:,} effects were called {rig.witness.begun:,} times")
    return rig.witness.resends


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--hold", type=float, default=30, metavar="SECONDS")
    options = parser.parse_args()
    with private_rig(__file__) as rig:
        rig.start(WORKERS)
        resends = measure(rig, options.runs, options.hold)
    if resends > MOST_RESENDS_A_RUN * options.runs:
        raise SystemExit(f"{resends:,} resends for {options.runs:,} runs, though no message was lost")


if __name__ == "__main__":
    main()
