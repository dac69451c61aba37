"""Calls a tool or a probe away from its slot, so that one which never returns cannot keep the slot."""

import asyncio
import inspect
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tidegate.errors import Fail, Retry
from tidegate.kernel.entries import Outcome

_MAX_ERROR = 4000
_MAX_TRACEBACK = 16_000


@dataclass(frozen=True, slots=True)
class Report:
    """How a call ended: a receipt, but for whose it is."""

    outcome: Outcome
    result: bytes | None = None
    error: str | None = None
    traceback: str | None = None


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
    try:
        trace = "".join(traceback.format_exception(error))
    except BaseException:
        trace = "".join(traceback.format_tb(error.__traceback__))
    return Report(outcome, error=text_of(error), traceback=storable(trace, _MAX_TRACEBACK))


def conclude(future: "Future[Report]", report: Report) -> None:
    """The first word on a call stands."""
    with suppress(InvalidStateError):
        future.set_result(report)


class Caller:
    def __init__(self) -> None:
        # Slots bound the calls that are within their deadline. The rest are counted by the worker.
        self._threads = ThreadPoolExecutor(max_workers=1 << 20, thread_name_prefix="tidegate-tool")
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    def start(
        self, call: Callable[[], Any], is_async: bool, deadline: float, interpret: Callable[[Any], Report]
    ) -> "Future[Report]":
        """`deadline` is on the monotonic clock. The future ends only when the call really has."""
        future: Future[Report] = Future()
        if is_async:
            self._on_loop(self._await(call, deadline, interpret, future))
        else:
            self._threads.submit(self._run, call, deadline, interpret, future)
        return future

    def _run(
        self, call: Callable[[], Any], deadline: float, interpret: Callable[[Any], Report], future: "Future[Report]"
    ) -> None:
        # Checked last thing before the call: past it, others may already have judged this attempt.
        if time.monotonic() >= deadline:
            conclude(future, TOO_LATE)
            return
        try:
            value = call()
        except BaseException as error:
            conclude(future, report_error(error))
            return
        if inspect.isawaitable(value):
            # An async function behind a plain decorator has not yet done its work.
            self._on_loop(self._await(lambda: value, deadline, interpret, future))
        else:
            conclude(future, interpret(value))

    async def _await(
        self,
        call: Callable[[], Awaitable[Any]],
        deadline: float,
        interpret: Callable[[Any], Report],
        future: "Future[Report]",
    ) -> None:
        if (left_s := deadline - time.monotonic()) <= 0:
            conclude(future, TOO_LATE)
            return
        limit = asyncio.timeout(left_s)
        try:
            async with limit:
                value = await call()
        except BaseException as error:
            conclude(future, TIMEOUT if limit.expired() else report_error(error))
        else:
            conclude(future, interpret(value))

    def _on_loop(self, coroutine: Any) -> None:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_spin, args=(self._loop,), name="tidegate-async", daemon=True).start()
        self._loop.call_soon_threadsafe(self._keep, coroutine)

    def _keep(self, coroutine: Any) -> None:
        task = asyncio.ensure_future(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _spin(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that a tool started may raise SystemExit, which stops the loop that all async tools share.
        with suppress(BaseException):
            loop.run_forever()
