"""The worker's side of its lease: starts the pulse process, keeps it running, and tells it of changes."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import msgspec

from tidegate.ledger.fleet import Member

GRACE_S = 30.0


class Lease:
    def __init__(self, url: str, member: Member) -> None:
        self._url = url
        self._member = member
        self._lock = threading.Lock()
        self._ending = False
        self._busy_until = 0.0
        self.held = threading.Event()
        self._pulse = self._spawn()
        threading.Thread(target=self._keep, name="tidegate-lease", daemon=True).start()
        threading.Thread(target=self._beat, name="tidegate-beat", daemon=True).start()

    def expect(self, deadline: float) -> None:
        """A call is about to begin, and has the right to hold the GIL until its deadline."""
        if deadline > self._busy_until:
            # With some slack, so that most calls need not write to the pulse.
            self._busy_until = deadline + 1
            self._promise()

    def announce(self, **changes: object) -> None:
        with self._lock:
            member = msgspec.structs.replace(self._member, **changes)
            if member != self._member:
                self._member = member
                _tell(self._pulse, msgspec.json.encode(member))

    def end(self) -> None:
        with self._lock:
            self._ending = True
            assert self._pulse.stdin
            self._pulse.stdin.close()
            try:
                self._pulse.wait(2)
            except subprocess.TimeoutExpired:
                self._pulse.kill()
                self._pulse.wait()

    def _beat(self) -> None:
        while not self._ending:
            self._promise()
            time.sleep(1)

    def _promise(self) -> None:
        with self._lock:
            _tell(self._pulse, b"%.1f" % (max(0, self._busy_until - time.monotonic()) + GRACE_S))

    def _spawn(self) -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-P", "-m", "tidegate_workers.pulse", str(os.getpid())]
        pulse = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        # Not as an argument, where any user of the host could read the password.
        _tell(pulse, self._url.encode())
        _tell(pulse, msgspec.json.encode(self._member))
        return pulse

    def _keep(self) -> None:
        while True:
            assert self._pulse.stdout
            if self._pulse.stdout.read(1):
                self.held.set()
            else:
                time.sleep(1)
            self._pulse.stdout.read()
            with self._lock:
                if self._ending:
                    return
                self._pulse.wait()
                self._pulse = self._spawn()


def _tell(pulse: "subprocess.Popen[bytes]", line: bytes) -> None:
    assert pulse.stdin
    with suppress(BrokenPipeError, ValueError):
        pulse.stdin.write(line + b"\n")
