"""Remembers checked plans by their content, since a service starts the same few again and again."""

import os
from collections.abc import Mapping
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec

from tidegate.plans.checked import CheckedPlan, check_plan
from tidegate.plans.schemas import ToolSchema
from tidegate_policies.limits import MAX_FILE_BYTES
from tidegate_policies.values import plain_problem

_REMEMBERED = 64


class PlanLibrary:
    def __init__(self, tools: Mapping[str, ToolSchema]) -> None:
        self._tools = tools
        self._plans: dict[bytes, CheckedPlan] = {}

    def get(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> CheckedPlan:
        key = _fingerprint(source)
        if key and (plan := self._plans.get(key)):
            return plan
        plan = check_plan(source, self._tools)
        # Asked again, because a file may have been saved while it was being checked.
        if key and key == _fingerprint(source):
            if len(self._plans) >= _REMEMBERED:
                self._plans = {}
            self._plans[key] = plan
        return plan


def _fingerprint(source: object) -> bytes | None:
    """Returns None for what is not worth remembering, or for the checker to report."""
    if not isinstance(source, str | os.PathLike):
        return None if plain_problem(source) else blake2b(msgspec.json.encode(source)).digest()
    with suppress(OSError, ValueError):
        path = Path(source)
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            return blake2b(os.fsencode(path) + b"\0" + path.read_bytes(), person=b"file").digest()
    return None
