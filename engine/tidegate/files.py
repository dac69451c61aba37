"""Writes a home's small files so that a reader, or a crash, never sees half of one."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def publish(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Writes a file that its owner alone may read. Without `replace`, the first of several writers wins."""
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileExistsError):
            (os.replace if replace else os.link)(draft, path)
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
