"""The shapes on Tidegate, through its public API and with its defaults: fsync, signatures and the gate."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks import shapes
from tidegate import App

app = App("benchmark")
# An effect, which is the dearer kind of step.
app.tool(impact="operate")(shapes.step)


def plan_of(shape: shapes.Shape) -> dict[str, Any]:
    steps: dict[str, Any] = {}
    before: list[str] = []
    for depth, width in enumerate(shape.waves):
        names = [f"s{depth}_{index}" for index in range(width)]
        steps |= {name: {"tool": "step", "args": {"before": before}} for name in names}
        before = [f"${{steps.{name}}}" for name in names]
    return {"name": shape.name, "steps": steps, "output": before[0]}


@contextmanager
def engine(folder: Path, workers: int) -> Iterator[Callable[[shapes.Shape], int]]:
    plans = {shape: plan_of(shape) for shape in shapes.SHAPES}
    settings = {"TIDEGATE_HOME": str(folder), "TIDEGATE_REDIS_URL": "", "TIDEGATE_BROKER_URL": ""}
    with patch.dict(os.environ, settings), app.local(workers=workers):
        yield lambda shape: app.start(plans[shape], intent="operate").result(timeout=120)
