"""The routes that read runs and change nothing."""

import asyncio
import time
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated, Any

import msgspec
from fastapi import HTTPException, Query
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime

from tidegate.errors import BadInput
from tidegate.kernel.entries import RunStatus
from tidegate.server import documents
from tidegate.server.outlines import URGENCY, Snapshot
from tidegate.server.wire import Json, RunId, StepId, Who, router
from tidegate.waiting import Ending, poll

_SEARCH_S = 2.0
_EPOCH = datetime.fromtimestamp(0, UTC)

Offset = Annotated[int, Query(ge=0)]
Limit = Annotated[int, Query(ge=1, le=1000)]

routes = router("reading")


@routes.get("/runs", response_model=documents.Runs)
def runs(
    who: Who,
    status: RunStatus | None = None,
    label: Annotated[list[str] | None, Query(description="NAME=VALUE. Repeat it for more.")] = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
    children: Annotated[bool, Query(description="Whether to list child runs too.")] = True,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> Json:
    """The runs that the principal may see, the newest first."""
    labels = {name: value for name, _, value in (pair.partition("=") for pair in label or ())}
    if len(labels) != len(label or ()):
        raise BadInput("give each label once, as NAME=VALUE.")
    found: list[dict[str, Any]] = []
    ends, last_us = time.monotonic() + _SEARCH_S, 0
    for listed, glance in who.site.watch.newest(status, labels, since, until):
        # The next page is named by a time, since the last run that was looked at may be a stranger's.
        if listed.started_us < last_us and (len(found) >= limit or time.monotonic() > ends):
            until = _EPOCH + timedelta(microseconds=last_us)
            return Json({"runs": found, "next": until})
        last_us = listed.started_us
        if glance and who.sees(glance) and (children or not glance.summary["parent"]):
            found.append(glance.summary)
    return Json({"runs": found, "next": None})


@routes.get("/runs/{run}", response_model=documents.Report)
async def show(
    who: Who,
    run_id: RunId,
    wait: Annotated[float, Query(ge=0, le=300, description="First wait this many seconds for the run to end.")] = 0,
) -> Json:
    """The whole run, as `tidegate show --json` prints it."""
    if wait:
        await poll(Ending(await asyncio.to_thread(who.reading, run_id), wait).look)
    return await asyncio.to_thread(lambda: Json(who.look(run_id).report))


@routes.get("/runs/{run}/steps")
def steps(
    who: Who,
    run_id: RunId,
    of: Annotated[str | None, Query(description="List this fan-out's items, and no other steps.")] = None,
    status: Annotated[str | None, Query(pattern=f"^({'|'.join(URGENCY)})$")] = None,
    offset: Offset = 0,
    limit: Limit = 50,
) -> Json:
    """A page of steps, each with the start of its error or result."""
    snapshot = who.look(run_id, patient=True)
    every = snapshot.report["steps"]
    if of is not None and of not in snapshot.nodes:
        raise HTTPException(404, f'the run has no step "{of}".')
    among = every if of is None else snapshot.members.get(of, ())
    names = [name for name in among if status in (None, every[name]["status"])]
    return Json({"total": len(names), "steps": [_row(name, every[name]) for name in names[offset : offset + limit]]})


@routes.get("/runs/{run}/steps/{step}", response_model=documents.Step)
def step(who: Who, run_id: RunId, name: StepId) -> Json:
    """One step or item. `decide` is what the principal is asked for there, if anything."""
    snapshot = who.look(run_id, patient=True)
    asked = next((need.kind for need in who.to_decide(snapshot.glance) if need.step == name), None)
    return Json(_step(snapshot, name) | {"decide": asked})


@routes.get("/runs/{run}/steps/{step}/receipts")
def receipts(who: Who, run_id: RunId, name: StepId) -> Json:
    """The step's verified receipts, as lines of the export."""
    snapshot = who.look(run_id)
    _step(snapshot, name)
    opening = '"entry":{"kind":"receipt","step":' + msgspec.json.encode(name).decode() + ","
    lines = zip(range(snapshot.report["entries"]), who.site.app.get(run_id).export(), strict=False)
    # A result may hold the same text, but only a line's own entry comes first.
    own = [(at, line) for at, line in lines if line.startswith(opening, line.find('"entry":'))]
    return Json([msgspec.Raw(line.rstrip()) for position, line in own if position not in snapshot.unverified])


@routes.get("/runs/{run}/audit")
def audit(who: Who, run_id: RunId, offset: Offset = 0, limit: Limit = 50) -> Json:
    """A page of the run's proposals, verdicts and approvals, the oldest first."""
    events = who.look(run_id, patient=True).report["audit"]
    return Json({"total": len(events), "events": events[offset : offset + limit]})


@routes.get("/runs/{run}/export", response_class=StreamingResponse)
def export(who: Who, run_id: RunId) -> StreamingResponse:
    """The ledger as JSON Lines, which `tidegate verify` checks offline."""
    lines = who.reading(run_id).export()
    # In batches, since each part costs a change of thread.
    return StreamingResponse(iter(lambda: "".join(islice(lines, 500)), ""), media_type="application/jsonl")


@routes.get("/runs/{run}/verify")
def verify(who: Who, run_id: RunId) -> Json:
    """Checks every signature anew."""
    verification = who.reading(run_id).verify()
    return Json(asdict(verification) | {"sound": verification.sound})


def _step(snapshot: Snapshot, name: str) -> dict[str, Any]:
    found: dict[str, Any] | None = snapshot.report["steps"].get(name)
    if found is None:
        raise HTTPException(404, f'the run has no step "{name}".')
    return found


def _row(name: str, step: dict[str, Any]) -> dict[str, Any]:
    brief = step["error"] or ("" if step["result"] is None else msgspec.json.encode(step["result"]).decode())
    return {"id": name, "status": step["status"], "attempts": step["attempts"], "brief": brief[:200]}
