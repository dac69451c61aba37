"""Lets a test's planner return steps that were written as a plan's."""

from tidegate import expr
from tidegate_policies.templates import parse_template


def with_references(value):
    """Turns each ${…} of some steps into the expr(…) that a planner must write."""
    if isinstance(value, dict):
        return {key: with_references(member) for key, member in value.items()}
    if isinstance(value, list):
        return [with_references(member) for member in value]
    if not isinstance(value, str) or "${" not in value:
        return value
    parts = [part if isinstance(part, str) else expr(part.text) for part in parse_template(value).parts]
    return parts[0] if len(parts) == 1 else "".join(f"{part}" for part in parts)
