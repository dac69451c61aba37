"""The app of the wide benchmark. `WIDE_APP` names it, and it has a policy if the home has a file of that name."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tidegate import Answer, App, History


class Record(BaseModel):
    id: int
    name: str
    price: float
    tags: list[str]


def policy_of(name: str) -> Path:
    return Path(os.environ.get("TIDEGATE_HOME", "")) / f"{name}.policy.yaml"


def build(name: str) -> App:
    app = App(name, policy=policy_of(name) if policy_of(name).exists() else None)

    @app.tool(impact="observe")
    def step(number: int = 0) -> int:
        return number + 1

    @app.tool(impact="operate")
    def effect(number: int) -> int:
        return number

    @app.tool(impact="observe")
    def text(value: str) -> str:
        return value

    @app.tool(impact="observe")
    def records(value: list[Record]) -> list[Record]:
        return value

    @app.planner
    def count(history: History, to: int) -> Any:
        if history.round > to:
            return Answer(history.results[f"n{to}"])
        return {f"n{history.round}": {"tool": "step", "args": {"number": history.round - 1}}}

    return app


app = build(os.environ.get("WIDE_APP", "wide"))
