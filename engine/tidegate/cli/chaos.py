"""The command that runs a plan under faults, and prints what came of it."""

import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tidegate.admission import admit, grant_of
from tidegate.agents.asking import admit_goal
from tidegate.app import App
from tidegate.chaos.campaign import OUTCOMES, Campaign
from tidegate.chaos.rig import private_rig
from tidegate.chaos.schedule import deal
from tidegate.cli.output import FAILED, SUCCEEDED, brief, emit, say, tell
from tidegate.cli.running import budget_in, require_model_queue
from tidegate.cli.summary import table
from tidegate.errors import BadInput
from tidegate.kernel.entries import Grant
from tidegate.logs import log_to_stderr
from tidegate.runs import Run

RUNS = 60
FAULTS = 40
_LISTED = 10

Starter = Callable[[str], Run]


@dataclass(frozen=True)
class Options:
    runs: int | None
    faults: int | None
    seed: int | None
    workers: int
    every_point: bool
    patience_s: float


@dataclass(frozen=True)
class Asking:
    goal: str | None
    model: str | None
    mode: str | None
    budget: list[str] | None


def chaos(
    plan: str | None,
    asking: Asking,
    spec: str,
    intent: str | None,
    principal: str,
    inputs: list[str],
    options: Options,
    as_json: bool,
) -> int:
    if (plan is None) == (asking.goal is None):
        raise BadInput("give either a plan, or a goal with --ask.")
    if inputs if plan is None else asking.mode or asking.budget:
        raise BadInput("--input is only for a plan, and --mode and --budget are only for --ask.")
    if intent is None:
        raise BadInput("chaos calls the app's real tools, many times over. Say how far they may go with --intent.")
    if options.every_point and (options.runs, options.faults) != (None, None):
        raise BadInput("--every-point makes one run and one kill for each point. Leave out --runs and --faults.")
    grant = grant_of(principal, intent, None)
    seed = secrets.randbelow(1_000_000) if options.seed is None else options.seed
    log_to_stderr(logging.ERROR)
    with private_rig(spec) as rig:
        app = rig.app
        name, start = _goal_starter(app, asking, grant) if plan is None else _plan_starter(app, plan, inputs, grant)
        tell(f'Seed {seed}. Calling the real tools of the app {app.name}, with the intent "{intent}".')
        rig.start(options.workers)
        campaign = Campaign(rig, start, options.patience_s, tell)
        if options.every_point:
            campaign.play_points()
        else:
            faults = FAULTS if options.faults is None else options.faults
            campaign.play_rounds(deal(seed, (options.runs or RUNS) - 1, faults))
        report = {"plan": name, "seed": seed, **campaign.report()}
    if as_json:
        emit(report)
    else:
        _describe(report)
    (tell if as_json else say)(_verdict(report))
    return FAILED if report["violations"] else SUCCEEDED


def _plan_starter(app: App, plan: str, inputs: list[str], grant: Grant) -> tuple[str, Starter]:
    checked = app.check(plan)
    given = checked.read_inputs(inputs)
    admit(checked, checked.bind(given), grant, app.tools, app.gate)
    return checked.program.name, lambda id: app.start(
        plan, given, intent=grant.intent, id=id, principal=grant.principal
    )


def _goal_starter(app: App, asking: Asking, grant: Grant) -> tuple[str, Starter]:
    if asking.model is None:
        raise BadInput("--ask needs --model.")
    require_model_queue(app)
    goal, model, budget = asking.goal or "", asking.model, budget_in(asking.budget or [])
    mode: Any = asking.mode or "reflect"
    name = admit_goal(goal, model, mode, 1, budget, grant, app.tools, app.gate).program.name
    return name, lambda id: app.ask(
        goal, model=model, mode=mode, budget=budget, intent=grant.intent, id=id, principal=grant.principal
    )


def _describe(report: dict[str, Any]) -> None:
    runs, effects, faults = report["runs"], report["effects"], report["faults"]
    outcomes = [f"{runs[name]:,} {name.replace('_', ' ')}" for name in OUTCOMES if runs[name]]
    kinds = [f"{count:,} {kind}" for kind, count in faults.items() if kind != "total"]
    rows = [
        ("faults", faults["total"], ", ".join(kinds)),
        ("runs", runs["total"], ", ".join(outcomes)),
        ("effects", effects["total"], f"in {effects['calls']:,} calls"),
        ("effects repeated", effects["repeated"], ""),
        ("effects lost", effects["lost"], ""),
        ("runs stuck", runs["stuck"], ""),
        ("runs in doubt", runs["in_doubt"], ""),
        ("doubts resolved", effects["resolved"], "on the witness's word; in production a person would have to"),
        ("same-key calls", effects["same_key"], "of idempotent effects, which their providers must take for the first"),
    ]
    say()
    table([(name, f"{count:,}", note) for name, count, note in rows])
    if report["recovery"]:
        say()
        times = [
            (name, str(row["faults"]), f"{row['p50_s']:.2f}s", f"{row['p99_s']:.2f}s")
            for name, row in report["recovery"].items()
        ]
        table([("recovery after", "faults", "p50", "p99"), *times])
    _list([f"{it['runs']:,} {it['outcome'].replace('_', ' ')}: {brief(it['reason'], 300)}" for it in report["reasons"]])
    _list([f"not reached: {place}" for place in report["unreached"]])
    _list([_violation(each) for each in report["violations"]])
    say()


def _list(lines: list[str]) -> None:
    more = [f"and {len(lines) - _LISTED:,} more, which --json lists"] if lines[_LISTED:] else []
    if lines:
        say("\n".join(["", *lines[:_LISTED], *more]))


def _violation(violation: dict[str, Any]) -> str:
    step = f', step "{violation["step"]}"' if violation["step"] else ""
    during = f" (after: {violation['during']})" if violation["during"] else ""
    return f"{violation['kind'].upper()}: run {violation['run']}{step}: {violation['detail']}{during}"


def _verdict(report: dict[str, Any]) -> str:
    if count := len(report["violations"]):
        return f"{count:,} violation{'s' * (count > 1)}. --seed {report['seed']} deals the same faults again."
    if not report["effects"]["total"]:
        return f"No run was stuck, but no effect was ever called (seed {report['seed']})."
    return f"No effect was repeated or lost, and no run was stuck (seed {report['seed']})."
