"""Holds a home's embedded Redis open, together with any other process that does."""

import fcntl
import hashlib
import os
import re
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Self

from tidegate.errors import Unavailable
from tidegate.local import keeper
from tidegate.local.binary import server_binary
from tidegate.local.keeper import DOOR_LOCK, HOLDERS_LOCK, KEEPER_LOCK, SERVER_LOCK, ask, try_lock
from tidegate.local.locks import lock_file

TIMEOUT_S = 30
MAX_STARTS = 2
MAX_LOG_BYTES = 1_000_000
MAX_SOCKET_PATH_BYTES = 103
_POLL_S = 0.003
_WATCH_S = 0.1
_RESTART_PAUSE_S = 0.5


class EmbeddedRedis:
    """One hold on the home's server, which runs until its last holder closes or dies.

    `url` is where the server listens, and `log` is the file that it writes to. Neither needs it to be open.
    """

    def __init__(self, home: Path) -> None:
        self._home = Path(os.path.realpath(home))
        self._data = Path(os.path.realpath(home / "redis"))
        self._address = _socket_path(self._data)
        self._hold: FileIO | None = None
        self._watcher: threading.Thread | None = None
        self._closing = threading.Event()
        self.url = f"unix://{self._address}"
        self.log = self._data / "server.log"

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def open(self) -> None:
        """Returns once the server answers with its data loaded, or raises `Unavailable`. Does nothing if open."""
        if self._hold and not self._hold.closed:
            return
        self._binary = server_binary()
        self._watcher = None
        self._closing = threading.Event()
        try:
            self._make_folders()
            with self._door():
                self._hold = lock_file(self._data / HOLDERS_LOCK)
                fcntl.flock(self._hold, fcntl.LOCK_SH)
            self._await_server()
            watcher = threading.Thread(target=self._watch, name="tidegate-embedded-redis", daemon=True)
            watcher.start()
            self._watcher = watcher
        except BaseException as error:
            with suppress(OSError, Unavailable):
                self.close()
            if isinstance(error, OSError):
                raise Unavailable(
                    f"The embedded Redis cannot run in {self._home}: {error}. "
                    "Set TIDEGATE_HOME to a folder of your own on a local disk."
                ) from error
            raise

    def close(self) -> None:
        """Lets go. The last holder also waits until the server and its keeper are gone. Does nothing if closed."""
        if not self._hold or self._hold.closed:
            return
        with self._hold:
            self._closing.set()
            if self._watcher:
                self._watcher.join()
        deadline = time.monotonic() + TIMEOUT_S
        # With the home deleted, the keeper stops by itself.
        with suppress(FileNotFoundError):
            while self._is_stopping():
                if time.monotonic() > deadline:
                    raise self._failure(f"did not stop within {TIMEOUT_S} seconds")
                time.sleep(_POLL_S)

    def _make_folders(self) -> None:
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Whoever owns the home can swap the folders in it. Root can anyway, and often owns a mounted volume.
        if self._home.stat().st_uid not in (os.geteuid(), 0):
            raise Unavailable(f"{self._home} belongs to another user. Set TIDEGATE_HOME to a folder of your own.")
        _make_private(self._data)

    @contextmanager
    def _door(self) -> Iterator[None]:
        deadline = time.monotonic() + TIMEOUT_S
        with lock_file(self._data / DOOR_LOCK) as door:
            while not try_lock(door.fileno()):
                if time.monotonic() > deadline:
                    raise self._failure(f"is blocked by a process that holds {DOOR_LOCK}, and may be suspended")
                time.sleep(_POLL_S)
            yield

    def _await_server(self) -> None:
        # Before the first question, lest another user's socket answer it.
        _make_private(self._address.parent)
        deadline = time.monotonic() + TIMEOUT_S
        starts = 0
        while True:
            with lock_file(self._data / KEEPER_LOCK) as lock:
                if try_lock(lock.fileno()):
                    if starts == MAX_STARTS:
                        raise self._failure("did not start")
                    self._start_keeper(lock)
                    starts += 1
            # Some versions answer PING while they load, but none answers a read.
            reply = ask(self._address, b"EXISTS ready")
            if reply.startswith(b":"):
                return
            if reply.startswith(b"-LOADING"):
                deadline = time.monotonic() + TIMEOUT_S
            if time.monotonic() > deadline:
                raise self._failure(f"did not answer within {TIMEOUT_S} seconds")
            time.sleep(_POLL_S)

    def _watch(self) -> None:
        """Starts a new keeper, and so a new server, whenever either has died."""
        while not self._closing.wait(_WATCH_S):
            started = False
            # A full disk or a lack of descriptors may pass, and meanwhile clients report that Redis is unreachable.
            with suppress(OSError, Unavailable), lock_file(self._data / KEEPER_LOCK) as lock:
                if started := try_lock(lock.fileno()):
                    self._start_keeper(lock)
            if started:
                self._closing.wait(_RESTART_PAUSE_S)

    def _is_stopping(self) -> bool:
        """Tells whether a process is left that no holder needs."""
        with self._door(), lock_file(self._data / HOLDERS_LOCK) as holders:
            if not try_lock(holders.fileno()):
                return False
            with lock_file(self._data / KEEPER_LOCK) as lock, lock_file(self._data / SERVER_LOCK) as server:
                if not try_lock(lock.fileno()):
                    return True
                if try_lock(server.fileno()):
                    return False
                # The server has outlived its keeper. A new one will find no holders, and stop it.
                self._start_keeper(lock)
                return True

    def _start_keeper(self, lock: FileIO) -> None:
        _make_private(self._address.parent)
        with self.log.open("ab") as log:
            if log.tell() > MAX_LOG_BYTES:
                log.truncate(0)
            subprocess.run(
                [sys.executable, "-I", "-S", keeper.__file__, self._binary, self._address],
                cwd=self._data,
                stdin=lock,
                stdout=log,
                stderr=log,
                # Out of reach of the terminal's Ctrl-C and hang-up.
                start_new_session=True,
            )

    def _failure(self, what: str) -> Unavailable:
        message = f"The embedded Redis in {self._data} {what}."
        with suppress(OSError):
            if lines := self.log.read_text(encoding="utf-8", errors="replace").splitlines()[-8:]:
                message += "\n  ".join([f" The end of {self.log}:", *lines])
        return Unavailable(message)


def _socket_path(data: Path) -> Path:
    """Returns a path that fits a socket's address and needs no quoting in a URL."""
    beside = data / "redis.sock"
    if re.fullmatch(r"[A-Za-z0-9/._-]+", str(beside)) and len(str(beside)) <= MAX_SOCKET_PATH_BYTES:
        return beside
    # Not TMPDIR: processes that share a home must agree on the path, whatever their environments.
    return Path(f"/tmp/tidegate-{os.geteuid()}") / f"{hashlib.sha256(bytes(data)).hexdigest()[:32]}.sock"


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise Unavailable(
            f"{folder} is a link or belongs to another user, so the embedded Redis would not be yours alone. "
            "Remove it, or set TIDEGATE_HOME to a folder of your own with a short, plain path."
        )
    if stat.S_IMODE(found.st_mode) != 0o700:
        folder.chmod(0o700)
