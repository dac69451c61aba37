"""Writes to the terminal, where a run's data stays text, and turns errors into messages and exit statuses."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from tidegate.errors import BadInput, TidegateError, TooEarly, Unavailable

SUCCEEDED, FAILED, BAD_INPUT, NOT_FINISHED, UNAVAILABLE = range(5)
_STATUSES = {BadInput: BAD_INPUT, TooEarly: NOT_FINISHED, Unavailable: UNAVAILABLE, OSError: BAD_INPUT}


def inert(text: str) -> str:
    """Spells out whatever a terminal would obey, a line break included."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def brief(value: Any, width: int = 100) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return inert(text if len(text) <= width else text[: width - 1] + "…")


def say(text: str = "") -> None:
    print("\n".join(map(inert, text.split("\n"))))


def tell(text: str) -> None:
    """Progress and errors go to stderr, so that stdout holds the result alone."""
    print("\n".join(map(inert, text.split("\n"))), file=sys.stderr, flush=True)


def emit(document: Any) -> None:
    print(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def legible(value: Any) -> str:
    """JSON that keeps its accents, and spells what a terminal would obey in JSON's own escapes."""
    lines = json.dumps(value, indent=2, ensure_ascii=False).split("\n")
    return "\n".join(
        line if line.isprintable() else "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)
        for line in lines
    )


def exit_status(run_status: str) -> int:
    return {"succeeded": SUCCEEDED, "failed": FAILED, "cancelled": FAILED}.get(run_status, NOT_FINISHED)


@contextmanager
def reporting(as_json: bool = False) -> Iterator[None]:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    except BrokenPipeError:
        raise
    except (TidegateError, OSError) as error:
        tell(str(error))
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), FAILED)
        if as_json:
            problems = [vars(problem) for problem in error.problems] if isinstance(error, BadInput) else []
            kind = {FAILED: "refused", BAD_INPUT: "bad_input", NOT_FINISHED: "too_early", UNAVAILABLE: "unavailable"}
            emit({"status": kind[status], "error": str(error), "problems": problems})
        raise typer.Exit(status) from None
    except KeyboardInterrupt:
        raise typer.Exit(NOT_FINISHED) from None
