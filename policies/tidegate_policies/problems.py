"""Reports mistakes in what a user wrote: where, what, and what to do."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


class TidegateError(Exception):
    """The base of every error that Tidegate raises on purpose."""


@dataclass(frozen=True)
class Problem:
    message: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return f"{place}: {self.message}" if place else self.message


class BadInput(TidegateError, ValueError):
    """A plan, policy, input or setting is wrong. `problems` holds every mistake that was found."""

    def __init__(self, *problems: Problem | str) -> None:
        self.problems = [Problem(p) if isinstance(p, str) else p for p in problems]
        super().__init__(*self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a sentence to append to a message: the nearest choice, else a few of them, else nothing."""
    known = sorted(choices)
    if near := get_close_matches(word, known, n=1):
        return f' Did you mean "{near[0]}"?'
    if not known:
        return ""
    return f" Choose from: {', '.join(known[:10])}{', …' if len(known) > 10 else '.'}"
