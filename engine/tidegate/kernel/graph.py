"""Grows a run's graph, and carries a step's end to all that waits on it."""

from collections.abc import Mapping

import msgspec

from tidegate.kernel.desk import Desk
from tidegate.kernel.entries import Start
from tidegate.kernel.helm import Helm
from tidegate.kernel.obligations import Obligations
from tidegate.kernel.program import Fragment, StepSpec
from tidegate.kernel.state import RunState, item_name
from tidegate.kernel.steps import UNREAD, Fan, Final, Pool, Step, holder_of
from tidegate_policies.limits import MAX_STEPS

# With no `concurrency`, so that memory and decisions follow the items under way and not the length of the list.
DEFAULT_CONCURRENCY = 5000

_fragments = msgspec.json.Decoder(Fragment)


def plant(state: RunState, start: Start, at_ms: int) -> None:
    state.start, state.started_ms = start, at_ms
    state.tools, state.plans = dict(start.tools), dict(start.plans)
    if start.program.deadline_ms is not None:
        state.deadline_ms = at_ms + start.program.deadline_ms
    graft(state, start.program.steps, None)
    if start.program.steering:
        state.helm = Helm(start.program.steering)
    if start.program.expires_ms is not None:
        state.desk = Desk(start.program.expires_ms)
    if start.contract:
        state.obligations = Obligations(start.contract, start.inputs)
    if start.program.planner:
        _next_round(state, start.program.planner, ())


def add(state: RunState, step: Step) -> Step:
    state.steps[step.id] = step
    state.unfinished += 1
    return step


