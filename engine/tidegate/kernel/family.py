"""What passes between a parent and its child: the child's start, the parent's orders, and the child's news."""

from typing import Any

from msgspec.structs import replace

from tidegate.kernel.entries import NULL, Cancel, Heard, Parent, Resume, Start
from tidegate.kernel.program import Program
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Step


def start_of_child(state: RunState, step: Step, inputs: dict[str, Any]) -> Start:
    """The child has exactly its parent's authority, and the plans and tools that were stored with the parent."""
    assert step.spec.plan is not None
    program = state.plans[step.spec.plan]
    plans: dict[str, Program] = {}
    unseen = [program]
    while unseen:
        for spec in unseen.pop().steps.values():
            if spec.plan is not None and spec.plan not in plans:
                plans[spec.plan] = state.plans[spec.plan]
                unseen.append(plans[spec.plan])
    tools = {name: state.tools[name] for each in (program, *plans.values()) for name in each.tools()}
    own = state.start
    parent = Parent(state.run.id, step.id, own.parent.depth + 1 if own.parent else 1)
    return Start(replace(program, inputs={}), inputs, own.grant, tools, plans, own.principals, parent)


def order_for(child: RunState, resumes: int, cancel: str | None) -> Cancel | Resume | None:
    """Returns what the child has yet to be told, given how often its parent resumed it and whether it must stop."""
    if child.end:
        return Resume() if child.resumes < resumes and child.status != "succeeded" else None
    # An order from before a resume may arrive after it.
    if cancel and child.resumes == resumes and (child.cancel is None or (cancel == "no_undo" and child.undoing)):
        return Cancel(undo=cancel == "undo")
    return None


def news_of(child: RunState) -> Heard:
    assert child.start.parent
    end = child.end
    return Heard(
        child.start.parent.step,
        child.run.id,
        child.seen,
        child.status,
        child.resumes,
        child.timed,
        None if child.cancel is None else "undo" if child.undoing else "no_undo",
        possibly_done=end is not None and any(step.possibly_done for step in child.steps.values()),
        output=end.output if end else NULL,
        error=end.error if end else None,
    )


def is_news(parent: RunState, heard: Heard) -> bool:
    step = parent.steps.get(heard.step)
    child = step.child if step else None
    if child is None or child.id != heard.child or (heard.seen and heard.resumes < child.resumes):
        return False
    return child.heard is None or (
        heard.seen > child.heard.seen and replace(heard, seen=child.heard.seen) != child.heard
    )
