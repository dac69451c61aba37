"""Gathers a plan's mistakes, so that all of them are told at once."""

from collections.abc import Collection, Iterable
from typing import Any

from tidegate.plans.validation import show
from tidegate_policies.documents import Document, Where
from tidegate_policies.problems import BadInput, suggest

# A suggestion compares a word with every choice, which is quadratic in a large plan that is wrong throughout.
_MOST_SUGGESTIONS = 50


class Report:
    def __init__(self, document: Document) -> None:
        self.document = document
        self._problems = list(document.problems)
        self._suggestions = 0

    def add(self, path: Where, message: str) -> None:
        if not self.document.is_unreadable(path):
            self._problems.append(self.document.problem(path, message))

    def suggest(self, word: str, choices: Collection[str]) -> str:
        self._suggestions += len(choices) > _MOST_SUGGESTIONS
        affordable = len(choices) <= _MOST_SUGGESTIONS or self._suggestions <= _MOST_SUGGESTIONS
        return suggest(word, choices) if affordable else ""

    def mapping(self, value: Any, path: Where, subject: str, example: str) -> dict[str, Any]:
        """Returns `value` if it is a mapping, and otherwise an empty one. A key with nothing after it is no mistake."""
        if isinstance(value, dict):
            return value
        if value is not None:
            self.add(path, f"{subject} must be a mapping, such as {example}, not {show(value)}.")
        return {}

    def text(self, value: Any, path: Where, subject: str) -> str | None:
        """Returns a string, or a number or a boolean as it was typed."""
        text = value if isinstance(value, str) or value is None else self.document.typed_text(path)
        if text is None:
            self.add(path, f"{subject} must be text, not {show(value)}.")
        return text

    def unknown_keys(self, keys: Iterable[str], known: Collection[str], path: Where, subject: str) -> None:
        for key in keys:
            if key not in known:
                self.add((*path, key), f'{subject} has the unknown key "{key}".{suggest(key, known)}')

    def raise_any(self) -> None:
        if self._problems:
            raise BadInput(*sorted(dict.fromkeys(self._problems), key=lambda problem: problem.line or 0))