def expand(state: RunState, step: Step, values: list[msgspec.Raw]) -> None:
    spec = step.spec
    tolerated = max(spec.tolerate_count, len(values) * spec.tolerate_ppm // 1_000_000)
    step.fan = Fan(values, Pool(spec.concurrency or DEFAULT_CONCURRENCY), tolerated)
    state.size += len(values)
    admit(state, step)


def admit(state: RunState, group: Step) -> None:
    """Gives free permits to those in line, and then to items whose turn has come."""
    fan = group.fan
    assert fan
    pool = fan.pool
    while pool.free and not group.unmet:
        if pool.line:
            step = pool.line.popleft()
            if step.final or step.permit:
                continue
        elif len(fan.items) < len(fan.values) and not (group.final or fan.broken or state.halts(group)):
            index = len(fan.items)
            step = Step(item_name(group, index), group.spec, group.tool, group=group, index=index)
            step.generation = group.generation
            fan.items.append(add(state, step))
            fan.open += 1
        else:
            return
        step.permit = True
        pool.free -= 1
        state.agenda.touch(step.id)


def join_line(state: RunState, step: Step) -> None:
    if step.group and step.group.fan and not (step.permit or step.final):
        step.group.fan.pool.line.append(step)
        admit(state, step.group)


def yield_permit(state: RunState, step: Step) -> None:
    # A late success may finish an item whose repeat is still under way.
    if step.group and step.group.fan and step.permit and not step.running:
        step.permit = False
        step.group.fan.pool.free += 1
        admit(state, step.group)


def succeed(state: RunState, step: Step, result: msgspec.Raw) -> None:
    step.result, step.error, step.decoded = result, None, UNREAD
    if step.tool and step.tool.planner and not (step.carried or state.helm):
        _take_fragment(state, step)
    step.carried = False
    if step.group and (fan := step.group.fan) and step.is_item:
        # A failed item may be resolved, or report late, after its list was read.
        step.group.decoded = UNREAD
        fan.failed -= _counts_as_failed(step) and not fan.broken
    note_undone(state, step)
    finish(state, step, "succeeded", owed=False)
    if state.obligations:
        state.obligations.discharge(step)


def note_undone(state: RunState, step: Step) -> None:
    """An undo counts when it is first known to be done, whether or not its result could be kept."""
    if (target := step.undoes) and not step.happened:
        target.undone = target.owed = target.owner.owed = True
        state.agenda.touch(target.id)


def fail(state: RunState, step: Step, final: Final, error: str, *, cut_short: bool) -> None:
    step.error = error
    fan = step.group.fan if step.group and step.is_item else None
    if fan and not cut_short:
        fan.failed += 1
        if fan.failed == fan.tolerated + 1:
            first = next(item for item in fan.items if item is step or _counts_as_failed(item))
            fan.breach = f"{first.id}: {first.error}"
            for item in fan.items:
                state.agenda.touch(item.id)
    if not (cut_short or step.spec.tolerated or step.undoes) and (fan is None or fan.broken):
        fail_run(state, f'step "{step.id}" {"was refused" if final == "refused" else "failed"}: {error}')
    finish(state, step, final, owed=cut_short or fan is not None or not step.spec.tolerated, cut_short=cut_short)


def _counts_as_failed(item: Step) -> bool:
    return item.final in ("failed", "refused") and not item.cut_short


def fail_run(state: RunState, reason: str) -> None:
    if state.failure is None:
        state.failure = reason
        state.touch_all()


def count_rejection(state: RunState, tolerance: int | None) -> None:
    state.rejections += 1
    if tolerance is not None and state.rejections > tolerance:
        fail_run(state, f"the budget of {tolerance:,} rejected calls is spent")


def finish(state: RunState, step: Step, final: Final, *, owed: bool, cut_short: bool = False) -> None:
    """Gives a step its last status. A late success may replace a failure, but others are told once."""
    state.withdraw(step)
    state.errands.pop(step.id, None)
    if step.spec.signal:
        state.listeners[step.spec.signal].pop(step.id, None)
    told = step.final is not None
    step.final, step.owed, step.ask, step.cut_short = final, owed, None, cut_short or final == "skipped"
    if state.helm and step.id in state.helm.proposed:
        state.helm.notice(step)
    step.ended_at = state.seen
    if step.checks:
        state.agenda.touch(step.checks.id)
    if state.desk:
        state.desk.unfinished.pop(step.id, None)
    if told:
        return
    state.unfinished -= 1
    if step.group and step.group.fan:
        step.group.fan.open -= step.is_item
        yield_permit(state, step)
        if not step.group.fan.open:
            state.agenda.touch(step.group.id)
    for dependent in step.dependents:
        dependent.unmet -= 1
        if not dependent.unmet:
            make_ready(state, dependent)


def make_ready(state: RunState, step: Step) -> None:
    step.ready_ms, step.ready_at = state.latest_ms, state.seen
    state.agenda.touch(step.id)
    if step.fan:
        admit(state, step)
        for item in step.fan.items:
            state.agenda.touch(item.id)


def graft(state: RunState, specs: Mapping[str, StepSpec], proposer: Step | None) -> list[Step]:
    steps = [add(state, Step(name, spec, state.tools.get(spec.tool))) for name, spec in specs.items()]
    state.size += len(steps)
    for step in steps:
        step.needs = [holder_of(state.steps[need]) for need in step.spec.needs] + ([proposer] if proposer else [])
        state.has_undo |= step.spec.undo is not None
        for need in step.needs:
            need.dependents.append(step)
            need.later += 1
            step.unmet += need.final is None
        if not step.unmet:
            make_ready(state, step)
    return steps


def fits(state: RunState, new: Mapping[str, StepSpec]) -> bool:
    known = all(need in state.steps or need in new for spec in new.values() for need in spec.needs)
    return known and not any(name in state.steps for name in new)


def _next_round(state: RunState, planner: str, after: tuple[str, ...]) -> None:
    state.rounds += 1
    graft(state, {f"{planner}:{state.rounds}": StepSpec(planner, needs=after, join="finished")}, None)


def _take_fragment(state: RunState, step: Step) -> None:
    """The worker checked the fragment as it would a written plan. This guards only what the graph rests on."""
    try:
        fragment = _fragments.decode(step.result)
    except msgspec.MsgspecError:
        fail_run(state, f'step "{step.id}" proposed steps that cannot be read')
        return
    new = fragment.steps
    if not new:
        state.answer = msgspec.Raw(msgspec.json.encode(fragment.answer))
    elif state.size + len(new) >= MAX_STEPS:
        fail_run(state, f'step "{step.id}" proposed more steps than the limit of {MAX_STEPS:,} for a run')
    elif not fits(state, new):
        fail_run(state, f'step "{step.id}" proposed steps that do not fit the run')
    else:
        state.tools |= fragment.tools
        state.plans |= fragment.plans
        graft(state, new, step)
        _next_round(state, step.spec.tool, tuple(new))
