"""An app for tests of workflows, which run it in this process through app.test()."""

import threading
from collections import Counter
from typing import Any

import pytest

from tests.references import with_references
from tidegate import Absent, Answer, App, Context, Done, Fail, History, Retry

PATIENCE_S = 30


class World:
    """What the tools did, in order."""

    def __init__(self):
        self.calls = []
        self.keys = []
        self.broken = set()  # names whose calls raise Fail
        self.shaky = set()  # names whose calls raise after their effect
        self.gates = {}

    def touch(self, name, ctx):
        if name in self.broken:
            raise Fail(f"{name} is broken")
        self.calls.append(name)
        self.keys.append((name, ctx.idempotency_key))
        if name in self.gates:
            assert self.gates[name].wait(PATIENCE_S)
        if name in self.shaky:
            raise ConnectionError(f"{name} hung up")

    def hold(self, name):
        self.gates[name] = threading.Event()
        return self.gates[name]

    @property
    def counts(self):
        return Counter(self.calls)


def make_app(world, policy=None):
    app = App("flows", policy=policy)

    @app.tool(impact="observe")
    def echo(value: Any = None) -> Any:
        return value

    @app.tool(impact="observe")
    def look(ctx: Context, name: Any) -> int:
        world.touch(name, ctx)
        return world.counts[name]

    @app.tool(impact="operate", timeout="1m")
    def act(ctx: Context, name: Any, cents: int = 0, about: Any = None) -> str:
        world.touch(name, ctx)
        return f"{name}#{world.counts[name]}"

    @app.tool(impact="operate", idempotent=True)
    def put(ctx: Context, name: str) -> str:
        world.touch(name, ctx)
        return name

    @app.tool(impact="operate", timeout="1m")
    def mail(ctx: Context, name: str) -> str:
        world.touch(name, ctx)
        return "sent"

    @mail.reconcile
    def was_mailed(name: str) -> Done | Absent:
        return Done("found") if name in world.calls else Absent()

    @app.tool(impact="operate")
    def throttled(ctx: Context, after: Any) -> int:
        world.calls.append("throttled")
        if ctx.attempt == 1:
            raise Retry("429", after=after)
        return ctx.attempt

    @app.planner
    def collatz(history: History, start: int):
        value = history.results[history.latest[0]] if history.latest else start
        if value == 1:
            return Answer({"rounds": history.round, "seen": list(history.results.values())})
        following = 3 * value + 1 if value % 2 else value // 2
        return {f"n{history.round}": {"tool": "echo", "args": {"value": following}}}

    @app.planner
    def scripted(history: History, rounds: list[Any]):
        if history.round > len(rounds):
            return Answer(dict(history.status))
        return with_references(rounds[history.round - 1])

    @app.planner
    def forwarding(history, text: str):
        if history.round == 1:
            return {name: {"tool": "echo", "args": {"value": value}} for name, value in (("t", text), ("secret", "s"))}
        if history.round == 2:
            return {"r": {"tool": "echo", "args": {"value": history.results["t"]}}}
        return Answer({"all": history.results})

    return app


@pytest.fixture
def world():
    made = World()
    yield made
    for gate in made.gates.values():
        gate.set()


@pytest.fixture
def trial(world):
    with make_app(world).test() as running:
        yield running


def act(name, **keys):
    return {"tool": "act", "args": {"name": name}, **keys}


def look(name, **keys):
    return {"tool": "look", "args": {"name": name}, **keys}


def echo(value=None, **keys):
    return {"tool": "echo", "args": {"value": value}, **keys}


def undoable(name, **keys):
    return act(name, undo=act(f"un-{name}"), **keys)


def begin(trial, steps, output=None, **plan):
    """Starts a plan, and lets it go as far as it can."""
    run = trial.start({"steps": steps, "output": output, **plan}, intent="operate")
    assert trial.settle()
    return run


def statuses(run):
    return {name: step["status"] for name, step in run.show()["steps"].items()}


def ended(run):
    report = run.wait(PATIENCE_S)
    assert run.verify().finished, report
    return report
