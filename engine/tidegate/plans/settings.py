"""Reads the keys of a step that hold a plain setting: no ${…}, and nothing that depends on another step."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from tidegate.plans.keys import JOINS, RETRY_KEYS
from tidegate.plans.report import Report
from tidegate.plans.validation import show
from tidegate_policies.documents import Where
from tidegate_policies.limits import MAX_STEPS

_MOST_ATTEMPTS = 10_000
_SIGNAL = re.compile(r"\w[\w.-]{0,127}")
_PERCENTAGE = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,4})?) ?%")

Fields = dict[str, Any]  # of a StepSpec


def read_settings(body: Mapping[str, Any], path: Where, owner: str, report: Report) -> Fields:
    fields: Fields = {}
    for key, value in body.items():
        if key in _READERS:
            fields |= _READERS[key](value, (*path, key), owner, report)
    return fields


def _subject(path: Where, owner: str) -> str:
    return f'"{path[-1]}" of {owner}'


def _is_count(value: Any, least: int, most: int) -> bool:
    return type(value) in (int, float) and least <= value <= most and value == int(value)


def _duration(value: Any, path: Where, owner: str, report: Report) -> Fields:
    return {f"{path[-1]}_ms": report.duration(value, path, _subject(path, owner))}


def _retry(value: Any, path: Where, owner: str, report: Report) -> Fields:
    retry = report.mapping(value, path, _subject(path, owner), "{attempts: 5, backoff: 1s}")
    report.unknown_keys(retry, RETRY_KEYS, path, _subject(path, owner))
    fields: Fields = {}
    if _is_count(attempts := retry.get("attempts"), 1, _MOST_ATTEMPTS):
        fields["attempts"] = int(retry["attempts"])
    elif "attempts" in retry:
        rule = f"a whole number from 1 (no retry) to {_MOST_ATTEMPTS}"
        report.add((*path, "attempts"), f'"attempts" of {owner} must be {rule}, not {show(attempts)}.')
    if "backoff" in retry:
        place = (*path, "backoff")
        fields["backoff_ms"] = report.duration(retry["backoff"], place, _subject(place, owner), zero_ok=True)
    return fields


def _on_failure(value: Any, path: Where, owner: str, report: Report) -> Fields:
    if value not in ("continue", "fail"):
        report.add(path, f'{_subject(path, owner)} must be "continue" or "fail", not {show(value)}.')
    return {"tolerated": value == "continue"}


def _description(value: Any, path: Where, owner: str, report: Report) -> Fields:
    if value is not None:
        report.text(value, path, _subject(path, owner))
    return {}


def _join(value: Any, path: Where, owner: str, report: Report) -> Fields:
    if value not in JOINS:
        report.add(path, f"{_subject(path, owner)} cannot be {show(value)}.{report.suggest(str(value), JOINS)}")
    return {"join": value}


def _concurrency(value: Any, path: Where, owner: str, report: Report) -> Fields:
    if _is_count(value, 1, MAX_STEPS):
        return {"concurrency": int(value)}
    report.add(path, f"{_subject(path, owner)} must be a whole number from 1 to {MAX_STEPS:,}, not {show(value)}.")
    return {}


def _tolerate(value: Any, path: Where, owner: str, report: Report) -> Fields:
    if _is_count(value, 0, MAX_STEPS):
        return {"tolerate_count": int(value)}
    written = _PERCENTAGE.fullmatch(value) if isinstance(value, str) else None
    if written and (percent := Fraction(written[1])) <= 100:
        return {"tolerate_ppm": int(percent * 10_000)}
    advice = f" For that share, write {value * 100:g}%." if type(value) is float and 0 < value < 1 else ""
    if isinstance(value, str) and value.isdecimal():
        advice = " Write a count without quotes."
    rule = "a count of items, such as 3, or a share up to 100%, such as 2.5%"
    report.add(path, f"{_subject(path, owner)} must be {rule}, not {show(value)}.{advice}")
    return {}


def _signal(value: Any, path: Where, owner: str, report: Report) -> Fields:
    name = report.text(value, path, _subject(path, owner))
    if name is not None and not _SIGNAL.fullmatch(name):
        rule = 'a fixed name of up to 128 letters, digits, "_", "." and "-"'
        report.add(path, f"{_subject(path, owner)} must be {rule}, not {show(name)}.")
    return {"signal": name}


def _by(value: Any, path: Where, owner: str, report: Report) -> Fields:
    subject = _subject(path, owner)
    if value in (None, []):
        report.add(path, f"{subject} is empty, so nobody could approve. Name a principal, or remove it for any.")
    names = report.names(value, path, subject)
    for place, name in names:
        if "," in name:
            report.add(place, f"{subject} must be a list. Write [{name}].")
        elif not name or "${" in name:
            report.add(place, f"each entry in {subject} must be the fixed name of a principal, not {show(name)}.")
    return {"by": tuple(dict.fromkeys(name for _, name in names))}


_READERS: dict[str, Callable[[Any, Where, str, Report], Fields]] = {
    "retry": _retry,
    "timeout": _duration,
    "every": _duration,
    "deadline": _duration,
    "on_failure": _on_failure,
    "description": _description,
    "join": _join,
    "concurrency": _concurrency,
    "tolerate": _tolerate,
    "signal": _signal,
    "by": _by,
}
