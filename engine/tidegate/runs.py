"""A handle on one run, with a method for each verb of the command line, and an async form of each."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import msgspec

from tidegate import deciding
from tidegate.agents.guidance import PastCall, guidance_for, past_call
from tidegate.calls import OpenCall, desk_of
from tidegate.errors import BadInput, RunFailed, RunNotFound
from tidegate.evidence import Verification, export_lines, fold_export, verdict_on, verify_export
from tidegate.kernel.entries import Decision, RunStatus
from tidegate.kernel.helm import INTERJECT, REPLY
from tidegate.kernel.seals import RunRef
from tidegate.kernel.state import RunState
from tidegate.link import Link
from tidegate.notices import notices_of
from tidegate.reports import report_of, run_status
from tidegate.waiting import BLOCK_MS, Ending, poll

if TYPE_CHECKING:
    from tidegate.admission import KnownTool
    from tidegate.bridges.toolset import RunToolset
    from tidegate.client import Client

P = ParamSpec("P")
R = TypeVar("R")


def _threaded(method: Callable[Concatenate["Run", P], R]) -> Callable[Concatenate["Run", P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def threaded(run: "Run", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(method, run, *args, **kwargs)

    return threaded


class Run:
    def __init__(self, link: Link, ref: RunRef, client: "Client | None" = None) -> None:
        self.link = link
        self._client = client
        self.ref = ref
        self.app, self.id = ref

    def __repr__(self) -> str:
        return f"Run({self.app!r}, {self.id!r})"

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the end, and returns the output. Raises `RunFailed` or `TimeoutError`."""
        return self._output(self._await_end(timeout), timeout)

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """Waits for the end or the timeout, and returns what `show` does."""
        self._await_end(timeout)
        return self.show()

    def show(self) -> dict[str, Any]:
        """Returns the document that `tidegate show --json` prints."""
        with self.verified() as state:
            return report_of(state, notices_of(state, self.link.node))

    def status(self) -> RunStatus:
        with self.verified() as state:
            return run_status(state)

    def residual(self) -> list[str]:
        with self.verified() as state:
            return state.residual

    def notices(self) -> list[str]:
        """Says what the run is waiting for that it cannot bring about itself."""
        with self.verified() as state:
            return notices_of(state, self.link.node)

    def signal(self, name: str, data: Any = None, *, principal: str = "local") -> None:
        """Gives `data` to a step that waits for this signal, or keeps it for the next that does."""
        self._say(principal, deciding.signal(name, data))

    def interject(self, text: str, *, principal: str = "local") -> None:
        """Tells a model something. Steps that have not begun are held until it has taken the message in."""
        self.signal(INTERJECT, text, principal=principal)

    def reply(self, answer: str | Mapping[str, Any], *, principal: str = "local") -> None:
        """Answers a model's question, in words or with a value for each parameter that it asked for."""
        self.signal(REPLY, dict(answer) if isinstance(answer, Mapping) else answer, principal=principal)

    def approve(
        self, step: str, *, principal: str = "local", note: str | None = None, digest: str | None = None
    ) -> None:
        """With the `digest` that `show` gave, it is refused if the step now asks for anything else."""
        self._say(principal, deciding.approval(step, principal, granted=True, note=note, digest=digest))

    def reject(self, step: str, *, principal: str = "local", note: str | None = None) -> None:
        self._say(principal, deciding.approval(step, principal, granted=False, note=note, digest=None))

    def cancel(self, *, undo: bool = True, principal: str = "local") -> None:
        """No step starts once this returns. The run ends when its effects under way, and its undos, have."""
        self._say(principal, deciding.cancel(undo=undo))

    def resume(self, *, principal: str = "local") -> None:
        """Goes on with a failed run's residual."""
        self._say(principal, deciding.resume)

    def resolve(
        self,
        step: str,
        *,
        done: bool = False,
        result: Any = deciding.NO_RESULT,
        absent: bool = False,
        principal: str = "local",
    ) -> None:
        """Settles an effect that may have happened. `absent=True` raises `TooEarly` while it still could."""
        self._say(principal, deciding.resolution(step, done=done, result=result, absent=absent))

    def call(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        timeout: float | None = None,
        patient: bool = False,
    ) -> Any:
        """Makes a call in an open run, and returns its result. With `patient`, it waits for people too.

        Raises `Refused`, `Pending`, `InDoubt`, `StepFailed` or `AlreadyDone`.
        """
        call = OpenCall(self.link.node, self.ref, tool, args, key, timeout, patient)
        while not call.look(BLOCK_MS):
            pass
        return call.result

    async def call_async(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        key: str | None = None,
        timeout: float | None = None,
        patient: bool = False,
    ) -> Any:
        call = OpenCall(self.link.node, self.ref, tool, args, key, timeout, patient)
        await poll(call.look)
        return call.result

    def history(self) -> list[PastCall]:
        """Returns an open run's verified calls, in order, with nothing in them that a model may not see."""
        with self.verified() as state:
            return [past_call(step) for step in desk_of(state).calls]

    def guidance(self, limit: int = 12_000) -> str:
        """Words an open run's history and residual for a prompt, in at most `limit` characters."""
        if limit < 1000:
            raise BadInput("the guidance needs a limit of at least 1,000 characters.")
        with self.verified() as state:
            return guidance_for(state, desk_of(state), limit)

    def tools(self) -> "dict[str, KnownTool]":
        """Returns the tools in an open run's scope, each with its `description`, `parameters` and `returns`."""
        assert self._client, "only an app or a connection knows the tools"
        known = self._client.known_tools
        with self.verified() as state:
            desk_of(state)
            return {name: known[name] for name in state.tools if name in known}

    def toolset(self, *, timeout: float | None = None, patient: bool = False) -> "RunToolset":
        """Returns an open run's tools and guidance for a pydantic-ai `Agent`. The options are those of `call`."""
        if not find_spec("pydantic_ai"):
            raise BadInput("a toolset needs Tidegate's extra \"agents\": pip install '.[agents]'")
        from tidegate.bridges.toolset import RunToolset

        return RunToolset(self, self.tools(), timeout, patient)

    def close(self, output: Any = None, *, principal: str = "local") -> None:
        """Takes no more calls. The run ends when those under way have, and fails if a required obligation is left."""
        deciding.record(self.link.node, self.ref, principal, deciding.close(output), role="submit")

    def export(self) -> Iterator[str]:
        """Yields the ledger as JSON Lines, each with its line break."""
        catalog = self.link.node.catalog
        if catalog.tombstone(self.ref):
            yield from self._archived()[1]
        else:
            yield from export_lines(self.ref, catalog.lines(self.ref))

    def verify(self) -> Verification:
        """Checks every entry anew."""
        return verify_export(self.export(), self.link.node.signer.keyring)

    signal_async = _threaded(signal)
    interject_async = _threaded(interject)
    reply_async = _threaded(reply)
    approve_async = _threaded(approve)
    reject_async = _threaded(reject)
    cancel_async = _threaded(cancel)
    resume_async = _threaded(resume)
    resolve_async = _threaded(resolve)
    close_async = _threaded(close)
    history_async = _threaded(history)
    guidance_async = _threaded(guidance)
    show_async = _threaded(show)
    status_async = _threaded(status)
    residual_async = _threaded(residual)
    notices_async = _threaded(notices)
    verify_async = _threaded(verify)

    async def export_async(self) -> list[str]:
        return await asyncio.to_thread(list, self.export())

    async def result_async(self, timeout: float | None = None) -> Any:
        return await asyncio.to_thread(self._output, await self._poll_end(timeout), timeout)

    async def wait_async(self, timeout: float | None = None) -> dict[str, Any]:
        await self._poll_end(timeout)
        return await self.show_async()

    @contextmanager
    def verified(self) -> Iterator[RunState]:
        with self.link.node.replicas.hold(self.ref) as replica:
            replica.catch_up()
            yield replica.state if replica.state.seen else self._archived()[0]

    def _say(self, principal: str, wording: deciding.Wording) -> None:
        deciding.record(self.link.node, self.ref, principal, wording)

    def _archived(self) -> tuple[RunState, list[str]]:
        node = self.link.node
        tombstone = node.catalog.tombstone(self.ref)
        if tombstone is None:
            raise RunNotFound(f'Redis no longer has the run "{self.id}".')
        if (path := Path(tombstone.archive)).is_file():
            with path.open(encoding="utf-8", errors="surrogateescape", newline="\n") as file:
                lines = list(file)
            state, whole = fold_export(lines, node.signer.keyring)
            if state.run == self.ref and state.frontier == tombstone.frontier and verdict_on(state, whole).finished:
                return state, lines
        raise RunNotFound(
            f'the run "{self.id}" ended ({tombstone.status}) and was pruned; its archive, {path}, is not readable here.'
        )

    def _output(self, end: Decision | None, timeout: float | None) -> Any:
        if end is None:
            raise TimeoutError("; ".join([f'run "{self.id}" is {self.status()} after {timeout:g}s', *self.notices()]))
        if end.status != "succeeded":
            raise RunFailed(f'run "{self.id}" {"failed" if end.status == "failed" else "was cancelled"}: {end.error}')
        return msgspec.json.decode(end.output)

    def _await_end(self, timeout: float | None) -> Decision | None:
        waiting = Ending(self, timeout)
        while not waiting.look(BLOCK_MS):
            pass
        return waiting.end

    async def _poll_end(self, timeout: float | None) -> Decision | None:
        waiting = Ending(self, timeout)
        await poll(waiting.look)
        return waiting.end
