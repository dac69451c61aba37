"""Turns a written plan into a run's start entry, if the run's authority can cover it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tidegate.errors import BadInput, Refused
from tidegate.kernel.entries import Grant, Start, encode
from tidegate.plans.checked import CheckedPlan
from tidegate.tools import Tool
from tidegate_policies.gate import Authority, Deny, Gate
from tidegate_policies.impact import IMPACTS, Impact
from tidegate_policies.problems import suggest

PlanSource = str | os.PathLike[str] | Mapping[str, Any]
MAX_NAME = 200
MAX_LABELS = 64


def check_text(what: str, text: object) -> str:
    if not isinstance(text, str) or not 0 < len(text) <= MAX_NAME or not text.isprintable():
        raise BadInput(f"{what} must be text of 1 to {MAX_NAME} printable characters.")
    return text


def grant_of(principal: str, intent: str, labels: Mapping[str, str] | None) -> Grant:
    if intent not in IMPACTS:
        raise BadInput(f"{intent!r} is not an intent.{suggest(str(intent), IMPACTS)}")
    if len(labels or {}) > MAX_LABELS:
        raise BadInput(f"a run may have at most {MAX_LABELS} labels.")
    checked = {check_text("a label's name", k): check_text(f'the label "{k}"', v) for k, v in (labels or {}).items()}
    return Grant(check_text("the principal", principal), intent, checked)


def admit(
    plan: CheckedPlan, inputs: dict[str, Any], grant: Grant, tools: Mapping[str, Tool[..., Any]], gate: Gate
) -> Start:
    """Raises `Refused`, with what the plan would need, if the gate is sure to refuse a step for scope or intent."""
    authority = Authority(grant.principal, grant.intent, grant.labels)
    steps: dict[tuple[str, Impact | None], list[str]] = {}
    for name, spec in plan.program.steps.items():
        tool = tools[spec.tool]
        impact = tool.declaration.impact or _foreseen(tool, plan.fixed_args(name, inputs))
        steps.setdefault((spec.tool, impact), []).append(name)
    reasons = [
        f'  step "{names[0]}"{f" and {len(names) - 1} more" if names[1:] else ""}: {verdict.reason}'
        for (tool_name, impact), names in steps.items()
        if isinstance(verdict := gate.covers(authority, tool_name, impact), Deny)
    ]
    if reasons:
        raise Refused("\n".join([f'the plan "{plan.program.name}" is refused, and nothing was run:', *reasons]))
    return Start(plan.program, inputs, grant, {name: tools[name].declaration for name, _ in steps})


def _foreseen(tool: Tool[..., Any], args: dict[str, Any] | None) -> Impact | None:
    if args is not None:
        # What cannot be judged now is judged by the gate, which closes on the same error.
        with suppress(Exception):
            return tool.impact_of(tool.signature.bind(encode(args)).kwargs)
    return None
