"""Finds the program that the embedded Redis runs, and fetches one where the PATH has none."""

import fcntl
import platform
import shutil
import subprocess
import sys
from io import FileIO
from pathlib import Path

from platformdirs import user_cache_path

from tidegate.errors import Unavailable
from tidegate.local.locks import lock_file

FETCH_TIMEOUT_S = 600
_FETCH = Path(__file__).with_name("fetch.py")


def server_binary() -> Path:
    """Returns `redis-server` or `valkey-server` from the PATH, else conda-forge's Valkey from the user's cache."""
    for name in ("redis-server", "valkey-server"):
        if found := shutil.which(name):
            return Path(found).absolute()
    # Machines of different kinds may share one home folder.
    prefix = user_cache_path("tidegate").absolute() / f"valkey-{sys.platform}-{platform.machine()}"
    binary = prefix / "bin" / "valkey-server"
    if binary.exists():
        return binary
    try:
        prefix.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lock_file(prefix.parent / "fetch.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not binary.exists():
                _fetch(prefix, lock)
    except OSError as error:
        raise _not_fetched(str(error)) from error
    return binary


def _fetch(prefix: Path, lock: FileIO) -> None:
    print(f"No Redis on the PATH: fetching Valkey from conda-forge, once, into {prefix}", file=sys.stderr, flush=True)
    try:
        # The child holds the lock too, as its stdin: if this process is killed, no second fetch starts beside it.
        child = subprocess.run(
            [sys.executable, "-P", _FETCH, prefix], stdin=lock, capture_output=True, timeout=FETCH_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise _not_fetched(f"it took more than {FETCH_TIMEOUT_S} seconds") from None
    if child.returncode != 0:
        said = " ".join(child.stderr.decode(errors="replace").split())
        raise _not_fetched(said[-500:] or f"the fetch ended with status {child.returncode}")


def _not_fetched(reason: str) -> Unavailable:
    return Unavailable(
        f"There is no Redis on the PATH, and Valkey could not be fetched from conda-forge: {reason}\n"
        "Try again with a network (behind a proxy, set HTTPS_PROXY and SSL_CERT_FILE), "
        "install redis-server or valkey-server, or set TIDEGATE_REDIS_URL to a Redis that is running."
    )
