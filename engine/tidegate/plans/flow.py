"""Judges whether a value of one declared type can reach a parameter of another, and arrive equal."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tidegate.plans.schemas import Option, Shape
from tidegate_policies.documents import Where


@dataclass(frozen=True)
class Misfit:
    """The part of a value at `path` is `found`, where the parameter takes `wanted`."""

    path: Where
    found: str
    wanted: str
    changes: bool = False  # it would be accepted, but as another Python type


class Flow:
    """Remembers each pair that it has compared, which also ends the descent into recursive types."""

    def __init__(self, *, keep_python_types: bool) -> None:
        self._keep_python_types = keep_python_types
        self._known: dict[tuple[Option, Option], Misfit | None] = {}

    def misfit(self, source: Shape, target: Shape) -> Misfit | None:
        """One arm of a union that may fit is enough, but no arm may change on the way."""
        arms = [option for option in source.options if option.types != ["null"]] or source.options
        verdicts = [self._arm(option, target) for option in arms]
        if changed := next((verdict for verdict in verdicts if verdict and verdict.changes), None):
            return changed
        return verdicts[0] if verdicts and all(verdicts) else None

    def _arm(self, source: Option, target: Shape) -> Misfit | None:
        candidates = [option for option in target.options if _overlap(source, option)]
        if not candidates:
            return Misfit((), source.mark or str(Shape((source,))), str(target))
        verdicts = [self._pair(source, option) for option in candidates]
        return verdicts[0] if all(verdicts) else None

    def _pair(self, source: Option, target: Option) -> Misfit | None:
        if (source, target) not in self._known:
            self._known[source, target] = None
            self._known[source, target] = self._compare(source, target)
        return self._known[source, target]

    def _compare(self, source: Option, target: Option) -> Misfit | None:
        if self._keep_python_types and source.mark and source.mark != target.mark:
            return Misfit((), source.mark, target.mark or str(Shape((target,))), changes=True)
        if source.types == ["object"]:
            for name in target.required:
                if not source.child(name).options:
                    return Misfit((name,), "missing", str(target.child(name)))
            if target.schema.get("additionalProperties") is False:
                for name in source.required:
                    if not target.child(name).options:
                        return Misfit((name,), str(source.child(name)), "no such field")
        for part, given, taken in _parts(source, target):
            if taken.options and (inner := self.misfit(given, taken)):
                return replace(inner, path=(part, *inner.path))
        return None


def _overlap(source: Option, target: Option) -> bool:
    # A number may well be whole, which only the run can tell.
    kinds = ["integer" if kind == "number" else kind for kind in source.types]
    if len(kinds) > 1:
        kinds = [kind for kind in kinds if kind != "null"]
    return not kinds or any(map(target.allows, kinds))


def _parts(source: Option, target: Option) -> Iterator[tuple[str | int, Shape, Shape]]:
    if "object" in source.types:
        for name in dict.fromkeys(source.fields + target.fields):
            yield name, source.child(name), target.child(name)
        yield "*", source.other_fields(), target.other_fields()
    if "array" in source.types:
        fixed = max(len(option.schema.get("prefixItems", ())) for option in (source, target))
        for index in range(fixed + 1):
            yield index, source.child(index), target.child(index)
