"""Checks a whole plan against its tools, and holds the outcome ready to start."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tidegate.kernel.program import Program
from tidegate.plans import graph
from tidegate.plans.input_schemas import declare_inputs
from tidegate.plans.inputs import Input, bind_inputs, read_pairs
from tidegate.plans.references import Source
from tidegate.plans.report import Report
from tidegate.plans.schemas import ToolSchema
from tidegate.plans.steps import Step, StepReader
from tidegate_policies.documents import Document, read_document
from tidegate_policies.expressions import ExpressionError
from tidegate_policies.limits import MAX_STEPS
from tidegate_policies.problems import BadInput
from tidegate_policies.templates import render

_KEYS = ("name", "description", "inputs", "steps", "output")
_LONGEST_CYCLE_SHOWN = 12


@dataclass(frozen=True)
class CheckedPlan:
    program: Program
    _inputs: Mapping[str, Input]
    _reading_results: frozenset[str]

    def bind(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Returns a run's inputs with the defaults filled in, or raises BadInput."""
        return bind_inputs(self._inputs, inputs)

    def read_inputs(self, pairs: Sequence[str]) -> dict[str, Any]:
        """Reads the command line's NAME=VALUE texts by each input's declared type. The result is for `bind`."""
        return read_pairs(self._inputs, pairs)

    def fixed_args(self, step: str, inputs: Mapping[str, Any]) -> dict[str, Any] | None:
        """Returns a step's arguments if bound inputs alone settle them."""
        if step in self._reading_results:
            return None
        try:
            args: dict[str, Any] = render(self.program.steps[step].args, {"inputs": inputs})
        except ExpressionError:
            return None
        return args

    def waves(self) -> list[list[str]]:
        """The steps by depth, as they would be released if all took equally long."""
        return graph.waves({step: spec.needs for step, spec in self.program.steps.items()})


def check_plan(source: str | os.PathLike[str] | Mapping[str, Any], tools: Mapping[str, ToolSchema]) -> CheckedPlan:
    """Reads a plan from a file or a dict. Raises BadInput with every mistake in it, in the order of their lines."""
    if isinstance(source, Mapping):
        document, name = Document.of(source, "plan"), "plan"
    elif isinstance(source, str | os.PathLike):
        document, name = read_document(Path(source)), Path(source).stem
    else:
        raise BadInput(f"a plan must be a path or a dict, not a {type(source).__name__}.")
    plan, report = document.data, Report(document)

    report.unknown_keys(plan, _KEYS, (), "the plan")
    texts = {key: report.text(plan[key], (key,), f'"{key}"') for key in ("name", "description") if plan.get(key)}
    inputs = declare_inputs(plan.get("inputs"), report)
    sources = {key: Source(each.shape, f'input "{key}" has') for key, each in inputs.items()}
    written = _written_steps(plan.get("steps"), report)
    reader = StepReader(written, sources, tools, report)
    steps = {step: reader.read(step) for step in written}
    reader.references.check(plan.get("output"), ("output",), "the output")
    _report_cycles(steps, report)
    report.raise_any()

    program = Program(texts.get("name") or name, {key: step.spec() for key, step in steps.items()}, plan.get("output"))
    return CheckedPlan(program, inputs, frozenset(key for key, step in steps.items() if step.reads_results))


def _written_steps(value: Any, report: Report) -> dict[str, Any]:
    if value is None or value == {}:
        report.add(("steps",), 'the plan has no steps. Add them under "steps", as in {first: {tool: …}}.')
    written = report.mapping(value, ("steps",), '"steps"', "{first: {tool: …}}")
    if len(written) > MAX_STEPS:
        report.add(("steps",), f"the plan has {len(written):,} steps, more than the limit of {MAX_STEPS:,}.")
        report.raise_any()
    return written


def _report_cycles(steps: Mapping[str, Step], report: Report) -> None:
    for cycle in graph.cycles({key: step.needs for key, step in steps.items()}):
        first = steps[cycle[0]]
        if len(cycle) == 1:
            report.add(first.needs[first.id], f"{first} needs itself, which is a cycle. Name another step here.")
            continue
        shown = cycle if len(cycle) <= _LONGEST_CYCLE_SHOWN else [*cycle[: _LONGEST_CYCLE_SHOWN - 2], "…", cycle[-1]]
        chain = " → ".join([*shown, first.id])
        advice = 'Each needs the next; remove one reference or "after".'
        report.add(first.needs[cycle[1]], f"{first} is in a cycle: {chain}. {advice}")
