"""Wraps the ledger, the broker and the tools from outside, in a campaign's own processes and no others."""

import inspect
import os
import signal
import threading
import time
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec

from tidegate.chaos.orders import Orders, Point, Tamper, Trap
from tidegate.chaos.witness import Began, Ended, Ending, Pen, Released, Resent
from tidegate.coordinator.advance import Coordinator, Room
from tidegate.coordinator.broker import Broker
from tidegate.coordinator.hints import Hint
from tidegate.errors import Fail, Retry
from tidegate.kernel.entries import Call, Claim, Decision, Receipt
from tidegate.kernel.helm import MODEL_TOOL
from tidegate.kernel.seals import RunRef
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Release
from tidegate.ledger.cache import Replica
from tidegate.ledger.schedule import Schedule
from tidegate.ledger.store import Ledger, Mark
from tidegate.signatures import BadValue
from tidegate.tools import Absent, Adapted, Context, Tool


class Saboteur:
    """Once installed, it stays for the life of the process. One that is not `mortal` walks past every trap."""

    def __init__(self, folder: Path, *, mortal: bool) -> None:
        self.pen = Pen(folder)
        self._orders = Orders(folder)
        self._mortal = mortal
        self._model_calls: set[str] = set()  # under way, by nonce

    def install(self) -> None:
        self._wrap_attempts()
        self._wrap_releases()
        self._wrap_messages()
        self._wrap_leads()

    def watch(self, tool: Tool[..., Any]) -> None:
        tool.body = Witnessed(self, tool, tool.body)
        if tool.probe:
            tool.probe = Witnessed(self, tool, tool.probe, probe=True)

    def reach(self, run: str, step: str, tool: str, point: Point) -> None:
        if self._mortal and self._orders.take(lambda it: isinstance(it, Trap) and it.is_at(run, step, tool, point)):
            # It leads a group of its own, which also holds its pulse and any command that a tool ran.
            os.killpg(os.getpid(), signal.SIGKILL)

    def _reach(self, run: RunRef, call: Call, point: Point) -> None:
        if not call.probe:
            self.reach(run.id, call.step, call.tool, point)

    def _wrap_attempts(self) -> None:
        real_claim, real_settle = Ledger.claim, Ledger.settle

        def claim(ledger: Ledger, run: RunRef, release: Release, claim: Claim, *more: Any, **options: Any) -> Any:
            self._reach(run, release.call, "before the claim")
            if (claimed := real_claim(ledger, run, release, claim, *more, **options)) and not claimed.overtaken:
                self._reach(run, release.call, "after the claim")
                self._begin_model_call(run, release.call, claim.nonce)
            return claimed

        def settle(ledger: Ledger, run: RunRef, release: Release, receipt: Receipt, *more: Any, **options: Any) -> Any:
            self._end_model_call(run, release.call, receipt)
            settled = real_settle(ledger, run, release, receipt, *more, **options)
            self._reach(run, release.call, "after the receipt")
            return settled

        _replace(Ledger, claim=claim, settle=settle)

    def _begin_model_call(self, run: RunRef, call: Call, nonce: str) -> None:
        """A model call is no tool of the app, so it is witnessed from its claim to its receipt."""
        if call.tool == MODEL_TOOL:
            self._model_calls.add(nonce)
            now_s = time.time()
            until_s = now_s + call.timeout_ms / 1000
            self.pen.write(Began(nonce, now_s, os.getpid(), run.id, call.step, call.tool, "read", "", "", until_s, 0))

    def _end_model_call(self, run: RunRef, call: Call, receipt: Receipt) -> None:
        if receipt.nonce in self._model_calls:
            self._model_calls.remove(receipt.nonce)
            self.pen.write(Ended(receipt.nonce, time.time(), "returned" if receipt.outcome == "done" else "raised"))
            self._reach(run, call, "after the call")

    def _wrap_releases(self) -> None:
        real_commit, real_offer_again = Ledger.commit, Schedule.offer_again

        def commit(ledger: Ledger, state: RunState, mark: Mark, entry: Any, *more: Any, **options: Any) -> Any:
            run = state.run
            page = real_commit(ledger, state, mark, entry, *more, **options)
            if page.position >= 0 and isinstance(entry, Decision) and entry.calls:
                self.pen.write(Released(run.id, entry.wave, page.now_ms / 1000))
                for call in entry.calls:
                    self._reach(run, call, "between release and publish")
            return page

        def offer_again(schedule: Schedule, run: RunRef, *more: Any, **options: Any) -> None:
            real_offer_again(schedule, run, *more, **options)
            self.pen.write(Resent(run.id))

        _replace(Ledger, commit=commit)
        _replace(Schedule, offer_again=offer_again)

    def _wrap_leads(self) -> None:
        """Writes that share a trip have no point between them, so each has its own while a trap is set."""
        real_draft, real_advance = Replica.draft, Coordinator.advance

        def draft(replica: Replica, *more: Any) -> Any:
            return None if self._orders.has_trap() else real_draft(replica, *more)

        def advance(coordinator: Coordinator, run: RunRef, *, room: Room | None = None, **options: Any) -> Any:
            if room and self._orders.has_trap():
                room.lead = lambda _: False
            return real_advance(coordinator, run, room=room, **options)

        _replace(Replica, draft=draft)
        _replace(Coordinator, advance=advance)

    def _wrap_messages(self) -> None:
        real_send = Broker.send

        def send(broker: Broker, hints: Sequence[Hint]) -> None:
            order = self._orders.take(lambda it: isinstance(it, Tamper)) if hints else None
            if not isinstance(order, Tamper):
                real_send(broker, hints)
                return
            if order.mishap == "repeat":
                real_send(broker, [*hints, *hints])
            if order.mishap != "lose":
                later = threading.Timer(order.delay_s, real_send, (broker, hints[::-1]))
                later.daemon = True
                later.start()

        _replace(Broker, send=send)


