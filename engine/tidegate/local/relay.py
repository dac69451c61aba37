"""Passes on what workers print through this process's `sys.stderr`, where a live view keeps it above its table."""

import os
import sys
import tempfile
from contextlib import suppress

_CHUNK = 1 << 20


class Relay:
    def __init__(self) -> None:
        # Not a pipe: if this process were killed, a print would raise in the middle of an effect.
        self.file = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._passed = 0

    def pass_on(self, *, all_of_it: bool = False) -> None:
        while text := os.pread(self.file.fileno(), _CHUNK, self._passed):
            if not all_of_it and len(text) < _CHUNK:
                text = text[: text.rfind(b"\n") + 1]
            self._passed += len(text)
            with suppress(OSError):
                sys.stderr.write(text.decode(errors="replace"))
            if not all_of_it:
                return

    def close(self) -> None:
        with self.file:
            self.pass_on(all_of_it=True)
