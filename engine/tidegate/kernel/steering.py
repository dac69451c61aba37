"""Decides when a model is consulted. The three modes are one mechanism, and differ only in their trigger."""

from tidegate.kernel.entries import Advised, Consulted, Failed, Role, Skipped, Spent, Succeeded, Verdict
from tidegate.kernel.helm import MODEL_TOOL, Helm
from tidegate.kernel.moves import Move, Wait
from tidegate.kernel.state import RunState
from tidegate.kernel.steps import Step


def before_releases(state: RunState, helm: Helm) -> list[Verdict]:
    """Advice takes effect by a decision and not by its receipt, so that no release can cross it."""
    for name in helm.unfinished:
        state.agenda.touch(name)
    if helm.current and helm.current.step.final == "succeeded":
        return [Advised(helm.current.step.id)]
    if state.stopping or helm.answer or helm.current:
        return []
    budget, spent = helm.steering.budget, helm.spent
    if spent.tokens >= budget.tokens:
        return [Spent(f"{budget.tokens:,} tokens")]
    return [Spent(f"{budget.time_ms / 1000:g}s")] if spent.time_ms >= budget.time_ms else []


def after_releases(state: RunState, helm: Helm) -> list[Verdict]:
    if state.stopping or helm.answer or helm.current:
        return []
    trigger = _trigger(state, helm)
    if trigger is None:
        return []
    role, about = trigger
    budget = helm.steering.budget
    if role != "observe" and helm.spent.calls >= budget.calls:
        return [Spent(f"{budget.calls} model calls")]
    return [Consulted(f"{MODEL_TOOL.partition('.')[2]}:{helm.consultations + 1}", role, about)]


def _trigger(state: RunState, helm: Helm) -> tuple[Role, tuple[str, ...]] | None:
    steering, news = helm.steering, tuple(helm.news)
    may_observe = helm.spent.observations < steering.budget.observations
    if helm.sent_back and (helm.sent_back[0].role != "observe" or may_observe):
        return helm.sent_back[0].role, helm.sent_back[0].about
    if not helm.consultations:
        return "plan", ()
    if helm.taken_in < len(helm.messages):
        return "reflect", news
    # A step that is possibly done is not repaired, since any other way to the same end could repeat its effect.
    if broken := next((step for step in helm.broken.values() if not step.possibly_done), None):
        return "repair", (broken.id,)
    busy = state.offers or state.agenda.awaited["work"] or any(not attempt.lost for attempt in state.held.values())
    if helm.escalated or (not busy and (news or not (helm.unfinished or helm.broken))):
        return "reflect", news
    if steering.mode == "nreflect" and len(news) >= steering.every:
        return "reflect", news
    return ("observe", news) if steering.mode == "orchestrator" and news and may_observe else None


def before_join(helm: Helm, step: Step) -> Move | None:
    """A failed step's dependents wait for its repair."""
    return Wait() if any(need.id in helm.broken for need in step.needs) else None


def before_release(helm: Helm, step: Step) -> Move | None:
    if step.spec.tool in helm.doubtful_tools:
        return Wait(on="doubt")
    if helm.taken_in < len(helm.messages):
        return Wait()
    at_barrier = helm.news or helm.current or helm.sent_back
    return Wait() if helm.steering.mode == "reflect" and at_barrier else None


def as_twin(step: Step, twin: Step) -> Move | None:
    """The step is the same effect as an earlier one. Returns None if that one did nothing, so that this may."""
    if twin.final == "succeeded":
        return Succeeded(step.id)
    if twin.unusable:
        return Failed(step.id, f'it is the same effect as "{twin.id}", which is done but has no result')
    if twin.possibly_done:
        return Wait(on="doubt")
    return None if twin.final else Wait()


def dropped(step: Step) -> Skipped | None:
    return Skipped(step.id) if step.dropped and not step.begun else None
