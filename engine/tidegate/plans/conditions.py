"""Spots conditions on `status` and `errors` that can never hold. Where it is unsure, it says nothing."""

import re
from collections.abc import Callable, Iterator

STATUSES = ("succeeded", "failed", "refused", "skipped")
# What a dependency's status can be by the time that a step's condition is read.
_LET_THROUGH = {"success": {"succeeded"}, "no_failure": {"succeeded", "skipped"}}

_STEP = r"""(?:\.(\w+)|\[["']([\w-]+)["']\])"""
_STATUS_TEST = re.compile(rf"""status{_STEP}\s*([=!]=)\s*["'](\w*)["']""")
_ERROR_TEST = re.compile(rf"errors{_STEP}\s*!=\s*null")
_TOKEN = re.compile(r""""[^"]*"|'[^']*'|&&|\|\||[?()\[\]{}]""")
_HARD_TO_SPLIT = re.compile(r"""\\|//|"{3}|'{3}""")


def unknown_statuses(expression: str) -> Iterator[tuple[str, str]]:
    """Yields each step whose status is compared with a word that is no status, and that word."""
    for test in _STATUS_TEST.finditer(expression):
        alone = not re.search(r"[\w.]$", expression[: test.start()]) and not re.match(
            r"\s*[+.]", expression[test.end() :]
        )
        if alone and test[4] not in STATUSES:
            yield test[1] or test[2], test[4]


def defeated_test(expression: str, join: str, fans_out: Callable[[str], bool]) -> str | None:
    """Returns the test that keeps a condition from ever holding, because the join skips the step first."""
    if join not in _LET_THROUGH or _HARD_TO_SPLIT.search(expression):
        return None
    found = [
        next((test for test in _split(arm, "&&") if _is_defeated(test, _LET_THROUGH[join], fans_out)), None)
        for arm in _split(expression, "||")
    ]
    return found[0] if found and all(found) else None


def _is_defeated(test: str, possible: set[str], fans_out: Callable[[str], bool]) -> bool:
    if status := _STATUS_TEST.fullmatch(test):
        return status[4] in STATUSES and not any((each == status[4]) == (status[3] == "==") for each in possible)
    error = _ERROR_TEST.fullmatch(test)
    # A for_each step has a list of errors even when it succeeds. A skipped step is left to the run.
    return error is not None and possible == {"succeeded"} and not fans_out(error[1] or error[2])


def _split(expression: str, operator: str) -> list[str]:
    """Splits outside brackets and strings. Returns nothing for `a ? b : c`, which binds more loosely."""
    parts, depth, start = [], 0, 0
    for token in _TOKEN.finditer(expression):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth == 0 and token[0] == "?":
            return []
        if depth == 0 and token[0] == operator:
            parts.append(expression[start : token.start()].strip())
            start = token.end()
    return [*parts, expression[start:].strip()]
