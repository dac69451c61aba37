"""Records a person's word on an effect that may have happened."""

from contextlib import suppress
from typing import Any

import msgspec

from tidegate.admission import check_text
from tidegate.errors import BadInput, TooEarly, Unavailable
from tidegate.kernel.entries import Input, Resolution
from tidegate.kernel.seals import RunRef
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Step
from tidegate.node import Node
from tidegate.reports import instant, status_of
from tidegate_policies.problems import suggest

NO_RESULT: Any = object()


def resolve(node: Node, run: RunRef, name: str, *, done: bool, result: Any, absent: bool, principal: str) -> None:
    if done == absent or (absent and result is not NO_RESULT):
        raise BadInput("say either that the effect is done, with its result if there is one, or that it is absent.")
    check_text("the principal", principal)
    node.require_role("decide")
    node.require_safe()
    with node.replicas.hold(run) as replica:
        replica.catch_up()
        while True:
            state = replica.state
            step = _possibly_done(state, name)
            judges = tuple(attempt.claim.nonce for attempt in step.unsettled)
            if absent:
                _require_over(step, replica.now_ms)
            says = (
                Resolution(name, judges, True, _result(state, step, result))
                if done
                else Resolution(name, judges, False)
            )
            entry = Input(state.seen, state.frontier, principal, says)
            page = node.ledger.commit(run, replica.mark, entry, node.signer.seal(run, entry))
            replica.catch_up(page)
            if page.position >= 0:
                break
    with suppress(Unavailable):
        node.coordinator.advance(run)


def _possibly_done(state: RunState, name: str) -> Step:
    if state.stalled:
        raise BadInput(f'the run "{state.run.id}" cannot be verified here: {state.stalled}')
    step = state.steps.get(name)
    if step is None:
        raise BadInput(f'the run "{state.run.id}" has no step "{name}".{suggest(name, state.steps)}')
    attempt = step.running
    if attempt and attempt.is_effect:
        raise TooEarly(
            f'step "{name}" has an attempt under way on {attempt.claim.worker}. '
            f"Its deadline is {instant(attempt.deadline_ms)}."
        )
    if not step.unsettled:
        raise BadInput(f'step "{name}" is {status_of(state, step)} and not in doubt, so there is nothing to resolve.')
    return step


def _require_over(step: Step, now_ms: int) -> None:
    deadline_ms = max(attempt.deadline_ms for attempt in step.unsettled)
    if now_ms < deadline_ms:
        raise TooEarly(
            f'step "{step.id}" cannot be called absent before its attempt\'s deadline, {instant(deadline_ms)} '
            f"(in {(deadline_ms - now_ms + 999) // 1000}s): its request may still be on its way."
        )
    if held := [attempt for attempt in step.unsettled if attempt.held]:
        raise TooEarly(
            f'step "{step.id}" cannot be called absent while the worker {held[0].claim.worker} is still inside the '
            "tool. Wait for its receipt, or stop that worker; a continuation service must be running to notice."
        )


def _result(state: RunState, step: Step, result: Any) -> msgspec.Raw:
    """A resolution is for good, so a result that would break the rest of the run is refused now."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    from tidegate.signatures import BadValue, dump_value
    from tidegate_policies.templates import paths_in
    from tidegate_policies.values import field_name

    if result is NO_RESULT:
        readers = [] if state.end else [state.start.program.output, *(other.spec.args for other in step.dependents)]
        if path := next((p for p in paths_in(readers) if p[:2] == ("steps", step.id) and p[2:]), None):
            raise BadInput(f'the plan reads {field_name(path)}, so give the result of step "{step.id}" too (--result).')
        return msgspec.Raw(b"null")
    try:
        raw = dump_value(result.model_dump(mode="json", by_alias=True) if hasattr(result, "model_dump") else result)
    except BadValue as error:
        raise BadInput(str(error)) from None
    if mismatch := best_match(Draft202012Validator(step.tool.returns).iter_errors(msgspec.json.decode(raw))):
        place = field_name(("result", *mismatch.absolute_path))
        raise BadInput(f"{place} is not what {step.spec.tool} returns: {mismatch.message[:200]}")
    return msgspec.Raw(raw)
