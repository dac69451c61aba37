"""The wide benchmark's trials of what a run does over time: children, undos, waits, phases, and many calls."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from benchmarks.wide_app import policy_of
from benchmarks.wide_ways import PATIENCE_S
from tidegate import RunFailed

Trial = tuple[Callable[[], Any], Any]  # the work to time, and what it must return

PEOPLE = "scopes: {all: {tools: [step, effect]}}\nprincipals: {local: {scopes: [all], max_intent: operate}}\n"
_EFFECT = {"tool": "effect", "args": {"number": "${item}"}}


def _start(way: Any, steps: dict[str, Any], size: int, output: Any = None) -> Any:
    plan = {"inputs": {"numbers": {"type": "array"}}, "steps": steps, "output": output}
    return way.client.start(plan, {"numbers": list(range(size))}, intent="operate")


def _each(step: dict[str, Any], way: Any, size: int) -> Any:
    return _start(way, {"each": step | {"for_each": "${inputs.numbers}"}}, size, "${steps.each}").result(PATIENCE_S)


def children(way: Any, size: int) -> Trial:
    steps = {"it": {"tool": "effect", "args": {"number": "${inputs.number}"}}}
    child = {"inputs": {"number": {"type": "integer"}}, "steps": steps, "output": "${steps.it}"}
    return partial(_each, {"plan": child, "args": {"number": "${item}"}}, way, size), list(range(size))


def undos(way: Any, size: int) -> Trial:
    def work() -> int:
        each = _EFFECT | {"for_each": "${inputs.numbers}", "undo": _EFFECT}
        run = _start(way, {"each": each}, size, "${steps.each[size(steps.each)]}")
        with suppress(RunFailed):
            run.result(PATIENCE_S)
        return sum(step["status"] == "undone" for name, step in run.show()["steps"].items() if name != "each")

    return work, size


def signals(way: Any, size: int) -> Trial:
    def work() -> Any:
        steps = {f"s{each}": {"signal": f"go{each}"} for each in range(size)}
        run = _start(way, steps, 0, f"${{steps.s{size - 1}}}")
        for each in range(size):
            run.signal(f"go{each}", each)
        return run.result(PATIENCE_S)

    return work, size - 1


def approvals(way: Any, size: int) -> Trial:
    def work() -> Any:
        run = _start(way, {f"s{each}": {"approval": "Go?"} for each in range(size)}, 0, "approved")
        for each in range(size):
            run.approve(f"s{each}")
        return run.result(PATIENCE_S)

    return work, "approved"


def phased(size: int) -> str:
    """Names an app in which each effect changes the phase."""
    name = f"phases{size}"
    policy_of(name).write_text(PEOPLE + "phases: {odd: {effect: even}, even: {effect: odd}}\n")
    return name


def phases(way: Any, size: int) -> Trial:
    way.spawn("worker")
    way.open()("step", {})
    return partial(_each, _EFFECT | {"concurrency": 1}, way, size), list(range(size))


def calls(way: Any, size: int) -> Trial:
    call = way.open()
    call("step", {})
    return lambda: [call("effect", {"number": each}) for each in range(size)], list(range(size))
