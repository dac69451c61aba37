"""Checks what each ${…} of a plan reads, against the declared inputs and the tools' return types."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from tidegate.plans.report import Report
from tidegate.plans.schemas import Shape
from tidegate_policies.documents import Where
from tidegate_policies.expressions import ExpressionError
from tidegate_policies.templates import parse_template
from tidegate_policies.values import field_name

_DOTTED = re.compile(r"\b(steps|inputs)\.([\w-]+)")
# ${order.email}, or a shell's ${HOME} and ${HOME:-/root}.
_BARE_NAME = re.compile(r"(?<!\$)\$\{\s*((?!true\b|false\b|null\b)[A-Za-z_]\w*)((?:\.\w+)*|[:%#][^{}]*)\s*\}")
_IDENTIFIER = re.compile(r"(?!(?:in|true|false|null)$)[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True)
class Source:
    """A step's result, or an input."""

    shape: Shape
    lacks: str  # how to say that it has no such field: "find_order returns"


class References:
    def __init__(self, report: Report, inputs: Mapping[str, Source], steps: Mapping[str, Source]) -> None:
        self._report = report
        self._variables = {"inputs": inputs, "steps": steps}

    def check(self, value: Any, path: Where, subject: str) -> dict[str, Where]:
        """Reports each bad ${…} in a JSON tree. Returns the steps that it reads, each with a place that does."""
        read: dict[str, Where] = {}
        for place, text in _templates(value, path):
            for step in self._check_text(text, place, subject):
                read.setdefault(step, place)
        return read

    def shape(self, reference: Where) -> Shape:
        """The declared type of a reference: empty if it is not known."""
        variable, *rest = reference
        source = self._variables.get(str(variable), {}).get(str(rest[0])) if rest else None
        shape = source.shape if source else Shape(())
        for part in rest[1:]:
            shape = shape.child(part)
        return shape

    def _check_text(self, text: str, place: Where, subject: str) -> list[str]:
        try:
            paths = parse_template(text).paths
        except ExpressionError as error:
            cause = self._needs_brackets(text, None) or self._stray_name(text) or f"has a bad ${{…}}: {error}"
            self._report.add(place, f"{subject} {cause}")
            return []
        if advice := self._needs_brackets(text, paths):
            self._report.add(place, f"{subject} {advice}")
            return []
        for path in paths:
            if mistake := self._mistake(path):
                self._report.add(place, f"{subject} {mistake}")
        named = [str(path[1]) for path in paths if path[0] == "steps" and len(path) > 1]
        return [step for step in named if step in self._variables["steps"]]

    def _needs_brackets(self, text: str, paths: tuple[Where, ...] | None) -> str | None:
        for variable, name in _DOTTED.findall(text):
            if name in self._variables[variable] and not _IDENTIFIER.fullmatch(name):
                subtracted = (variable, name.partition("-")[0])
                if paths is None or subtracted in paths:
                    reason = 'a "-" there subtracts' if "-" in name else "that name cannot follow a dot"
                    return f'reads {variable}.{name}, but {reason}. Write {variable}["{name}"].'
        return None

    def _mistake(self, path: Where) -> str | None:
        variable = str(path[0])
        if variable not in self._variables:
            return self._unknown_variable(variable, field_name(path).removeprefix(variable))
        if len(path) == 1:
            if variable == "inputs":
                return None
            return 'reads steps without naming one, so its order is unknown. Write steps.name or steps["name"].'
        name, sources = path[1], self._variables[variable]
        if not isinstance(name, str) or name not in sources:
            advice = self._report.suggest(str(name), sources) or ("" if sources else ' Declare it under "inputs".')
            return f"reads {field_name(path[:2])}, but the plan has no such {variable[:-1]}.{advice}"
        shape = sources[name].shape
        for depth, part in enumerate(path[2:], start=2):
            parent, shape = shape, shape.child(part)
            if shape.options:
                continue
            if isinstance(part, str) and parent.allows("object"):
                advice = self._report.suggest(part, parent.fields)
                return f"reads {field_name(path)}, but {sources[name].lacks} no such field.{advice}"
            missing = f"item {part}" if isinstance(part, int) else f'field "{part}"'
            listed = isinstance(part, str) and parent.allows("array")
            advice = f" Name an item first: {field_name((*path[:depth], 0, part))}." if listed else ""
            return f"reads {field_name(path)}, but {field_name(path[:depth])} is {parent}, with no {missing}.{advice}"
        return None

    def _stray_name(self, text: str) -> str | None:
        strays = ((name, rest) for name, rest in _BARE_NAME.findall(text) if name not in self._variables)
        return next((self._unknown_variable(name, rest) for name, rest in strays), None)

    def _unknown_variable(self, name: str, rest: str) -> str:
        meant = [f"{variable}.{name}" for variable, sources in self._variables.items() if name in sources]
        meant += get_close_matches(name, self._variables, cutoff=0.8)
        advice = f"Did you mean {meant[0]}{rest}? " if meant else ""
        literal = f"To pass the text on as it is, write $${{{name}{rest}}}."
        return f"reads {name}{rest}, but a ${{…}} sees only inputs and steps. {advice}{literal}"


def _templates(value: Any, path: Where) -> Iterator[tuple[Where, str]]:
    if isinstance(value, str) and "${" in value:
        yield path, value
    elif isinstance(value, dict | list):
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _templates(item, (*path, part))
