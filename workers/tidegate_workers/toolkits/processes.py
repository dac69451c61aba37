"""Starts a program with a bare environment, in a process group that cannot outlive this process."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "TMPDIR", "TZ", "USER")
# A killed worker runs no clean-up, but its end of the guard's pipe closes however it dies.
_GUARD = 'read group || exit; read _; kill -s TERM -- "-$group" && sleep 1 && kill -s KILL -- "-$group"'


def environment(given: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    # A relative entry would let a file in the working directory stand in for a listed program.
    path = os.pathsep.join(entry for entry in os.get_exec_path() if entry.startswith("/"))
    return {**inherited, "PATH": path or os.defpath, **given}


class Child:
    """A program on three pipes. If making one raises, the program did not run."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: Path | None) -> None:
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD],
            stdin=pipe,
            stdout=nowhere,
            stderr=nowhere,
            bufsize=0,
            env={"PATH": os.defpath},
            start_new_session=True,
        )
        try:
            self.process = process = subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, env=env, cwd=cwd, start_new_session=True
            )
        except BaseException:
            self._guard.communicate()
            raise
        assert self._guard.stdin and process.stdin and process.stdout and process.stderr
        self.stdin, self.stdout, self.stderr = process.stdin, process.stdout, process.stderr
        with suppress(OSError):
            self._guard.stdin.write(b"%d\n" % process.pid)

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def end(self) -> None:
        """Kills whatever is left of the group. What it wrote can still be read."""
        if self._guard.returncode is None:
            self.send(signal.SIGKILL)
            self._guard.kill()
            self._guard.communicate()
            # A program that changed its user cannot be killed, and must not keep this thread.
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)

    def close(self) -> None:
        self.end()
        for pipe in (self.stdin, self.stdout, self.stderr):
            pipe.close()
