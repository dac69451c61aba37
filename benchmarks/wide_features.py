"""What the wide benchmark times: each feature's sizes, its input at a size, and the result that it must give."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import tidegate
from benchmarks import wide_workflows
from benchmarks.wide_app import app, build, policy_of
from benchmarks.wide_ways import PATIENCE_S, CommandLine, Source, written
from benchmarks.wide_workflows import PEOPLE, Trial
from tidegate.link import Link

_PYTHON = ("sync", "async", "thin client")
_RUNNING = (*_PYTHON, "command line", "HTTP")
_CALLING = (*_PYTHON, "HTTP", "MCP")
_STEERING = ("sync", "HTTP")
_CHECKING = ("sync", "thin client", "command line", "HTTP")
_HUNDREDS, _STEPS, _ENTRIES = (10, 100, 1000), (10, 1000, 10_000), (10, 10_000, 100_000)
_WIDTH = 100
_RECORDS_PER_KB = 10


@dataclass(frozen=True)
class Feature:
    name: str
    unit: str
    sizes: tuple[int, int, int]
    ways: tuple[str, ...]
    trial: Callable[[Any, int], Trial]
    cold: bool = False  # timed once, by a process or a connection that has seen nothing
    app_for: Callable[[int], str] = lambda size: app.name


def value_of(tool: str, kilobytes: int) -> Any:
    if tool == "text":
        return secrets.token_hex(500 * kilobytes)
    numbers = range(100_000, 100_000 + _RECORDS_PER_KB * kilobytes)
    return [{"id": each, "name": secrets.token_hex(19), "price": 19.25, "tags": ["new", "sale"]} for each in numbers]


def value_in_a_run(tool: str, way: Any, kilobytes: int) -> Trial:
    value = value_of(tool, kilobytes)
    default = {"default": value} if isinstance(way, CommandLine) else {}
    plan = {
        "inputs": {"value": {"type": "string" if tool == "text" else "array", **default}},
        "steps": {"echo": {"tool": tool, "args": {"value": "${inputs.value}"}}},
        "output": "${steps.echo}",
    }
    return partial(way.run, written(json.dumps(plan), ".json"), {"value": value}), value


def value_in_a_call(tool: str, way: Any, kilobytes: int) -> Trial:
    value, call = value_of(tool, kilobytes), way.open()
    call("step", {})
    return partial(call, tool, {"value": value}), value


def plan_of(steps: int, form: str, read: str = "${{steps.{}}}", stem: str = "s") -> Source:
    """Waves of a hundred, in which each step reads one of the wave before. A new name keeps it out of the cache."""
    numbers = {f"{stem}{each}": read.format(f"{stem}{each - _WIDTH}") if each >= _WIDTH else 0 for each in range(steps)}
    name, output = f"p{secrets.token_hex(4)}", f"${{steps.{stem}{steps - 1}}}"
    if form == "YAML":
        lines = (f"  {step}:\n    tool: step\n    args:\n      number: {number}\n" for step, number in numbers.items())
        return written(f"name: {name}\noutput: {output}\nsteps:\n{''.join(lines)}", ".yaml")
    calls = {step: {"tool": "step", "args": {"number": number}} for step, number in numbers.items()}
    plan = {"name": name, "output": output, "steps": calls}
    return plan if form == "dict" else written(json.dumps(plan, indent=2), ".json")


def check_plan(form: str, way: Any, steps: int, **options: str) -> Trial:
    stem = f"s{secrets.token_hex(2)}_"  # or a small plan's expressions would all be compiled already
    names = [f"{stem}{each}" for each in range(steps)]
    waves = [names[first : first + _WIDTH] for first in range(0, steps, _WIDTH)]
    return partial(way.check, plan_of(steps, form, stem=stem, **options)), waves


def check_wrong_plan(way: Any, steps: int) -> Trial:
    return partial(way.mistakes, plan_of(steps, "JSON", "${{steps.z{}}}")), max(0, steps - _WIDTH)


def build_plan(way: Any, steps: int) -> Trial:
    def work() -> list[list[str]]:
        plan, last = tidegate.Plan(f"p{secrets.token_hex(4)}"), 0
        for each in range(steps):
            last = plan.step(f"s{each}", tidegate.call(app.tools["step"])(number=last))
        return way.check(plan)

    return work, [[f"s{each}"] for each in range(steps)]


def run_plan(way: Any, steps: int) -> Trial:
    return partial(way.run, plan_of(steps, "JSON"), {}), -(-steps // _WIDTH)


def ruled(rules: int) -> str:
    """Names an app whose policy has this many rules on one tool, each new to this process."""
    name, salt = f"rules{rules}", secrets.randbelow(10**9)
    lines = (f"  - {{tools: [effect], when: args.number == -{salt + each + 1}, then: deny}}\n" for each in range(rules))
    policy_of(name).write_text(f"{PEOPLE}rules:\n{''.join(lines)}")
    return name


def load_policy(way: Any, rules: int) -> Trial:
    name, plan = ruled(rules), plan_of(1, "JSON")
    if isinstance(way, CommandLine):
        return partial(way.check, plan), [["s0"]]
    return lambda: build(name).gate.principals, ("local",)


def call_under_rules(way: Any, rules: int) -> Trial:
    way.spawn("worker")
    call = way.open()
    call("effect", {"number": 0})
    return lambda: [call("effect", {"number": each}) for each in range(1, 11)], list(range(1, 11))


def open_with_contract(way: Any, obligations: int) -> Trial:
    lines = (f"  n{each}:\n    tool: effect\n    args: {{number: {each}}}\n" for each in range(obligations))
    path, last = written(f"obligations:\n{''.join(lines)}", ".yaml"), obligations - 1
    if isinstance(way, CommandLine):
        return lambda: len(way.json("check", path)["obligations"]), obligations
    return lambda: way.open(path)("effect", {"number": last}), last


@cache
def ledger(entries: int) -> tuple[str, int, int]:
    """Returns a finished run of about this many entries, with the exact number, and its items."""
    plan = {
        "inputs": {"numbers": {"type": "array"}},
        "steps": {"each": {"tool": "step", "for_each": "${inputs.numbers}", "args": {"number": "${item}"}}},
    }
    items = max(1, entries // 2)
    run = app.start(plan, {"numbers": list(range(items))})
    run.result(PATIENCE_S)
    return run.id, sum(1 for _ in app.link.node.catalog.lines(run.ref)), items


def show(way: Any, entries: int) -> Trial:
    run, _, items = ledger(entries)
    return lambda: way.show(run)["steps"]["each"]["result"], list(range(1, items + 1))


def verify(way: Any, entries: int) -> Trial:
    run, exactly, _ = ledger(entries)
    return partial(way.verify, run), (True, exactly)


def export(way: Any, entries: int) -> Trial:
    run, exactly, _ = ledger(entries)
    return partial(way.export, run), exactly


def open_in_console(way: Any, entries: int) -> Trial:
    run, _, items = ledger(entries)

    def work() -> tuple[bool, int]:
        events = way.http.get(f"/runs/{run}/events").text
        return "event: end" in events, way.get(f"/runs/{run}/steps", of="each")["total"]

    return work, (True, items)


def receipts(way: Any, entries: int) -> Trial:
    run, _, items = ledger(entries)
    path = f"/runs/{run}/steps/each[{items - 1}]"
    way.get(path)
    return lambda: [line["entry"]["result"] for line in way.get(f"{path}/receipts")], [items]


@cache
def crowded(runs: int) -> str:
    """Names an app with this many unfinished runs. One in ten waits for an approval, and the others for a signal."""
    crowd = build(f"crowd{runs}")
    with crowd.using(Link(app.link.settings)):
        for each in range(runs):
            crowd.start({"steps": {"wait": {"signal": "go"} if each % 10 else {"approval": "Go?"}}})
    return crowd.name


def inbox(way: Any, runs: int, *, again: bool) -> Trial:
    if again:
        way.get("/inbox")
    return lambda: way.get("/inbox")["total"], -(-runs // 10)


def list_runs(way: Any, limit: int) -> Trial:
    return partial(way.runs, limit), limit


FEATURES = [
    *(
        Feature(f"value: {tool}, in {where}", "KB", kilobytes, ways, partial(trial, tool))
        for tool, kilobytes in (("text", (1, 1000, 10_000)), ("records", (1, 200, 2000)))
        for where, ways, trial in (("a run", _RUNNING, value_in_a_run), ("a call", _CALLING, value_in_a_call))
    ),
    Feature("plan: check YAML", "step", _STEPS, _CHECKING, partial(check_plan, "YAML")),
    Feature("plan: check JSON", "step", _STEPS, _CHECKING, partial(check_plan, "JSON")),
    Feature("plan: check a dict", "step", _STEPS, ("sync", "thin client", "HTTP"), partial(check_plan, "dict")),
    Feature("plan: check CEL", "step", _STEPS, ("sync",), partial(check_plan, "dict", read="${{steps.{} + 1}}")),
    Feature("plan: check mistakes", "step", _STEPS, ("sync",), check_wrong_plan),
    Feature("plan: build and check", "step", _STEPS, ("sync",), build_plan),
    Feature("plan: run", "step", _STEPS, _RUNNING[:1], run_plan),
    Feature("plan: run", "step", (10, 200, 2000), _RUNNING[1:], run_plan),
    Feature("workflow: children", "child", _HUNDREDS, _STEERING, wide_workflows.children),
    Feature("workflow: sleeps", "sleep", _STEPS, _STEERING, wide_workflows.sleeps),
    Feature("workflow: signals", "signal", _HUNDREDS, _STEERING, partial(wide_workflows.answers, "signal")),
    Feature("workflow: approvals", "approval", _HUNDREDS, _STEERING, partial(wide_workflows.answers, "approve")),
    Feature("workflow: cancel", "step", _STEPS, _STEERING, wide_workflows.cancel),
    Feature("workflow: resume", "item", (10, 500, 5000), _STEERING, wide_workflows.resume),
    Feature("workflow: undos", "item", (10, 500, 5000), _STEERING, wide_workflows.undos),
    Feature("workflow: a planner", "round", _HUNDREDS, ("sync",), wide_workflows.rounds),
    Feature("open run: calls", "call", _HUNDREDS, _CALLING, wide_workflows.calls),
    Feature("policy: phases", "move", (10, 200, 2000), ("sync",), wide_workflows.phases, True, wide_workflows.phased),
    Feature("policy: load", "rule", _HUNDREDS, ("sync", "command line"), load_policy, app_for=ruled),
    Feature("policy: ten calls", "rule", _HUNDREDS, ("sync",), call_under_rules, cold=True, app_for=ruled),
    Feature("contract: check", "obligation", _HUNDREDS, ("command line",), open_with_contract),
    Feature("contract: open and call", "obligation", _HUNDREDS, _CALLING, open_with_contract),
    Feature("ledger: show", "entry", _ENTRIES, _RUNNING, show, cold=True),
    Feature("ledger: verify", "entry", _ENTRIES, _RUNNING, verify, cold=True),
    Feature("ledger: export", "entry", _ENTRIES, _RUNNING, export),
    Feature("ledger: open a run", "entry", _ENTRIES, ("console",), open_in_console, cold=True),
    Feature("ledger: a step's receipts", "entry", _ENTRIES, ("console",), receipts),
    Feature("runs: a page", "run", (5, 50, 500), _RUNNING, list_runs, app_for=lambda size: crowded(2000)),
    Feature("runs: inbox", "run", (10, 200, 2000), ("console",), partial(inbox, again=False), True, crowded),
    Feature("runs: inbox again", "run", (10, 200, 2000), ("console",), partial(inbox, again=True), False, crowded),
]
