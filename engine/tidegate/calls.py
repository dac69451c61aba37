"""One call in an open run: finds the effect that it repeats or records it, and follows its step to an outcome."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from tidegate.admission import check_text
from tidegate.deciding import plain_json, require_verified
from tidegate.errors import (
    REFUSAL,
    AlreadyDone,
    BadInput,
    InDoubt,
    Pending,
    Refused,
    RunFailed,
    StepFailed,
    Unavailable,
)
from tidegate.kernel.desk import Desk
from tidegate.kernel.digests import identity
from tidegate.kernel.entries import Input, Propose
from tidegate.kernel.seals import RunRef
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Step
from tidegate.ledger.cache import Replica
from tidegate.ledger.store import Sequel
from tidegate.node import Node
from tidegate.waiting import Patience
from tidegate_policies.limits import MAX_STEPS


def desk_of(state: RunState) -> Desk:
    require_verified(state)
    if state.desk is None:
        raise BadInput(f'the run "{state.run.id}" was not made by `open`, so it takes no calls.')
    return state.desk


class OpenCall:
    """`look` is asked again and again, by a caller that waits in its own way, until `result` is there."""

    result: Any

    def __init__(
        self,
        node: Node,
        run: RunRef,
        tool: str,
        args: Mapping[str, Any] | None,
        key: str | None,
        timeout: float | None,
        patient: bool,
    ) -> None:
        if not isinstance(args, Mapping | None) and not hasattr(args, "model_dump"):
            raise BadInput(f"a call's arguments must be a dict, and not a {type(args).__name__}.")
        if timeout is not None and not (isinstance(timeout, int | float) and not math.isnan(timeout)):
            raise BadInput(f"a call's timeout must be a number of seconds, and not {timeout!r}.")
        self._node, self._run = node, run
        self._tool = check_text("a tool's name", getattr(tool, "name", tool))
        self._args = plain_json("the arguments", dict(args) if isinstance(args, Mapping) else args or {}, "args")
        self._key = None if key is None else check_text("a call's key", key)
        self._identity = identity(self._tool, msgspec.json.decode(self._args), self._key)
        self._patience = Patience(timeout)
        self._patient = patient
        self._own: Propose | None = None
        self._awaited: str | None = None  # a step

    def look(self, block_ms: int) -> bool:
        """Returns whether the call has succeeded, and raises for any other outcome."""
        if self._patience.look(self._look, block_ms, lambda: self._awaited):
            return True
        if self._patience.spent and self._awaited:
            raise Pending(self._awaited)
        return False

    def _look(self, block_ms: int) -> bool:
        node, run = self._node, self._run
        if self._awaited:
            with node.replicas.hold(run) as replica:
                mark = replica.mark
                if self._settled(replica.state):
                    return True
            # With the replica let go, since other threads' calls need it meanwhile.
            page = node.ledger.read(run, mark, block_ms if mark.seen else 0)
            with node.replicas.hold(run) as replica:
                replica.take_up(Sequel(mark, page))
                return self._settled(replica.state)
        node.require_role("submit")
        if not node.ledger.wire.guarded:
            node.require_safe()
        with node.replicas.hold(run) as replica:
            self._enter(replica)
            if self._own:
                with suppress(Unavailable):
                    node.coordinator.advance(run, read=False)
        return block_ms > 0 and self._look(block_ms)

    def _enter(self, replica: Replica) -> None:
        """Records the call, or finds the earlier step to wait for. Only a commit may rest on an older read."""
        fresh = False
        while True:
            state = replica.state
            desk = state.desk
            if not fresh and (not desk or state.stalled or state.stopping or desk.closed or self._in_the_way(desk)):
                replica.catch_up()
                fresh = True
                continue
            desk = desk_of(state)
            if earlier := self._in_the_way(desk):
                self._awaited = earlier.id
                return
            _require_open(state, desk)
            # The name of a tool that the run lacks is any text at all.
            name = f"{self._tool if self._tool in state.tools else 'call'}:{len(desk.calls) + 1}"
            word = Propose(name, self._tool, self._args, self._key)
            entry = Input(state.seen, state.frontier, state.start.grant.principal, word)
            if replica.append(entry, self._node.signer.seal) is not None:
                self._own, self._awaited = word, name
                return
            fresh = True

    def _in_the_way(self, desk: Desk) -> Step | None:
        earlier = desk.latest.get(self._identity)
        if earlier and _answers_repeats(earlier):
            return earlier
        # Other arguments may be another way to the same effect. Only the program, by a key, can say that they are not.
        doubtful = (step for step in desk.doubtful if step.spec.tool == self._tool)
        return None if self._key else next(doubtful, None)

    def _settled(self, state: RunState) -> bool:
        if not state.seen:
            return False  # an ended run has left the cache, and is read again
        desk, step = desk_of(state), state.steps.get(self._awaited or "")
        if step is None or (self._own and step.proposal != self._own):
            self._own = self._awaited = None  # a failover has undone the entry
            return False
        if self._own is None and self._in_the_way(desk) is not step:
            self._awaited = None
            return False
        effect = step.twin or step
        behind_a_failure = not step.final and effect.final and effect.possibly_done
        if (effect.in_doubt or behind_a_failure) and not self._patient:
            raise InDoubt(effect.id)
        if not step.final:
            # In a run at rest it waits for a person, if only by way of an obligation, a twin or its evidence.
            if not self._patient and (effect.ask or state.status in ("waiting", "in_doubt")):
                raise Pending(step.id)
            return False
        repeated = self._own is None or effect is not step
        if repeated and effect.possibly_done:
            raise InDoubt(effect.id)
        if step.final == "succeeded":
            self.result = msgspec.json.decode(step.result)
            if repeated:
                raise AlreadyDone(effect.id, self.result)
            return True
        if step.denied:
            raise Refused(REFUSAL)
        if step.cut_short and not step.possibly_done:
            _require_open(state, desk)
        raise StepFailed(step.id, step.error or "it was skipped", step.possibly_done)


def _answers_repeats(step: Step) -> bool:
    """Whether the same call again is this step. A person is asked once, even about a read."""
    asked = step.barred or bool(step.approvals)
    decided = asked and (step.final == "succeeded" or (step.barred and step.objection is not None))
    return decided or ((asked or step.may_be_effect) and (step.twin or step).stands)


def _require_open(state: RunState, desk: Desk) -> None:
    run = state.run.id
    if state.stopping:
        # Not why, which could tell an agent of a rule.
        raise RunFailed(f'run "{run}" {"was cancelled" if state.cancel else "has failed"}, and takes no more calls.')
    if desk.closed:
        raise BadInput(f'the run "{run}" is closed, and takes no more calls.')
    if state.size >= MAX_STEPS:
        raise BadInput(f'the run "{run}" has reached the limit of {MAX_STEPS:,} steps.')
