"""Calls a tool or a probe away from its slot, so that one which never returns cannot keep the slot."""

import asyncio
import inspect
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from tidegate.errors import Fail, Retry
from tidegate.kernel.entries import Outcome
from tidegate_workers.threads import Threads

_QUICK_S = 0.002
_MAX_ERROR = 4000
_MAX_TRACEBACK = 16_000


@dataclass(frozen=True, slots=True)
class Report:
    """How a call ended: a receipt, but for whose it is."""

    outcome: Outcome
    result: bytes | None = None
    error: str | None = None
    traceback: str | None = None
    late: bool = False
    after_ms: int | None = None


TIMEOUT = Report("timeout")
TOO_LATE = Report("retry", error="timeout: the deadline had passed before the tool could be called")


def storable(text: str, limit: int = _MAX_ERROR) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} … {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def text_of(error: BaseException) -> str:
    name = type(error).__name__
    try:
        message = str(error)
    except BaseException:
        message = "(its text cannot be read)"
    if isinstance(error, Retry | Fail):
        return storable(message or f"the tool raised {name}")
    return storable(f"{name}: {message}" if message else name)


def report_error(error: BaseException) -> Report:
    outcome: Outcome = "retry" if isinstance(error, Retry) else "fail" if isinstance(error, Fail) else "raised"
    after_ms = getattr(error, "after_ms", None) if outcome == "retry" else None
    frames = error.__traceback__
    # The frames by which the worker reached the tool tell its author nothing.
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__") in (__name__, "tidegate.tools"):
        frames = frames.tb_next
    try:
        trace = "".join(traceback.format_exception(type(error), error, frames))
    except BaseException:
        trace = "".join(traceback.format_tb(frames))
    return Report(outcome, error=text_of(error), traceback=storable(trace, _MAX_TRACEBACK), after_ms=after_ms)


class Invocation(NamedTuple):
    tool: str
    invoke: Callable[[], Any]
    deadline: float  # on the monotonic clock
    interpret: Callable[[Any], Report]
    conclude: Callable[[Report], None]


class Caller:
    def __init__(self) -> None:
        self.threads = Threads()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._usual_s: dict[str, float] = {}
        self._knocked: float | None = None  # when the loop was asked for a sign of life that it has not given
        self.on_start: Callable[[float], None] = lambda deadline: None

    def start(self, call: Invocation, is_async: bool) -> None:
        """`call.conclude` is called, on another thread, only when the call has really ended."""
        self.on_start(call.deadline)
        if is_async:
            self._on_loop(call)
        else:
            self.threads.run(partial(self._run, call))

    def is_quick(self, tool: str) -> bool:
        """Whether the tool has lately taken less time than a message does."""
        return self._usual_s.get(tool, _QUICK_S) < _QUICK_S

    def quick_tools(self) -> tuple[str, ...]:
        return tuple(sorted(filter(self.is_quick, list(self._usual_s))))

    def loop_blocked_s(self) -> float:
        """Call it now and then, from one thread. It returns for how long an async tool has kept all others waiting."""
        if (knocked := self._knocked) is not None:
            return time.monotonic() - knocked
        if self._loop:
            self._knocked = time.monotonic()
            self._loop.call_soon_threadsafe(setattr, self, "_knocked", None)
        return 0

    def _run(self, call: Invocation) -> None:
        # Checked last thing before the call: past it, others may already have judged this attempt.
        if (began := time.monotonic()) >= call.deadline:
            call.conclude(TOO_LATE)
            return
        try:
            value = call.invoke()
        except BaseException as error:
            self._end(call, began, report_error(error))
            return
        if inspect.isawaitable(value):
            # An async function behind a plain decorator has not yet done its work.
            self._on_loop(call._replace(invoke=lambda: value))
        else:
            self._end(call, began, call.interpret(value))

    async def _await(self, call: Invocation) -> None:
        if (began := time.monotonic()) >= call.deadline:
            call.conclude(TOO_LATE)
            return
        limit = asyncio.timeout(call.deadline - began)
        try:
            async with limit:
                value = await call.invoke()
        except BaseException as error:
            self._end(call, began, TIMEOUT if limit.expired() else report_error(error))
        else:
            self._end(call, began, call.interpret(value))

    def _end(self, call: Invocation, began: float, report: Report) -> None:
        ended = time.monotonic()
        # A tool is quick only after a dozen quick calls, and one slow call is enough to end that.
        usual_s = self._usual_s.get(call.tool, 2 * _QUICK_S)
        self._usual_s[call.tool] = 0.95 * usual_s + 0.05 * min(ended - began, 0.1)
        call.conclude(replace(report, late=True) if ended >= call.deadline else report)

    def _on_loop(self, call: Invocation) -> None:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_spin, args=(self._loop,), name="tidegate-async", daemon=True).start()
        self._loop.call_soon_threadsafe(self._keep, call)

    def _keep(self, call: Invocation) -> None:
        task = asyncio.ensure_future(self._await(call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _spin(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that a tool started may raise SystemExit, which stops the loop that all async tools share.
        with suppress(BaseException):
            loop.run_forever()
