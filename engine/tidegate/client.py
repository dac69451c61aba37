"""Starts and finds runs. None of it needs the tools' code."""

import secrets
from contextlib import suppress

from tidegate.admission import check_text
from tidegate.errors import BadInput, RunNotFound, Unavailable
from tidegate.kernel.entries import Start
from tidegate.kernel.seals import RunRef
from tidegate.kernel.state import request_of
from tidegate.ledger.catalog import Listed
from tidegate.ledger.store import Mark
from tidegate.link import Link
from tidegate.runs import Run


def start(link: Link, app: str, run_id: str | None, entry: Start) -> Run:
    run = RunRef(app, secrets.token_hex(8) if run_id is None else check_text("a run's id", run_id))
    node = link.node
    node.require_role("submit")
    node.require_room()
    page = node.ledger.commit(run, Mark(), entry, node.signer.seal(run, entry))
    if page.position < 0:
        _require_same(link, run, entry)
    # The run is accepted, so the continuation service will release its first wave if this cannot.
    with suppress(Unavailable):
        node.coordinator.advance(run, page=page)
    return Run(link, run)


def get(link: Link, app: str | None, run_id: str) -> Run:
    found = link.node.catalog.find(check_text("a run's id", run_id), app)
    if not found:
        raise RunNotFound(f'no run has the id "{run_id}". `tidegate runs` lists those that exist.')
    if len(found) > 1:
        apps = " and ".join(f'"{run.app}"' for run in found)
        raise BadInput(f'the apps {apps} each have a run "{run_id}". Choose one with --app.')
    return Run(link, found[0])


def newest(link: Link, app: str | None, limit: int) -> list[Listed]:
    if limit < 1:
        raise BadInput("the limit must be at least 1.")
    return link.node.catalog.newest(app, limit)


def _require_same(link: Link, run: RunRef, entry: Start) -> None:
    with link.node.replicas.hold(run) as replica:
        replica.catch_up()
        if replica.state.started_ms is None:
            raise BadInput(f'the run "{run.id}" exists, but cannot be verified here: {replica.state.stalled}')
        stored, asked = request_of(replica.state.start), request_of(entry)
    if differing := [part for part in asked if asked[part] != stored[part]]:
        raise BadInput(
            f'the run "{run.id}" already exists, with different {" and ".join(differing)}. '
            "One id names one run: choose another id."
        )
