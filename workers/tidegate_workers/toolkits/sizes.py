"""Bounds how much a toolkit's call may read, so that its result can always be kept."""

from tidegate.errors import BadInput
from tidegate_policies.limits import MAX_VALUE_BYTES

DEFAULT_BYTES = 1_000_000
# JSON spells a control character in six bytes.
_MOST_BYTES = MAX_VALUE_BYTES // 8


def check_size(max_bytes: int) -> int:
    if type(max_bytes) is not int or not 1 <= max_bytes <= _MOST_BYTES:
        raise BadInput(f"max_bytes must be a whole number from 1 to {_MOST_BYTES:,}, not {max_bytes!r}.")
    return max_bytes
