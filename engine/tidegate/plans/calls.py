"""Checks that what a step calls exists, and that its arguments fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tidegate.plans.arguments import Fitter
from tidegate.plans.references import References, template_of
from tidegate.plans.report import Report
from tidegate.plans.schemas import Shape, ToolSchema
from tidegate.plans.validation import show
from tidegate_policies.documents import Where
from tidegate_policies.values import field_name


@dataclass(frozen=True)
class Callee:
    """A tool or a child plan."""

    name: str  # for messages
    key: str  # for the StepSpec
    parameters: Shape
    is_python: bool = True  # a written plan's inputs are JSON, and have no Python types to keep


class Calls:
    def __init__(self, tools: Mapping[str, ToolSchema], report: Report) -> None:
        self._tools = tools
        self._report = report
        self._callees: dict[str, Callee] = {}
        self._fitters = {is_python: Fitter(report, keep_python_types=is_python) for is_python in (True, False)}

    def tool(self, name: Any, path: Where, owner: str) -> Callee | None:
        if not isinstance(name, str):
            self._report.add(path, f'"tool" of {owner} must be the name of a tool, not {show(name)}.')
        elif name not in self._tools:
            advice = self._report.suggest(name, self._tools) or " The app has no tools."
            self._report.add(path, f'{owner} calls the unknown tool "{name}".{advice}')
        elif self._tools[name].declaration.planner:
            self._report.add(path, f'{owner} calls {name}, which is a planner. Run it in a step with "plan: {name}".')
        else:
            if name not in self._callees:
                self._callees[name] = Callee(name, name, Shape.of(self._tools[name].parameters))
            return self._callees[name]
        return None

    def args(
        self, value: Any, path: Where, owner: str, callee: Callee | None, references: References
    ) -> tuple[dict[str, Any], dict[str, Where]]:
        """Returns the arguments as they are to be stored, and the steps that they read."""
        args = self._report.mapping(value, path, f'"args" of {owner}', "{name: value}")
        read = references.check(args, path, owner)
        if callee and isinstance(value, dict | None):
            args = self._fit(args, callee.parameters, path, (), owner, callee, references)
        return args, read

    def items(
        self, items: list[Any], path: Where, owner: str, callee: Callee, args: dict[str, Any], references: References
    ) -> list[Any]:
        """Fits a written list to the arguments that take its items as they are, so that `[1.10]` can stay text."""

        def fit(value: Any, rest: Where, place: Where, name: str) -> Any:
            if not rest:
                return self._fit(value, callee.parameters.child(name), place, (name,), owner, callee, references)
            if isinstance(value, dict) and rest[0] in value:
                return value | {rest[0]: fit(value[rest[0]], rest[1:], (*place, rest[0]), name)}
            if isinstance(value, dict):
                missing = f'{field_name(place[len(path) - 1 :])} has no field "{rest[0]}"'
                self._report.add(place, f"{owner} reads {args[name]}, but {missing}.")
            return value

        for name, value in args.items():
            reference = template.reference if (template := template_of(value)) else None
            if reference and reference[0] == "item" and callee.parameters.child(name).options:
                items = [fit(item, reference[1:], (*path, index), name) for index, item in enumerate(items)]
        return items

    def _fit(
        self, value: Any, shape: Shape, path: Where, name: Where, owner: str, callee: Callee, references: References
    ) -> Any:
        fitted = self._fitters[callee.is_python].fit(value, shape, path, references.shape, name)
        for place, fault in fitted.faults:
            self._report.add(place, f"{owner} calls {callee.name}: {fault}")
        return fitted.value
