"""Logging that never holds arguments, results or tools' error texts."""

import logging
import traceback


def log_crash(log: logging.Logger, what: str, error: BaseException) -> None:
    """Logs where an error was raised but not its text, which may quote a run's data."""
    log.error("%s: %s\n%s", what, type(error).__name__, "".join(traceback.format_tb(error.__traceback__)).rstrip())


def log_to_stderr(level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    # Celery's own lines quote messages, which anyone who can reach the broker may write.
    quiet = logging.CRITICAL
    for name, least in (("tidegate", level), ("tidegate_workers", level), ("celery", quiet), ("kombu", quiet)):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(least)
