"""Builds a plan in typed Python. The outcome is the same data as a file holds, and passes the same checks."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from datetime import datetime
from typing import Any, Literal, Protocol, TypedDict, TypeVar, Unpack, cast, overload

from pydantic import PydanticUserError, TypeAdapter

from tidegate.plans.invocations import Call, call, child, given
from tidegate.plans.literals import written
from tidegate.plans.proxies import Proxy, expr, step_of, step_reference
from tidegate.schemas import schema_of
from tidegate_policies.problems import BadInput

__all__ = ["Approved", "Call", "Options", "Plan", "call", "child", "expr"]

R = TypeVar("R")
T = TypeVar("T")
Status = Literal["succeeded", "failed", "refused", "skipped"]

_REQUIRED: Any = object()
_ITEM: Any = Proxy("item")
_RESULT: Any = Proxy("result")


class Options(TypedDict, total=False):
    """What every kind of step takes. `after` lists ids, or what adding those steps returned."""

    after: Sequence[object]
    if_: bool
    join: Literal["success", "no_failure", "always"]
    deadline: str
    on_failure: Literal["fail", "continue"]
    description: str


class Approved(Protocol):
    """The result of an approval step."""

    by: str
    at: str
    note: str | None


class Plan:
    """Each method that adds a step or an input returns a reference to its value, typed as that value."""

    def __init__(self, name: str = "plan", *, description: str | None = None, deadline: str | None = None) -> None:
        self._head = given(name=name, description=description, deadline=deadline)
        self._inputs: dict[str, Any] = {}
        self._steps: dict[str, Any] = {}
        self._output: Any = None

    @overload
    def input(self, name: str, kind: type[T], *, default: T = ..., description: str | None = None) -> T: ...
    @overload
    def input(self, name: str, kind: object, *, default: object = ..., description: str | None = None) -> Any: ...
    def input(self, name: str, kind: Any, *, default: Any = _REQUIRED, description: str | None = None) -> Any:
        """Declares an input by a Python type or a JSON Schema."""
        if name in self._inputs:
            raise BadInput(f'the plan already has an input "{name}".')
        try:
            schema = deepcopy(dict(kind)) if isinstance(kind, Mapping) else schema_of(TypeAdapter(kind), "validation")
        except PydanticUserError:
            raise BadInput(f'input "{name}" has the type {kind!r}, which has no JSON form.') from None
        if default is not _REQUIRED:
            schema["default"] = written(default, ("inputs", name, "default"), evaluated=False)
        self._inputs[name] = schema | given(description=description)
        return Proxy("inputs")[name]

    def step(
        self,
        id: str,
        action: Call[R],
        *,
        until: Callable[[R], bool] | None = None,
        every: str | None = None,
        undo: Callable[[R], Call[object]] | None = None,
        **options: Unpack[Options],
    ) -> R:
        """Calls a tool or runs a child. `until` and `undo` are functions of the result, called once, now."""
        keys = _keys_of(action, id) | given(every=every) | _companions(id, until, undo, _RESULT)
        return cast(R, self._add(id, keys, options))

    def for_each(
        self,
        id: str,
        items: Sequence[T],
        action: Callable[[T], Call[R]],
        *,
        concurrency: int | None = None,
        tolerate: int | str | None = None,
        until: Callable[[T, R], bool] | None = None,
        every: str | None = None,
        undo: Callable[[T, R], Call[object]] | None = None,
        **options: Unpack[Options],
    ) -> list[R]:
        """Makes one call or child for each item. `until` and `undo` take the item and its result."""
        listed = list(items) if isinstance(items, range) else items
        keys = _keys_of(action(_ITEM) if callable(action) else action, id)
        keys |= {"for_each": written(listed, (id, "for_each"))} | _companions(id, until, undo, _ITEM, _RESULT)
        keys |= given(concurrency=concurrency, tolerate=tolerate, every=every)
        return cast(list[R], self._add(id, keys, options))

    def sleep(self, id: str, wake: str | datetime, **options: Unpack[Options]) -> object:
        """Waits for a duration such as "2h", or until a time with a zone."""
        return self._add(id, {"sleep": written(wake, (id, "sleep"))}, options)

    def signal(self, id: str, name: str | None = None, **options: Unpack[Options]) -> Any:
        """Waits for a signal, which by default has the step's id as its name."""
        return self._add(id, {"signal": id if name is None else name}, options)

    def approval(
        self, id: str, question: str, *, by: Sequence[str] | None = None, **options: Unpack[Options]
    ) -> Approved:
        keys = given(approval=written(question, (id, "approval")), by=written(by, (id, "by"), evaluated=False))
        return cast(Approved, self._add(id, keys, options))

    def status(self, step: object) -> Status:
        return cast(Status, Proxy("status")[_id_of(step)])

    def errors(self, step: object) -> Any:
        """Text or None; for a `for_each`, a list of those in the items' order."""
        return Proxy("errors")[_id_of(step)]

    def output(self, value: object) -> None:
        self._output = written(value, ("output",))

    def to_dict(self) -> dict[str, Any]:
        return deepcopy(self._head | given(inputs=self._inputs or None, steps=self._steps, output=self._output))

    def _add(self, id: str, keys: dict[str, Any], options: Options) -> Proxy:
        if id in self._steps:
            raise BadInput(f'the plan already has a step "{id}". Give each step an id of its own.')
        common: dict[str, Any] = dict(options)
        if "if_" in common:
            common["if"] = written(common.pop("if_"), (id, "if"))
        if "after" in common:
            after = common["after"]
            common["after"] = [_id_of(step) for step in ([after] if isinstance(after, str | Proxy) else after)]
        self._steps[id] = keys | common
        return step_reference(id)


def _keys_of(action: object, id: str) -> dict[str, Any]:
    if not isinstance(action, Call):
        forms = "call(tool)(…), with both pairs of brackets, or child(plan, …)"
        raise BadInput(f'step "{id}" needs {forms}, not a {type(action).__name__}.')
    return dict(action.keys)


def _companions(
    id: str, until: Callable[..., bool] | None, undo: Callable[..., Call[object]] | None, *values: Any
) -> dict[str, Any]:
    keys = {}
    if until is not None:
        keys["until"] = written(until(*values), (id, "until"))
    if undo is not None:
        keys["undo"] = _keys_of(undo(*values) if callable(undo) else undo, id)
    return keys


def _id_of(step: object) -> str:
    found = step_of(step) if isinstance(step, Proxy) else step
    if not isinstance(found, str):
        raise BadInput("name a step by its id, or by what adding it returned, and not by a part of its result.")
    return found
