"""The commands that read runs and change nothing."""

import dataclasses
import sys
from pathlib import Path

from tidegate import client
from tidegate.cli.finding import app_name, found, linked
from tidegate.cli.output import FAILED, NOT_FINISHED, SUCCEEDED, emit, inert, say
from tidegate.cli.summary import describe, table
from tidegate.errors import BadInput, RunNotFound
from tidegate.evidence import Verification, verify_export
from tidegate.keys import Keyring
from tidegate.reports import instant
from tidegate.settings import Settings


def runs(app: str | None, limit: int, as_json: bool) -> None:
    with linked() as link:
        listed = [
            {"id": each.run.id, "app": each.run.app, "status": each.status, "started": instant(each.started_ms)}
            for each in client.newest(link, app_name(link, app), limit)
        ]
    if as_json:
        emit(listed)
    elif listed:
        table([list(listed[0]), *([inert(cell) for cell in row.values()] for row in listed)])
    else:
        say("There are no runs.")


def show(run_id: str, app: str | None, as_json: bool) -> None:
    with found(run_id, app) as run:
        (emit if as_json else describe)(run.show())


def export(run_id: str, app: str | None) -> None:
    with found(run_id, app) as run:
        sys.stdout.buffer.writelines(line.encode() for line in run.export())


def verify(target: str, app: str | None, keys: str | None, as_json: bool) -> int:
    verification = _verification(target, app, keys)
    status = SUCCEEDED if verification.finished else NOT_FINISHED if verification.sound else FAILED
    if as_json:
        emit(dataclasses.asdict(verification) | {"sound": verification.sound})
    elif verification.fault:
        say(f"{target}: {verification.fault}")
    else:
        extent = f"the run {verification.status}" if verification.finished else "it is sound so far, but not finished"
        say(f"{target}: {verification.entries} entries verified, frontier {verification.frontier}; {extent}")
    return status


def _verification(target: str, app: str | None, keys: str | None) -> Verification:
    if keys and not Path(keys).exists():
        raise BadInput(f"{keys}: there is no such file or folder of keys.")
    keyring = Keyring(Path(keys) if keys else Settings.from_environment().home / "keys" / "trusted")
    if app is None and Path(target).exists() and not Path(target).is_dir():
        with Path(target).open(encoding="utf-8-sig", errors="surrogateescape") as lines:
            return verify_export(lines, keyring)
    try:
        with found(target, app) as run:
            return verify_export(run.export(), keyring)
    except RunNotFound as error:
        raise error if app else RunNotFound(f"{target}: there is no such file, and {error}") from None
