"""Gives the declared types of what a step leaves behind: its result, its status and its errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tidegate.kernel.program import StepSpec
from tidegate.plans.conditions import STATUSES
from tidegate.plans.keys import KINDS
from tidegate.plans.schemas import Shape, ToolSchema


@dataclass(frozen=True)
class Source:
    """Something that a ${…} can read."""

    shape: Shape
    lacks: str = "it has"  # how to say that it has no such field: "find_order returns"


UNTYPED = Source(Shape.of({}))
_NOTE = {"type": ["string", "null"]}
_STATUS = Source(Shape.of({"type": "string", "enum": list(STATUSES)}))
_ERROR = Source(Shape.of(_NOTE))
_ITEM_ERRORS = Source(Shape.of({"type": "array", "items": _NOTE}))
_APPROVAL = {"type": "object", "properties": {"by": {"type": "string"}, "at": {"type": "string"}, "note": _NOTE}}
_WAITS = {"sleep": Source(Shape.of({"type": "null"})), "approval": Source(Shape.of(_APPROVAL), "an approval has")}


@dataclass(frozen=True)
class _Outline:
    kind: str
    tool: str
    fans_out: bool
    has_gaps: bool


class Outcomes:
    """Covers the steps being checked, and a planner's `earlier` ones, which may be many and are never listed."""

    def __init__(
        self, written: Mapping[str, Any], earlier: Mapping[str, StepSpec], tools: Mapping[str, ToolSchema]
    ) -> None:
        self.written = written
        self.earlier = earlier
        self._tools = tools
        self._returns: dict[str, Source] = {}
        self._lists: dict[_Outline, Source] = {}

    def __contains__(self, step: object) -> bool:
        return step in self.written or step in self.earlier

    def fans_out(self, step: str) -> bool:
        return step in self and self._outline(step).fans_out

    def source(self, variable: str, step: str) -> Source:
        """What `steps`, `status` or `errors` holds for a step."""
        if variable == "status":
            return _STATUS
        outline = self._outline(step)
        if variable == "errors":
            return _ITEM_ERRORS if outline.fans_out else _ERROR
        one = self.result(step)
        if outline.fans_out and outline not in self._lists:
            items = Shape(one.shape.options + (_WAITS["sleep"].shape.options if outline.has_gaps else ()))
            self._lists[outline] = Source(Shape.list_of(items), one.lacks)
        return self._lists.get(outline, one)

    def result(self, step: str) -> Source:
        """The result of one call of a step, which for a `for_each` is that of one item."""
        outline = self._outline(step)
        if outline.tool not in self._tools:
            return _WAITS.get(outline.kind, UNTYPED)
        if outline.tool not in self._returns:
            self._returns[outline.tool] = Source(Shape.of(self._tools[outline.tool].returns), f"{outline.tool} returns")
        return self._returns[outline.tool]

    def _outline(self, step: str) -> _Outline:
        if step not in self.written:
            spec = self.earlier[step]
            kind = next((kind for kind in KINDS if getattr(spec, kind)), "")
            return _Outline(kind, spec.tool, spec.for_each is not None, bool(spec.tolerate_count or spec.tolerate_ppm))
        body = self.written[step] if isinstance(self.written[step], dict) else {}
        kind, tool = next((key for key in body if key in KINDS), ""), body.get("tool")
        return _Outline(kind, tool if isinstance(tool, str) else "", "for_each" in body, bool(body.get("tolerate")))
