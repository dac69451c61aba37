"""Runs one embedded Redis server, and stops it once nobody holds it.

This is a program of its own, which imports only the standard library so that it starts quickly. It runs in the data
folder, where four files are locked with `flock`, which the kernel releases however a process ends:

    holders.lock   shared by every process that has the server open
    door.lock      held to join or count the holders, and by a keeper from its decision to stop until it is gone
    keeper.lock    the keeper's stdin: there is one keeper at most
    server.lock    the server's stdin: there is one server on these files at most, even with no keeper

A keeper ends when its server does. Any holder that finds `keeper.lock` free starts the next.
"""

import ctypes
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

HOLDERS_LOCK = "holders.lock"
DOOR_LOCK = "door.lock"
KEEPER_LOCK = "keeper.lock"
SERVER_LOCK = "server.lock"

POLL_S = 0.05
STOP_TIMEOUT_S = 10
NO_SOCKET_TIMEOUT_S = 5
_PR_SET_PDEATHSIG = 1

SETTINGS = {
    "port": "0",
    "unixsocketperm": "700",
    "dir": ".",
    "appendonly": "yes",
    "appendfsync": "always",
    "save": "",
    "maxmemory-policy": "noeviction",
}


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def ask(address: Path, command: bytes) -> bytes:
    """Returns the start of the server's reply, or nothing if it gives none."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        try:
            connection.connect(str(address))
            connection.sendall(command + b"\r\n")
            return connection.recv(256)
        except OSError:
            return b""


class Keeper:
    def __init__(self, binary: str, address: Path) -> None:
        self._binary = binary
        self._address = address
        self._door, self._holders, self._server_lock = (
            os.open(name, os.O_RDWR | os.O_CREAT, 0o600) for name in (DOOR_LOCK, HOLDERS_LOCK, SERVER_LOCK)
        )
        self._server: subprocess.Popen[bytes] | None = None

    def keep(self) -> None:
        seen_at = time.monotonic()
        while os.fstat(self._holders).st_nlink:
            if self._abandoned():
                self._stop()
                return
            if self._server is None:
                # The server of a killed keeper may still be running: it serves until it ends.
                if try_lock(self._server_lock):
                    self._start()
                    seen_at = time.monotonic()
            elif self._server.poll() is not None:
                print(f"The server ended with status {self._server.returncode}.", flush=True)
                return
            elif self._address.exists():
                seen_at = time.monotonic()
            elif time.monotonic() > seen_at + NO_SOCKET_TIMEOUT_S:
                # Something swept the socket away, and only a new server can make another.
                self._server.terminate()
            time.sleep(POLL_S)
        if self._server:
            # The home was deleted. A clean stop would remove the socket, which may by now be a new home's.
            self._server.kill()
            self._server.wait()

    def _abandoned(self) -> bool:
        """Tells whether the last holder has gone, and if so keeps the door shut."""
        if not try_lock(self._door):
            return False
        if try_lock(self._holders):
            return True
        fcntl.flock(self._door, fcntl.LOCK_UN)
        return False

    def _start(self) -> None:
        self._address.unlink(missing_ok=True)
        settings = {**SETTINGS, "unixsocket": str(self._address)}
        keeper = os.getpid()
        self._server = subprocess.Popen(
            [self._binary, *(word for name, value in settings.items() for word in (f"--{name}", value))],
            stdin=self._server_lock,
            # The server refuses to start under a locale that is not installed.
            env={**os.environ, "LC_ALL": "C"},
            preexec_fn=lambda: _end_with(keeper),
        )

    def _stop(self) -> None:
        deadline = time.monotonic() + STOP_TIMEOUT_S
        while not self._stopped() and time.monotonic() < deadline:
            # The command also reaches a server that is not our child; the signal, one that is not listening.
            ask(self._address, b"SHUTDOWN NOSAVE")
            if self._server:
                self._server.terminate()
            time.sleep(0.002)
        if self._server:
            # Every acknowledged write is on the disk already.
            self._server.kill()
            self._server.wait()

    def _stopped(self) -> bool:
        return self._server.poll() is not None if self._server else try_lock(self._server_lock)


def _end_with(parent: int) -> None:
    """On Linux, has the kernel stop this process when its parent dies, even if no holder is left to notice."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    if os.getppid() != parent:
        os._exit(1)


if __name__ == "__main__":
    # The holder that started the keeper may leave first, and so cannot be the one to reap it.
    if os.fork() == 0:
        os.umask(0o077)
        try:
            Keeper(sys.argv[1], Path(sys.argv[2])).keep()
        except OSError as error:
            print(f"The server could not be run: {error}", flush=True)
    os._exit(0)
