"""The commands by which a person decides something in a run."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tidegate import pruning
from tidegate.cli.finding import app_name, found, linked
from tidegate.cli.output import emit, say
from tidegate.deciding import NO_RESULT
from tidegate.errors import BadInput
from tidegate.runs import Run
from tidegate_policies.durations import parse_duration
from tidegate_policies.values import without_repeats


def decide(run_id: str, app: str | None, as_json: bool, done: str, verb: Callable[[Run], None]) -> None:
    """Records a word, and says how the run stands. It waits for nothing that follows."""
    with found(run_id, app) as run:
        verb(run)
        if as_json:
            emit(run.show())
            return
        status, notices = run.status(), run.notices()
    say(f"{done}; the run's status is {status}.")
    if status == "running":
        say(f"`tidegate wait {shlex.quote(run_id)}` follows it to its end.")
    else:
        for notice in notices:
            say(notice)


def resolve(
    run_id: str, app: str | None, step: str, done: bool, result: str | None, absent: bool, principal: str, as_json: bool
) -> None:
    if done == absent or (absent and result is not None):
        raise BadInput("give either --done, with --result if the tool returns one, or --absent.")
    value = NO_RESULT if result is None else _json("--result", result)
    said = f'step "{step}" is recorded as {"done" if done else "absent"}'
    decide(
        run_id,
        app,
        as_json,
        said,
        lambda run: run.resolve(step, done=done, result=value, absent=absent, principal=principal),
    )


def signal(run_id: str, app: str | None, name: str, data: str | None, principal: str, as_json: bool) -> None:
    value = None if data is None else _json("--data", data)
    decide(
        run_id,
        app,
        as_json,
        f'the signal "{name}" is recorded',
        lambda run: run.signal(name, value, principal=principal),
    )


def prune(older_than: str, folder: str | None, app: str | None, as_json: bool) -> None:
    try:
        age_ms = parse_duration(older_than)
    except ValueError as error:
        raise BadInput(f"--older-than: {error}") from None
    with linked() as link:
        archive = Path(folder) if folder else link.settings.home / "archive"
        pruned = pruning.prune(link.node, age_ms, archive, app_name(link, app))
    if as_json:
        kept = [{"id": run.id, "app": run.app, "reason": reason} for run, reason in pruned.kept.items()]
        emit({"pruned": [run._asdict() for run in pruned.archived], "kept": kept, "archive": str(archive.absolute())})
        return
    for run, reason in pruned.kept.items():
        say(f"kept {run.id}: {reason}")
    say(f"{len(pruned.archived):,} run{'s' * (len(pruned.archived) != 1)} archived to {archive}, and freed in Redis.")


def _json(option: str, text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{option} is not JSON ({error}). Text needs its own quotes, as in '\"sent\"'.") from None