def _replace(owner: type, **methods: object) -> None:
    for name, method in methods.items():
        setattr(owner, name, method)


class Witnessed(Adapted):
    """A tool's body or its probe, which tells the witness when each call begins and ends."""

    def __init__(self, saboteur: Saboteur, tool: Tool[..., Any], inner: Adapted, *, probe: bool = False) -> None:
        super().__init__(inner.function)
        # A worker makes a context only for a function that asks for one.
        self.contexts = inner.contexts or ["ctx"]
        self._saboteur = saboteur
        self._tool = tool
        self._inner = inner
        self._probe = probe

    def __call__(self, kwargs: Mapping[str, Any], context: Context | None = None, history: object = None) -> Any:
        assert context
        began = Began(
            id=os.urandom(8).hex(),
            at_s=time.time(),
            pid=os.getpid(),
            run=context.run_id,
            step=context.step,
            tool=self._tool.name,
            kind="probe" if self._probe else "read" if self._tool.impact_of(kwargs) == "observe" else "effect",
            key=context.idempotency_key,
            args=_digest(kwargs),
            deadline_s=context.deadline.timestamp(),
            window_s=(self._tool.window_ms or 0) / 1000,
        )
        self._saboteur.pen.write(began)
        try:
            value = self._inner(kwargs, context, history)
        except BaseException as error:
            self._raised(began, error)
            raise
        return self._await(began, value) if inspect.isawaitable(value) else self._returned(began, value)

    async def _await(self, began: Began, work: Awaitable[Any]) -> Any:
        try:
            value = await work
        except BaseException as error:
            self._raised(began, error)
            raise
        return self._returned(began, value)

    def _raised(self, began: Began, error: BaseException) -> None:
        self._end(began, "declined" if isinstance(error, Retry | Fail) else "raised")

    def _returned(self, began: Began, value: Any) -> Any:
        result = None
        if began.kind == "effect":
            with suppress(BadValue):
                result = self._tool.signature.dump(value).decode()
        self._end(began, "absent" if self._probe and isinstance(value, Absent) else "returned", result)
        return value

    def _end(self, began: Began, how: Ending, result: str | None = None) -> None:
        self._saboteur.pen.write(Ended(began.id, time.time(), how, result))
        if not self._probe:
            self._saboteur.reach(began.run, began.step, began.tool, "after the call")


def _digest(kwargs: Mapping[str, Any]) -> str:
    """Equal arguments have one digest in every process, so sets are sorted and no address is read."""
    try:
        data = msgspec.json.encode(kwargs, order="sorted", enc_hook=_plain)
    except (TypeError, ValueError):
        data = ascii(kwargs).encode()
    return blake2b(data, digest_size=12).hexdigest()


def _plain(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else str(value)
