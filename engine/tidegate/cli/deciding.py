"""The commands by which a person decides something in a run."""

import shlex
from typing import Any

import msgspec

from tidegate.cli.finding import found
from tidegate.cli.output import emit, say
from tidegate.errors import BadInput
from tidegate.resolving import NO_RESULT


def resolve(
    run_id: str, app: str | None, step: str, done: bool, result: str | None, absent: bool, principal: str, as_json: bool
) -> None:
    if done == absent or (absent and result is not None):
        raise BadInput("give either --done, with --result if the tool returns one, or --absent.")
    value = NO_RESULT if result is None else _json("--result", result)
    with found(run_id, app) as run:
        run.resolve(step, done=done, result=value, absent=absent, principal=principal)
        report = run.show()
    if as_json:
        emit(report)
        return
    say(f'step "{step}" is recorded as {"done" if done else "absent"}; the run\'s status is {report["status"]}.')
    if report["status"] == "running":
        say(f"`tidegate wait {shlex.quote(run_id)}` follows it to its end.")


def _json(option: str, text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{option} is not JSON ({error}). Text needs its own quotes, as in '\"sent\"'.") from None
