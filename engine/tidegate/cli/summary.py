"""Prints a run's report for a person."""

from collections.abc import Sequence
from typing import Any

from tidegate.cli.output import brief, inert, legible, say, tell


def table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def summarise(report: dict[str, Any]) -> None:
    """The output alone goes to stdout."""
    error = f": {brief(report['error'], 2000)}" if report["error"] else ""
    tell("\n".join([f"run {report['id']} {_spoken(report['status'])}{error}", *map(inert, report["notices"])]))
    if report["status"] == "succeeded" and report["output"] is not None:
        print(legible(report["output"]))


def describe(report: dict[str, Any]) -> None:
    say(f"run {report['id']} of the app {report['app']} {_spoken(report['status'])}")
    if "plan" in report:
        authority = f"by {report['principal']}, with the intent {report['intent']}"
        say(f"plan {brief(report['plan'])}, started {report['started']} {authority}")
    say(f"frontier {report['frontier']} after {report['entries']} entries")
    say(f"residual: {brief(', '.join(report['residual']), 400) or 'none'}\n")
    steps = report["steps"]
    rows = [
        (
            str(step["wave"] or ""),
            name,
            step["tool"],
            step["status"] + (", possibly done" if step["possibly_done"] and step["status"] != "in_doubt" else ""),
            str(step["attempts"]),
            brief(step["result"] if step["status"] == "succeeded" else step["error"] or "", 80),
        )
        for name, step in steps.items()
    ]
    table([("wave", "step", "tool", "status", "attempts", "result or error"), *rows])
    for name, step in steps.items():
        if step["error"] and step["status"] != "succeeded":
            _trouble(name, step)
    if report["status"] == "succeeded":
        say(f"\noutput: {brief(report['output'], 2000)}")
    elif report["error"]:
        say(f"\n{brief(report['error'], 2000)}")
    for notice in report["notices"]:
        say(f"\n{inert(notice)}")


def _trouble(name: str, step: dict[str, Any]) -> None:
    say(f"\nstep {name}: {inert(step['error'])}")
    if step["args"] is not None:
        say(f"  arguments: {brief(step['args'], 2000)}\n  idempotency key: {step['idempotency_key']}")
    for attempt in step["history"]:
        say(f"  {attempt['began']} {attempt['kind']} on {inert(attempt['worker'])}: {attempt['outcome'] or 'running'}")
    for line in (step["traceback"] or "").splitlines():
        say(f"  | {line}")


def _spoken(status: str) -> str:
    return status if status in ("succeeded", "failed") else f"is {status.replace('_', ' ')}"
