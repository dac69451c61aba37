"""Lists the keys of a plan and of a step, and says which of them make sense together."""

from collections.abc import Collection, Iterator

PLAN_KEYS = ("name", "description", "inputs", "steps", "output", "deadline")
KINDS = ("tool", "plan", "sleep", "signal", "approval")
# Each key of a step, with the keys of which it needs one beside it.
STEP_KEYS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(KINDS, ()),
    **dict.fromkeys(("description", "after", "if", "join", "deadline", "on_failure"), ()),
    **dict.fromkeys(("args", "for_each", "undo"), ("tool", "plan")),
    **dict.fromkeys(("retry", "timeout", "until"), ("tool",)),
    **dict.fromkeys(("concurrency", "tolerate"), ("for_each",)),
    "every": ("until",),
    "by": ("approval",),
}
UNDO_KEYS = ("tool", "args", "retry", "timeout")
RETRY_KEYS = ("attempts", "backoff")
JOINS = ("success", "no_failure", "always")

_INSTEAD = {
    "timeout": 'To limit the whole step, use "deadline".',
    "tolerate": 'To let this step fail, use "on_failure: continue".',
    "for_each": "Put this step in a child plan, and repeat that.",
}


def misplaced(keys: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yields each key that has no meaning beside the others, with the rest of a sentence about its step."""
    kinds = [key for key in keys if key in KINDS]
    for extra in kinds[1:]:
        yield extra, f'has both "{kinds[0]}" and "{extra}", but a step does one thing. Make them two steps.'
    for key in keys if kinds else ():
        partners = STEP_KEYS.get(key)
        if partners and not any(partner in keys for partner in partners):
            wanted = " or ".join(f'"{partner}"' for partner in partners)
            yield key, f'has "{key}", which goes only with {wanted}. {_INSTEAD.get(key, "Remove it.")}'
