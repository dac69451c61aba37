"""The worker's side of its lease: starts the pulse process, keeps it running, and tells it of changes."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import msgspec

from tidegate.ledger.fleet import Member


class Lease:
    def __init__(self, url: str, member: Member) -> None:
        self._url = url
        self._member = member
        self._lock = threading.Lock()
        self._ending = False
        self.held = threading.Event()
        self._pulse = self._spawn()
        threading.Thread(target=self._keep, name="tidegate-lease", daemon=True).start()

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
