"""Opens lock files that no child process inherits, whether it is started by `exec` or by a bare `fork`."""

import os
import threading
from io import FileIO
from pathlib import Path
from weakref import WeakSet

_files: WeakSet[FileIO] = WeakSet()
_not_forking = threading.RLock()


def lock_file(path: Path) -> FileIO:
    """Opens the file, unlocked. In a forked child it reads as closed."""
    with _not_forking:
        file = FileIO(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600))
        _files.add(file)
    return file


def _close_in_child() -> None:
    # An flock lasts until the last copy of its descriptor closes, so a child's copy would outlive a killed parent.
    for file in _files:
        file.close()
    _not_forking.release()


os.register_at_fork(before=_not_forking.acquire, after_in_parent=_not_forking.release, after_in_child=_close_in_child)
