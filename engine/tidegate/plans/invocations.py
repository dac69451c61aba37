"""Describes what a built step calls, with types that follow the tool's own."""

import os
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from tidegate.plans.literals import written
from tidegate.plans.sources import PlanSource, as_data
from tidegate.tools import Context, Tool
from tidegate_policies.problems import BadInput

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True)
class Call(Generic[R_co]):
    """A tool or a child plan with its arguments. It does nothing until a `Plan` makes it a step or an undo."""

    keys: Mapping[str, Any]


class Caller(Generic[P, R_co]):
    """Takes a tool's own arguments, less its context."""

    def __init__(self, name: str, parameters: list[str], settings: dict[str, Any]) -> None:
        self._name = name
        self._parameters = parameters
        self._settings = settings

    # Overloads of `call` itself would leave every tool with an Any in its signature unchecked.
    @overload
    def __call__(
        self: "Caller[Concatenate[Context, Q], Coroutine[Any, Any, R]]", /, *args: Q.args, **kwargs: Q.kwargs
    ) -> Call[R]: ...
    @overload
    def __call__(self: "Caller[Q, Coroutine[Any, Any, R]]", /, *args: Q.args, **kwargs: Q.kwargs) -> Call[R]: ...
    @overload
    def __call__(self: "Caller[Concatenate[Context, Q], R]", /, *args: Q.args, **kwargs: Q.kwargs) -> Call[R]: ...
    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R_co]: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Call[Any]:
        names = self._parameters[: len(args)]
        if len(names) < len(args) or kwargs.keys() & names:
            raise BadInput(f"the arguments of {self._name} do not match its parameters. Pass each once, by name.")
        arguments = written(dict(zip(names, args, strict=True)) | kwargs, (self._name,))
        return Call(given(tool=self._name, args=arguments or None) | self._settings)


@overload
def call(
    tool: Tool[P, R], *, attempts: int | None = None, backoff: str | None = None, timeout: str | None = None
) -> Caller[P, R]: ...
@overload
def call(
    tool: str, *, attempts: int | None = None, backoff: str | None = None, timeout: str | None = None
) -> Caller[..., Any]: ...
def call(
    tool: Tool[..., Any] | str, *, attempts: int | None = None, backoff: str | None = None, timeout: str | None = None
) -> Caller[..., Any]:
    """`call(refund, attempts=5)(charge=…, cents=…)`: the settings override the tool's own."""
    settings = given(retry=given(attempts=attempts, backoff=backoff) or None, timeout=timeout)
    if isinstance(tool, str):
        return Caller(tool, [], settings)
    if not isinstance(tool, Tool):
        raise BadInput(f"call takes a tool or its name, not a {type(tool).__name__}. Decorate it with @app.tool.")
    return Caller(tool.name, list(tool.parameters["properties"]), settings)


def child(plan: PlanSource | Tool[..., Any], /, **inputs: Any) -> Call[Any]:
    """A child run of a file, a dict, a planner, or a `Plan` as it stands now."""
    source = plan.name if isinstance(plan, Tool) else os.fspath(plan) if isinstance(plan, os.PathLike) else plan
    return Call(given(plan=as_data(source), args=written(inputs, ("inputs",)) or None))


def given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}
