"""The wide benchmark's trials of whole workflows: children, waits, undos, planners, phases, and many calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.wide_app import policy_of
from benchmarks.wide_ways import PATIENCE_S

Trial = tuple[Callable[[], Any], Any]  # the work to time, and what it must return

PEOPLE = "scopes: {all: {tools: [step, effect]}}\nprincipals: {local: {scopes: [all], max_intent: operate}}\n"
_OVER_NUMBERS = {"for_each": "${inputs.numbers}"}
_EFFECT = {"tool": "effect", "args": {"number": "${item}"}}


def _start(way: Any, steps: dict[str, Any], size: int, output: Any = None) -> str:
    plan = {"inputs": {"numbers": {"type": "array"}}, "steps": steps, "output": output}
    return way.begin(plan, {"numbers": list(range(size))})


def _each(step: dict[str, Any], way: Any, size: int) -> Any:
    return way.wait(_start(way, {"each": step | _OVER_NUMBERS}, size, "${steps.each}"))["output"]


def _count(report: dict[str, Any], status: str) -> int:
    return sum(step["status"] == status for name, step in report["steps"].items() if name != "each")


def children(way: Any, size: int) -> Trial:
    steps = {"it": {"tool": "effect", "args": {"number": "${inputs.number}"}}}
    child = {"inputs": {"number": {"type": "integer"}}, "steps": steps, "output": "${steps.it}"}
    return partial(_each, {"plan": child, "args": {"number": "${item}"}}, way, size), list(range(size))


def sleeps(way: Any, size: int) -> Trial:
    steps = {f"s{each}": {"sleep": "1ms"} for each in range(size)}
    return lambda: _count(way.wait(_start(way, steps, 0)), "succeeded"), size


def undos(way: Any, size: int) -> Trial:
    steps, past_the_end = {"each": _EFFECT | _OVER_NUMBERS | {"undo": _EFFECT}}, "${steps.each[size(steps.each)]}"
    return lambda: _count(way.wait(_start(way, steps, size, past_the_end)), "undone"), size


def cancel(way: Any, size: int) -> Trial:
    run = _start(way, {f"s{each}": {"signal": "never"} for each in range(size)}, 0)

    def work() -> str:
        way.tell(run, "cancel")
        return way.wait(run)["status"]

    return work, "cancelled"


def resume(way: Any, size: int) -> Trial:
    """The run fails at its first step, which a person rejects, and succeeds once that is approved."""
    steps = {"ask": {"approval": "Go?"}, "each": _EFFECT | _OVER_NUMBERS | {"after": ["ask"]}}
    way.tell(run := _start(way, steps, size, "${steps.each}"), "reject", step="ask")
    way.wait(run)

    def work() -> Any:
        way.tell(run, "resume")
        way.tell(run, "approve", step="ask")
        return way.wait(run)["output"]

    return work, list(range(size))


def answers(verb: str, way: Any, size: int) -> Trial:
    """As many steps wait as there are signals or approvals, which come one by one."""
    names = [f"s{each}" for each in range(size)]
    run = _start(way, {name: {"signal": name} if verb == "signal" else {"approval": "Go?"} for name in names}, 0)

    def work() -> int:
        for name in names:
            way.tell(run, verb, **{"name" if verb == "signal" else "step": name})
        return _count(way.wait(run), "succeeded")

    return work, size


def rounds(way: Any, size: int) -> Trial:
    return lambda: way.client.start(way.client.tools["count"], {"to": size}).result(PATIENCE_S), size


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
