"""The stated limits. Past one, the work is refused at once with the limit's name."""

MAX_FILE_BYTES = 16 * 1024 * 1024
MAX_VALUE_BYTES = 16 * 1024 * 1024
MAX_NESTING = 64
MAX_STEPS = 200_000
MAX_CHILD_DEPTH = 16
