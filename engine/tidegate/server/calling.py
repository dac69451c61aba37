"""The routes of open runs, for somebody else's agent loop. None tells why a call was refused."""

import asyncio

from tidegate.errors import REFUSAL, AlreadyDone, InDoubt, Pending, Refused, StepFailed
from tidegate.server import documents
from tidegate.server.starting import begin, described
from tidegate.server.steering import standing
from tidegate.server.wire import Json, RunId, Who, router

routes = router("open runs")


@routes.post("/open", status_code=201, response_model=documents.Summary)
def open_run(who: Who, body: documents.Opening) -> Json:
    """Opens a run that takes its calls one by one."""
    contract = who.site.offers.contract(body.contract)
    return begin(who, body, who.site.app.open, contract, body.inputs, expires=body.expires)


@routes.post("/runs/{run}/call", response_model=documents.Outcome, responses={202: {"model": documents.Outcome}})
async def call(who: Who, run_id: RunId, body: documents.Calling) -> Json:
    """Makes a call. It is safe to send again: an effect is not repeated."""
    run = await asyncio.to_thread(who.driving, run_id)
    try:
        result = await run.call_async(body.tool, body.args, key=body.key, timeout=body.timeout, patient=body.patient)
    except AlreadyDone as done:
        return Json({"status": "already_done", "step": done.step, "result": done.result})
    except Pending as pending:
        return _unmet(202, "pending", pending)
    except InDoubt as doubt:
        return _unmet(409, "in_doubt", doubt)
    except StepFailed as failed:
        return _unmet(422, "failed", failed, possibly_done=failed.possibly_done)
    except Refused:
        raise Refused(REFUSAL) from None
    return Json({"status": "succeeded", "result": result})


@routes.get("/runs/{run}/history")
def history(who: Who, run_id: RunId) -> Json:
    """The verified calls, in order."""
    return Json(who.reading(run_id).history())


@routes.get("/runs/{run}/residual")
def residual(who: Who, run_id: RunId) -> Json:
    """The obligations that are still owed. It answers for any kind of run."""
    return Json(who.reading(run_id).residual())


@routes.get("/runs/{run}/guidance")
def guidance(who: Who, run_id: RunId, limit: int = 12_000) -> Json:
    """The history and the residual as text for a prompt, of at most `limit` characters."""
    return Json(who.reading(run_id).guidance(limit))


@routes.get("/runs/{run}/tools")
def run_tools(who: Who, run_id: RunId) -> Json:
    """The tools in the run's scope."""
    return Json([described(name, tool) for name, tool in who.reading(run_id).tools().items()])


@routes.post("/runs/{run}/close", response_model=documents.Standing)
def close(who: Who, run_id: RunId, body: documents.Closing | None = None) -> Json:
    """Takes no more calls. The run fails if a required obligation is left."""
    run = who.driving(run_id)
    run.close(body and body.output, principal=who.principal)
    return standing(run)


def _unmet(code: int, status: str, outcome: Pending | InDoubt | StepFailed, **more: bool) -> Json:
    return Json({"status": status, "step": outcome.step, "error": str(outcome), "problems": [], **more}, code)
