"""Reads a plan and every plan that it includes, each file once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec

from tidegate.kernel.program import Program, StepSpec
from tidegate.plans import graph
from tidegate.plans.calls import Callee
from tidegate.plans.input_schemas import declare_inputs
from tidegate.plans.inputs import Input, planner_inputs
from tidegate.plans.keys import PLAN_KEYS
from tidegate.plans.outcomes import Outcomes, Source
from tidegate.plans.references import References
from tidegate.plans.report import Report
from tidegate.plans.schemas import Shape, ToolSchema
from tidegate.plans.sources import NO_FILE, fingerprint
from tidegate.plans.steps import Step, StepReader
from tidegate.plans.validation import show
from tidegate_policies.documents import Where, read_document
from tidegate_policies.limits import MAX_CHILD_DEPTH, MAX_STEPS
from tidegate_policies.problems import BadInput

_LONGEST_CYCLE_SHOWN = 12


@dataclass(frozen=True)
class Lowered:
    """One plan. Its program means something only if nothing was reported."""

    program: Program
    inputs: Mapping[str, Input]
    height: int = 0  # the generations of children below it

    @cached_property
    def as_child(self) -> Program:
        return msgspec.structs.replace(self.program, inputs={name: each.schema for name, each in self.inputs.items()})

    @cached_property
    def callee(self) -> Callee:
        name = self.program.name
        key = f"{name[:64]}-{blake2b(msgspec.json.encode(self.as_child), digest_size=16).hexdigest()}"
        required = [each.name for each in self.inputs.values() if each.is_required]
        parameters = Shape.record({each.name: each.shape for each in self.inputs.values()}, required)
        return Callee(f'the plan "{name}"', key, parameters, is_python=self.program.planner is not None)


@dataclass(frozen=True)
class Place:
    """Where a plan is: the directory that its children are sought in, and the files through which it was reached."""

    directory: Path = Path()
    chain: tuple[Path, ...] = ()
    depth: int = 0


class PlanReader:
    """`plans` gathers the descendants, and `files` the fingerprint of each path that was looked at."""

    def __init__(self, tools: Mapping[str, ToolSchema]) -> None:
        self.plans: dict[str, Program] = {}
        self.files: dict[Path, bytes | None] = {}
        self._tools = tools
        self._read: dict[Path, Lowered | None] = {}
        self._planners: dict[str, Lowered] = {}

    def exists(self, path: Path) -> bool:
        if path not in self.files:
            self.files[path] = fingerprint(path)
        return self.files[path] != NO_FILE

    def is_planner(self, name: str) -> bool:
        return name in self._tools and self._tools[name].declaration.planner

    def planner(self, name: str) -> Lowered:
        if not self.is_planner(name):
            raise BadInput(f'the app has no planner "{name}".')
        if name not in self._planners:
            self._planners[name] = Lowered(Program(name, planner=name), planner_inputs(self._tools[name].parameters))
        return self._planners[name]

    def plan(self, plan: dict[str, Any], name: str, report: Report, place: Place) -> Lowered:
        report.unknown_keys(plan, PLAN_KEYS, (), "the plan")
        texts = {key: report.text(plan[key], (key,), f'"{key}"') for key in ("name", "description") if plan.get(key)}
        return self.body(plan, texts.get("name") or name, declare_inputs(plan.get("inputs"), report), {}, report, place)

    def body(
        self,
        plan: dict[str, Any],
        name: str,
        inputs: Mapping[str, Input],
        earlier: Mapping[str, StepSpec],
        report: Report,
        place: Place,
    ) -> Lowered:
        heights = [0]

        def include(value: Any, path: Where, step: str) -> Callee | None:
            if child := self._child(value, path, step, report, place):
                heights.append(child.height + 1)
                self.plans[child.callee.key] = child.as_child
            return child.callee if child else None

        written = _written_steps(plan.get("steps"), report)
        sources = {key: Source(each.shape, f'input "{key}" has') for key, each in inputs.items()}
        references = References(report, sources, Outcomes(written, earlier, self._tools))
        reader = StepReader(references, self._tools, include)
        steps = {step: reader.read(step) for step in written}
        references.check(plan.get("output"), ("output",), "the output")
        _report_cycles(steps, report)
        deadline_ms = report.duration(plan["deadline"], ("deadline",), '"deadline"') if "deadline" in plan else None
        program = Program(name, {key: step.spec() for key, step in steps.items()}, plan.get("output"), deadline_ms)
        return Lowered(program, inputs, max(heights))

    def _child(self, value: Any, path: Where, step: str, report: Report, place: Place) -> Lowered | None:
        too_deep = f'step "{step}" nests child plans deeper than the limit of {MAX_CHILD_DEPTH}.'
        child = None
        if place.depth >= MAX_CHILD_DEPTH:
            report.add(path, too_deep)
        elif isinstance(value, dict):
            inner = report.within(path, f'in the plan of step "{step}": ')
            child = self.plan(value, step, inner, Place(place.directory, place.chain, place.depth + 1))
        elif not isinstance(value, str) or not value or "${" in value:
            rule = "the fixed name of a file or a planner, or a plan written in place"
            report.add(path, f'"plan" of step "{step}" must be {rule}, not {show(value)}.')
        elif self.exists(place.directory / value):
            child = self._file(place.directory / value, path, step, report, place)
        elif self.is_planner(value):
            child = self.planner(value)
        else:
            advice = self._advise(value, place.directory, report)
            report.add(path, f'step "{step}" includes "{value}", but there is no such planner or file.{advice}')
        # A file that was read higher up can still be too tall for this place.
        if child and place.depth + 1 + child.height > MAX_CHILD_DEPTH:
            report.add(path, too_deep)
            return None
        return child

    def _file(self, file: Path, path: Where, step: str, report: Report, place: Place) -> Lowered | None:
        identity, ancestors = _identity(file), [_identity(each) for each in place.chain]
        if identity in ancestors:
            chain = " → ".join(each.name for each in (*place.chain[ancestors.index(identity) :], file))
            report.add(path, f'step "{step}" makes a plan include itself: {chain}. For a loop, use a planner.')
            return None
        if identity not in self._read:
            self._read[identity] = None
            try:
                document = read_document(file)
                below = Place(file.parent, (*place.chain, file), place.depth + 1)
                self._read[identity] = self.plan(document.data, file.stem, report.of_file(document), below)
            except BadInput as error:
                report.adopt(error.problems)
        return self._read[identity]

    def _advise(self, name: str, directory: Path, report: Report) -> str:
        if name in self._tools:
            return f' To call the tool, write "tool: {name}".'
        for suffix in (".yaml", ".yml", ".json"):
            if self.exists(directory / f"{name}{suffix}"):
                return f' Did you mean "{name}{suffix}"?'
        if "." in name:
            return f" It was sought at {(directory / name).absolute()}."
        return report.suggest(name, [each for each in self._tools if self.is_planner(each)])


def _identity(file: Path) -> Path:
    # A link to a file has its own name and its own neighbours, so only the directory is resolved.
    return file.parent.resolve() / file.name


def _written_steps(value: Any, report: Report) -> dict[str, Any]:
    if value is None or value == {}:
        report.add(("steps",), 'the plan has no steps. Add them under "steps", as in {first: {tool: …}}.')
    written = report.mapping(value, ("steps",), '"steps"', "{first: {tool: …}}")
    if len(written) > MAX_STEPS:
        report.add(("steps",), f"the plan has {len(written):,} steps, more than the limit of {MAX_STEPS:,}.")
        report.raise_any()
    return written


def _report_cycles(steps: Mapping[str, Step], report: Report) -> None:
    for cycle in graph.cycles({key: [need for need in step.needs if need in steps] for key, step in steps.items()}):
        first = steps[cycle[0]]
        if len(cycle) == 1:
            report.add(first.needs[first.id], f"{first} needs itself, which is a cycle. Name another step here.")
            continue
        shown = cycle if len(cycle) <= _LONGEST_CYCLE_SHOWN else [*cycle[: _LONGEST_CYCLE_SHOWN - 2], "…", cycle[-1]]
        chain = " → ".join([*shown, first.id])
        advice = 'Each needs the next; remove one reference or "after".'
        report.add(first.needs[cycle[1]], f"{first} is in a cycle: {chain}. {advice}")
