"""Remembers checked plans by their content, since a service starts the same few again and again."""

import os
from collections.abc import Mapping
from hashlib import blake2b

import msgspec

from tidegate.plans.checked import CheckedPlan, check_plan
from tidegate.plans.schemas import ToolSchema
from tidegate.plans.sources import PlanSource, as_data, fingerprint
from tidegate_policies.values import plain_problem

_REMEMBERED = 64


class PlanLibrary:
    def __init__(self, tools: Mapping[str, ToolSchema]) -> None:
        self._tools = tools
        self._plans: dict[str | bytes, CheckedPlan] = {}

    def get(self, source: PlanSource) -> CheckedPlan:
        source = as_data(source)
        key = _key(source)
        if key and (plan := self._plans.get(key)) and _is_current(plan):
            return plan
        plan = check_plan(source, self._tools)
        # Asked again, because a file may have been saved while it was being checked.
        if key and _is_current(plan):
            if len(self._plans) >= _REMEMBERED:
                self._plans = {}
            self._plans[key] = plan
        return plan


def _key(source: object) -> str | bytes | None:
    """Returns None for what the checker is to report."""
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    return None if plain_problem(source) else blake2b(msgspec.json.encode(source)).digest()


def _is_current(plan: CheckedPlan) -> bool:
    return all(known is not None and fingerprint(path) == known for path, known in plan.files.items())
