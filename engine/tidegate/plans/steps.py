"""Checks each step of a plan, key by key, and lowers it to the kernel's form."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tidegate.kernel.program import StepSpec
from tidegate.plans.arguments import Fitter
from tidegate.plans.references import References, Source
from tidegate.plans.report import Report
from tidegate.plans.schemas import Shape, ToolSchema
from tidegate.plans.validation import show
from tidegate_policies.documents import Where
from tidegate_policies.durations import parse_duration

_LONGEST_ID = 128
_ID = re.compile(rf"[\w-]{{1,{_LONGEST_ID}}}")
_MOST_ATTEMPTS = 10_000


@dataclass
class Step:
    """A step as it is being read."""

    id: str
    tool: str = ""
    needs: dict[str, Where] = field(default_factory=dict)  # each with a place that makes it so
    reads_results: bool = False
    settings: dict[str, Any] = field(default_factory=dict)  # the other fields of its StepSpec

    def __str__(self) -> str:
        return f'step "{self.id}"'

    def spec(self) -> StepSpec:
        return StepSpec(tool=self.tool, needs=tuple(sorted(self.needs)), **self.settings)


class StepReader:
    def __init__(
        self, written: dict[str, Any], inputs: Mapping[str, Source], tools: Mapping[str, ToolSchema], report: Report
    ) -> None:
        self._written = written
        self._tools = tools
        self._report = report
        named = {step: _tool_name(body) for step, body in written.items()}
        used = {name for name in named.values() if name in tools}
        self._parameters = {name: Shape.of(tools[name].parameters) for name in used}
        results = {name: Source(Shape.of(tools[name].returns), f"{name} returns") for name in used}
        untyped = Source(Shape.of({}), "")
        self.references = References(report, inputs, {step: results.get(named[step], untyped) for step in written})
        self._fitter = Fitter(report, self.references.shape)
        self._keys: dict[str, Callable[[Step, Any, Where], None]] = {
            "tool": self._tool,
            "args": self._args,
            "after": self._after,
            "retry": self._retry,
            "timeout": self._timeout,
            "on_failure": self._on_failure,
            "description": self._description,
        }

    def read(self, step_id: str) -> Step:
        step, path, body = Step(step_id), ("steps", step_id), self._written[step_id]
        if not _ID.fullmatch(step_id):
            rule = f'up to {_LONGEST_ID} letters, digits, "_" and "-"'
            nearest = re.sub(r"[^\w-]+", "_", step_id)[:_LONGEST_ID] or "first"
            self._report.add(path, f'{show(step_id)} cannot name a step. Use {rule}, as in "{nearest}".')
        if not isinstance(body, dict):
            self._report.add(path, f"{step} must be a mapping, such as {{tool: …, args: …}}, not {show(body)}.")
            return step
        self._report.unknown_keys(body, self._keys, path, str(step))
        if "tool" not in body:
            self._report.add(path, f'{step} names no tool. Add "tool: …".')
        # Absent arguments are read too, as the tool may require some.
        keys = {"args": None} | body
        for key, read in self._keys.items():
            if key in keys:
                read(step, keys[key], (*path, key))
        return step

    def _tool(self, step: Step, value: Any, path: Where) -> None:
        if not isinstance(value, str):
            self._report.add(path, f'"tool" of {step} must be the name of a tool, not {show(value)}.')
        elif value not in self._tools:
            advice = self._report.suggest(value, self._tools) or " The app has no tools."
            self._report.add(path, f'{step} calls the unknown tool "{value}".{advice}')
        else:
            step.tool = value

    def _args(self, step: Step, value: Any, path: Where) -> None:
        args = self._report.mapping(value, path, f'"args" of {step}', "{name: value}")
        read = self.references.check(args, path, str(step))
        step.needs |= read
        step.reads_results = bool(read)
        if step.tool and isinstance(value, dict | None):
            fitted = self._fitter.fit(args, self._parameters[step.tool], path)
            step.settings["args"] = fitted.value
            for place, fault in fitted.faults:
                self._report.add(place, f"{step} calls {step.tool}: {fault}")

    def _after(self, step: Step, value: Any, path: Where) -> None:
        if isinstance(value, list):
            entries = [((*path, index), entry) for index, entry in enumerate(value)]
        else:
            entries = [] if value is None else [(path, value)]
        for place, entry in entries:
            other = self._report.text(entry, place, f'each entry in "after" of {step}')
            if other in self._written:
                step.needs.setdefault(other, place)
            elif other is not None:
                advice = f" Write [{other}]." if "," in other else self._report.suggest(other, self._written)
                self._report.add(place, f'{step} comes after "{other}", but the plan has no such step.{advice}')

    def _retry(self, step: Step, value: Any, path: Where) -> None:
        subject = f'"retry" of {step}'
        retry = self._report.mapping(value, path, subject, "{attempts: 5, backoff: 1s}")
        self._report.unknown_keys(retry, ("attempts", "backoff"), path, subject)
        if "attempts" in retry:
            attempts = retry["attempts"]
            if type(attempts) in (int, float) and 1 <= attempts <= _MOST_ATTEMPTS and attempts == int(attempts):
                step.settings["attempts"] = int(attempts)
            else:
                rule = f"a whole number from 1 (no retry) to {_MOST_ATTEMPTS}"
                self._report.add((*path, "attempts"), f'"attempts" of {step} must be {rule}, not {show(attempts)}.')
        if "backoff" in retry:
            step.settings["backoff_ms"] = self._duration(step, retry["backoff"], (*path, "backoff"))

    def _timeout(self, step: Step, value: Any, path: Where) -> None:
        timeout_ms = step.settings["timeout_ms"] = self._duration(step, value, path)
        if timeout_ms == 0:
            self._report.add(path, f'"timeout" of {step} must be more than zero. Leave it out for the tool\'s own.')

    def _on_failure(self, step: Step, value: Any, path: Where) -> None:
        if value not in ("continue", "fail"):
            self._report.add(path, f'"on_failure" of {step} must be "continue" or "fail", not {show(value)}.')
        step.settings["tolerated"] = value == "continue"

    def _description(self, step: Step, value: Any, path: Where) -> None:
        if value is not None:
            self._report.text(value, path, f'"description" of {step}')

    def _duration(self, step: Step, value: Any, path: Where) -> int | None:
        try:
            return parse_duration(value if isinstance(value, str) else show(value))
        except ValueError as error:
            self._report.add(path, f'"{path[-1]}" of {step}: {error}')
            return None


def _tool_name(body: Any) -> str:
    name = body.get("tool") if isinstance(body, dict) else None
    return name if isinstance(name, str) else ""
