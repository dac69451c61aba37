"""Undoes what is known to be done, in reverse dependency order, once a run has failed or been cancelled."""

from tidegate.kernel.entries import Undoing
from tidegate.kernel.moves import Move, Wait
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Step


def unwind(state: RunState, step: Step) -> Move:
    """A finished step is unwound when all that came after it is, and its own undo, if it owes one, is done."""
    if not (state.has_undo and state.stopping and state.undoing) or step.undoes:
        return Wait()
    if step.running or step.possibly_done or step.owner.later or not step.owner.final:
        return Wait()
    if fan := step.fan:
        if fan.wound is None:
            fan.wound = len(fan.items)
            for item in reversed(fan.items):
                state.agenda.touch(item.id)
        if fan.wound:
            return Wait()
    elif step.group and step.group.fan and step.group.fan.wound is None:
        return Wait()
    elif owes_undo(step):
        return Wait() if step.undo else Undoing(step.id)
    _pass_back(state, step)
    return Wait()


def owes_undo(step: Step) -> bool:
    if step.fan:
        return any(map(owes_undo, step.fan.items))
    return step.spec.undo is not None and step.happened and not step.undone


def left_to_undo(state: RunState) -> list[Step]:
    return [step for step in state.steps.values() if not step.fan and owes_undo(step)]


def failed_undos(state: RunState) -> list[Step]:
    undos = [step.undo for step in state.steps.values() if step.undo]
    return [undo for undo in undos if undo.final in ("failed", "refused") and not undo.happened]


def blockers(state: RunState) -> list[Step]:
    """Returns the possibly done steps that an undo is waiting for."""
    if not (state.has_undo and state.stopping and state.undoing):
        return []
    suspects = [step for step in state.steps.values() if step.possibly_done and not step.undoes]
    earlier: set[Step] = set()
    unseen = [need for step in suspects for need in step.owner.needs]
    while unseen:
        if (step := unseen.pop()) not in earlier:
            earlier.add(step)
            unseen += step.needs
    # A child that has succeeded owes its own undo, though an effect that it tolerated may still be on its way.
    return suspects if any(map(owes_undo, [*earlier, *suspects])) else []


def _pass_back(state: RunState, step: Step) -> None:
    if step.unwound:
        return
    step.unwound = True
    if step.group and (fan := step.group.fan) and fan.wound:
        fan.wound -= 1
        if not fan.wound:
            state.agenda.touch(step.group.id)
    for need in step.needs:
        need.later -= 1
        if not need.later:
            state.agenda.touch(need.id)
