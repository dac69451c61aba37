"""An app: a named set of tools and a policy, and the way to start and find its runs."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, overload

from tidegate.agents.asking import MODEL_QUEUE
from tidegate.client import Client
from tidegate.errors import BadInput
from tidegate.kernel.entries import Start
from tidegate.kernel.seals import RunRef
from tidegate.link import Link
from tidegate.local.origin import calling_module, origin_of, remember
from tidegate.local.stack import DEFAULT_CONCURRENCY, Stack
from tidegate.planners import Planner
from tidegate.plugins import plugin
from tidegate.runs import Run
from tidegate.settings import Settings
from tidegate.testing import Trial
from tidegate.tools import Tool, check_name, plain_function
from tidegate_policies.gate import Gate
from tidegate_policies.impact import Impact
from tidegate_policies.policy import load_policy

P = ParamSpec("P")
R = TypeVar("R")


class App(Client):
    def __init__(self, name: str, policy: str | os.PathLike[str] | None = None) -> None:
        """A relative `policy` is looked for beside the file that makes the app, and then in the working directory."""
        self.name = check_name("an app", name)
        self.tools: dict[str, Tool[..., Any]] = {}
        self._modules = [calling_module()]
        self._policy = None if policy is None else _find(Path(policy), self._modules[0].get("__file__"))
        self._link: Link | None = None
        self._remembered: Link | None = None
        self._pinned: list[Link] = []

    def tool(
        self,
        *,
        impact: Impact | Callable[..., Impact],
        name: str | None = None,
        idempotent: bool | str = False,
        queue: str = "default",
        timeout: str = "10m",
        attempts: int = 3,
        backoff: str = "1s",
        rate: str | None = None,
        concurrency: int | None = None,
        per: str | None = None,
    ) -> Callable[[Callable[P, R]], Tool[P, R]]:
        """Declares a typed function, sync or async, or a Celery task's function, as a tool."""

        def register(function: Callable[P, R]) -> Tool[P, R]:
            function = plain_function(function)
            tool = Tool(
                function,
                name=name or getattr(function, "__name__", ""),
                impact=impact,
                idempotent=idempotent,
                queue=queue,
                timeout=timeout,
                attempts=attempts,
                backoff=backoff,
                rate=rate,
                concurrency=concurrency,
                per=per,
            )
            self.add(tool)
            return tool

        return register

    @overload
    def planner(self, function: Callable[P, R], /) -> Planner[P, R]: ...

    @overload
    def planner(
        self, *, name: str | None = None, queue: str = "default", timeout: str = "10m"
    ) -> Callable[[Callable[P, R]], Planner[P, R]]: ...

    def planner(
        self, function: Any = None, *, name: str | None = None, queue: str = "default", timeout: str = "10m"
    ) -> Any:
        """Declares a function that sees a run's `History`, and returns more steps or an `Answer`."""
        if function is None:
            return partial(self.planner, name=name, queue=queue, timeout=timeout)
        defaults: dict[str, Any] = {"impact": "observe", "idempotent": False, "attempts": 3, "backoff": "1s"}
        planner = Planner(function, name=name or function.__name__, queue=queue, timeout=timeout, **defaults)
        self.add(planner)
        return planner

    def add(self, tool: Tool[..., Any]) -> None:
        """Registers a tool that a toolkit has built."""
        if tool.name in self.tools:
            raise BadInput(f'the app "{self.name}" already has a tool "{tool.name}". Give this one name="…".')
        self.tools[tool.name] = tool
        if (module := calling_module()) is not self._modules[-1]:
            self._modules.append(module)

    @cached_property
    def gate(self) -> Gate:
        if self._policy is None:
            return Gate(None)
        policy = load_policy(self._policy)
        policy.check_tools({name: tool.body.names for name, tool in self.tools.items()})
        return Gate(policy)

    @property
    def queues(self) -> tuple[str, ...]:
        """Those of its tools and, where the extra "agents" is installed, that of model calls."""
        models = {MODEL_QUEUE} if find_spec("pydantic_ai") else set()
        return tuple(sorted({tool.queue for tool in self.tools.values()} | models)) or ("default",)

    @property
    def link(self) -> Link:
        if self._pinned:
            return self._pinned[-1]
        settings = Settings.from_environment()
        if self._link is None or self._link.settings != settings:
            self._link = Link(settings)
        return self._link

    def _offered(self) -> tuple[Mapping[str, Tool[..., Any]], Gate]:
        return self.tools, self.gate

    def _start(self, run: RunRef, entry: Start) -> Run:
        link = self.link
        if self._remembered is not link:
            self._remembered = link
            with suppress(BadInput):
                remember(link.settings, self.name, origin_of(self, self._modules))
        return super()._start(run, entry)

    @contextmanager
    def local(self, workers: int = 2, concurrency: int = DEFAULT_CONCURRENCY) -> Iterator[Stack]:
        """Runs worker processes and the continuation service, and the embedded Redis unless another is named."""
        origin = origin_of(self, self._modules)
        _ = self.gate  # a mistake in the policy is reported here, and not once by each worker
        with self.using(Link(Settings.from_environment())) as link, Stack(link.node) as stack:
            stack.add_workers(origin, workers, concurrency=concurrency)
            stack.wait_until_ready()
            yield stack

    def test(
        self,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        probes: Mapping[str, Callable[..., Any]] | None = None,
        *,
        now: datetime | None = None,
    ) -> AbstractContextManager[Trial]:
        """For users' tests: a temporary engine in this process, deaf to the environment, with these replacements."""
        trial: AbstractContextManager[Trial] = plugin("test")(self, tools or {}, probes or {}, now)
        return trial

    @contextmanager
    def using(self, link: Link) -> Iterator[Link]:
        """Sends this app's calls through a link, whatever the environment says, and closes the link after."""
        self._pinned.append(link)
        try:
            yield link
        finally:
            self._pinned.remove(link)
            link.close()


def _find(policy: Path, app_file: str | None) -> Path:
    beside = Path(app_file).parent / policy if app_file else policy
    return (beside if beside.exists() else policy).absolute()
