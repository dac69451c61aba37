"""A tool: a typed function, and what is declared about its impact and its recovery."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

from tidegate.errors import BadInput
from tidegate.kernel.program import Declaration, Limit
from tidegate.signatures import Signature
from tidegate_policies.durations import parse_duration
from tidegate_policies.impact import IMPACTS, Impact
from tidegate_policies.problems import suggest

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

# Providers commonly keep a key for 24 hours; the last hour is a margin.
DEFAULT_WINDOW = "23h"


@dataclass(frozen=True)
class Context:
    """Given to a tool or a probe that has a parameter of this type."""

    run_id: str
    step: str
    attempt: int
    idempotency_key: str
    deadline: datetime
    principal: str
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Done:
    """A probe's word that the effect happened, with the result that the tool would have returned."""

    result: Any = None


@dataclass(frozen=True)
class Absent:
    """A probe's word that the effect did not happen."""


def check_name(kind: str, name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise BadInput(f'{name!r} cannot name {kind}: use up to 64 letters, digits, "_" and "-".')
    return name


class Adapted:
    """A function that is called with whichever of a tool's arguments it names, and a context if it asks for one."""

    def __init__(self, function: Callable[..., Any], *, planner: bool = False) -> None:
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        parameters = inspect.signature(function).parameters.values()
        self.contexts = [p.name for p in parameters if _is(p, "Context", "ctx")]
        self.histories = [p.name for p in parameters if _is(p, "History", "history" if planner else None)]
        given = {*self.contexts, *self.histories}
        self.takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        named = [p for p in parameters if p.name not in given and p.kind is not p.VAR_KEYWORD]
        self.names = {p.name for p in named}
        self.required = {p.name for p in named if p.default is p.empty}

    def __call__(self, kwargs: Mapping[str, Any], context: Context | None = None, history: object = None) -> Any:
        taken = kwargs if self.takes_all else {name: kwargs[name] for name in kwargs if name in self.names}
        return self.function(**taken, **dict.fromkeys(self.contexts, context), **dict.fromkeys(self.histories, history))


def _is(parameter: inspect.Parameter, kind: str, unannotated: str | None) -> bool:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        return annotation.strip("'\"") in (kind, f"tidegate.{kind}")
    if annotation is parameter.empty:
        return parameter.name == unannotated
    return getattr(annotation, "__name__", "") == kind and annotation.__module__.startswith("tidegate.")


def plain_function(function: Callable[P, R]) -> Callable[P, R]:
    """Returns a Celery task's own function, without the wrapper that would retry it."""
    if "celery" in sys.modules and isinstance(function, sys.modules["celery"].Task):
        # A task that is written as a class has no __wrapped__, and autoretry_for replaces its run.
        unwrapped: Callable[P, R] = getattr(function, "__wrapped__", getattr(function, "_orig_run", function.run))
        return unwrapped
    return function


class Tool(Generic[P, R]):
    """What `@app.tool` returns. Calling it calls the plain function, with no gate and no ledger."""

    plans = False

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str,
        impact: Impact | Callable[..., Impact],
        idempotent: bool | str,
        queue: str,
        timeout: str,
        attempts: int,
        backoff: str,
        rate: str | None = None,
        concurrency: int | None = None,
        per: str | None = None,
    ) -> None:
        update_wrapper(self, function, updated=())
        self.name = check_name("a tool", name)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise self._mistake("a generator's body would never run. Return a list.")
        self.body = Adapted(function, planner=self.plans)
        self.signature = self._signature_of(function)
        self.probe: Adapted | None = None
        if not callable(impact) and impact not in IMPACTS:
            raise self._mistake(f'"{impact}" is not an impact.{suggest(str(impact), IMPACTS)}')
        self._impact = self.companion(impact, "its impact function") if callable(impact) else impact
        if isinstance(self._impact, Adapted) and (self._impact.is_async or self._impact.contexts):
            raise self._mistake("its impact function must be a plain function of the arguments alone.")
        if type(attempts) is not int or attempts < 1:
            raise self._mistake("attempts must be a whole number, at least 1.")
        self.queue = check_name("a queue", queue)
        self._attempts = attempts
        self._timeout_ms = self._duration("timeout", timeout, least_ms=1)
        self._backoff_ms = self._duration("backoff", backoff, least_ms=0)
        window = DEFAULT_WINDOW if idempotent is True else idempotent
        self.window_ms = None if window is False else self._duration("idempotent", window, least_ms=1)
        self.limit = self._limit(rate, concurrency, per)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.body.function(*args, **kwargs)
        return result

    def reconcile(self, probe: F) -> F:
        """Declares the probe that tells whether an attempt's effect happened: `Done(result)` or `Absent()`."""
        self.probe = self.companion(probe, "its probe")
        return probe

    @property
    def description(self) -> str:
        """The docstring, which is what a model is told of the tool."""
        return inspect.cleandoc(vars(self).get("__doc__") or "")

    @property
    def parameters(self) -> dict[str, Any]:
        return self.signature.parameters

    @property
    def returns(self) -> dict[str, Any]:
        return self.signature.returns

    @cached_property
    def declaration(self) -> Declaration:
        return Declaration(
            impact=None if isinstance(self._impact, Adapted) else self._impact,
            signature=self.signature.digest,
            returns=self.returns,
            queue=self.queue,
            timeout_ms=self._timeout_ms,
            attempts=self._attempts,
            backoff_ms=self._backoff_ms,
        )

    def impact_of(self, kwargs: Mapping[str, Any]) -> Impact:
        impact: Impact = self._impact(kwargs) if isinstance(self._impact, Adapted) else self._impact
        if impact not in IMPACTS:
            raise ValueError(f"it returned {impact!r}, and not one of {', '.join(IMPACTS)}")
        return impact

    def foresee(self, args: bytes) -> Impact | None:
        return self.impact_of(self.signature.bind(args).kwargs)

    def _signature_of(self, function: Callable[..., Any]) -> Signature:
        return Signature(function, skip=self.body.contexts)

    def _limit(self, rate: str | None, concurrency: int | None, per: str | None) -> Limit | None:
        if concurrency is not None and (type(concurrency) is not int or concurrency < 1):
            raise self._mistake("concurrency must be a whole number, at least 1.")
        if rate is None and concurrency is None:
            if per is not None:
                raise self._mistake("per names the label by which a rate or a concurrency is counted. Give one.")
            return None
        interval_us = 0
        if rate is not None:
            parts = re.fullmatch(r"\s*([1-9][0-9]*)\s*/\s*([0-9.]*)\s*([a-z]+)\s*", str(rate))
            if not parts:
                raise self._mistake(f'rate must be a count over a time, such as "500/m" or "10/30s", not {rate!r}.')
            period_ms = self._duration("rate", (parts[2] or "1") + parts[3], least_ms=1)
            interval_us = -(-period_ms * 1000 // int(parts[1]))
        return Limit(interval_us, concurrency or 0, per)

    def companion(self, function: Callable[..., Any], what: str) -> Adapted:
        """Adapts a function that is called with this tool's arguments."""
        adapted = Adapted(function)
        if unknown := sorted(adapted.required - self.body.names):
            advice = suggest(unknown[0], self.body.names)
            raise self._mistake(f'{what} takes "{unknown[0]}", which is not one of the tool\'s parameters.{advice}')
        return adapted

    def _duration(self, setting: str, text: str, least_ms: int) -> int:
        try:
            duration_ms = parse_duration(text)
        except ValueError as error:
            raise self._mistake(f"{setting}: {error}") from None
        if duration_ms < least_ms:
            raise self._mistake(f"{setting} must be longer than zero.")
        return duration_ms

    def _mistake(self, message: str) -> BadInput:
        return BadInput(f'tool "{self.name}": {message}')
