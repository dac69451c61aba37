"""The routes by which a person decides something in a run. Each returns once the word is recorded."""

from functools import partial
from typing import Annotated

from fastapi import Query

from tidegate.deciding import NO_RESULT
from tidegate.runs import Run
from tidegate.server import documents
from tidegate.server.wire import Json, RunId, Who, router

routes = router("deciding")
verb = partial(routes.post, response_model=documents.Standing)


@routes.get("/inbox", response_model=documents.Inbox)
def inbox(who: Who, limit: Annotated[int, Query(ge=0, le=200)] = 50, offset: Annotated[int, Query(ge=0)] = 0) -> Json:
    """The approvals, questions and steps in doubt on which the principal may decide.

    The oldest run's come first, and those of failed runs last.
    """
    needs = [(glance, need) for glance in who.site.watch.needy() for need in who.to_decide(glance)]
    page = needs[offset : offset + limit]
    snapshots = {run: who.site.watch.snapshot(who.site.app.get(run)) for run in {glance.id for glance, _ in page}}
    requests = [
        {"id": need.id, "kind": need.kind, "run": glance.summary, "step": need.step}
        | {"detail": snapshot.report["steps"][need.step]}
        for glance, need in page
        if (snapshot := snapshots[glance.id]) and need in snapshot.glance.needs
    ]
    return Json({"total": len(needs) - len(page) + len(requests), "requests": requests})


@verb("/runs/{run}/approve")
def approve(who: Who, run_id: RunId, body: documents.Approving) -> Json:
    """Approves what a step is asking for."""
    run = who.approving(run_id, body.step)
    run.approve(body.step, principal=who.principal, note=body.note, digest=body.digest)
    return standing(run)


@verb("/runs/{run}/reject")
def reject(who: Who, run_id: RunId, body: documents.Rejecting) -> Json:
    """Rejects what a step is asking for, which fails the step."""
    run = who.approving(run_id, body.step)
    run.reject(body.step, principal=who.principal, note=body.note)
    return standing(run)


@verb("/runs/{run}/resolve")
def resolve(who: Who, run_id: RunId, body: documents.Resolving) -> Json:
    """Settles an effect that may have happened. Only an overseer may."""
    run = who.resolving(run_id)
    result = body.result if "result" in body.model_fields_set else NO_RESULT
    run.resolve(body.step, done=body.done, result=result, absent=body.absent, principal=who.principal)
    return standing(run)


@verb("/runs/{run}/signal")
def signal(who: Who, run_id: RunId, body: documents.Signalling) -> Json:
    """Sends a signal. One that comes early is kept."""
    run = who.steering(run_id)
    run.signal(body.name, body.data, principal=who.principal)
    return standing(run)


@verb("/runs/{run}/reply")
def reply(who: Who, run_id: RunId, body: documents.Replying) -> Json:
    """Answers the question of the run's model."""
    run = who.steering(run_id)
    run.reply(body.answer, principal=who.principal)
    return standing(run)


@verb("/runs/{run}/interject")
def interject(who: Who, run_id: RunId, body: documents.Interjecting) -> Json:
    """Tells the run's model something."""
    run = who.steering(run_id)
    run.interject(body.text, principal=who.principal)
    return standing(run)


@verb("/runs/{run}/cancel")
def cancel(who: Who, run_id: RunId, body: documents.Cancelling | None = None) -> Json:
    """Stops a run and its children, and undoes what is done."""
    run = who.steering(run_id)
    run.cancel(undo=body is None or body.undo, principal=who.principal)
    return standing(run)


@verb("/runs/{run}/resume")
def resume(who: Who, run_id: RunId) -> Json:
    """Goes on with a failed run's residual."""
    run = who.steering(run_id)
    run.resume(principal=who.principal)
    return standing(run)


def standing(run: Run) -> Json:
    """No counts, or answering each of a run's steps would cost the square of their number."""
    return Json({"id": run.id, "status": run.status()})
