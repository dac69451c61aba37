"""The servers that engines keep their runs in. Each is new, is reachable from this host alone, and gives its URL."""

import os
import pwd
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.driver import PATIENCE_S
from benchmarks.installing import server_prefix
from tidegate.local.private import PrivateRedis

_UNLIMITED = 1_000_000
_TEMPORAL = {
    "system.enableActivityEagerExecution": "true",
    # More partitions only spread one host's pollers thin.
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    "frontend.namespaceRPS": _UNLIMITED,
    # At the default of 20 a second, each workflow task of a lone run waits 50 ms for its turn.
    "history.transferProcessorMaxPollRPS": _UNLIMITED,
    "frontend.namespaceCount": _UNLIMITED,
    "admin.matchingNamespaceToPartitionDispatchRate": _UNLIMITED,
    "admin.matchingNamespaceTaskqueueToPartitionDispatchRate": _UNLIMITED,
    **{
        f"{service}.{limit}": _UNLIMITED
        for service in ("frontend", "history", "matching")
        for limit in ("rps", "persistenceMaxQPS")
    },
}
# fsync and synchronous_commit stay on.
_POSTGRES = {"listen_addresses": "", "max_connections": 200, "shared_buffers": "256MB", "jit": "off"}
_THEIRS = ("OTEL_", "TIDEGATE_", "BENCH_", "CELERY_", "TEMPORAL_", "DBOS", "LANGSMITH_", "LANGCHAIN_", "PG")


def environment() -> dict[str, str]:
    """Without whatever would point an engine at another server, a proxy or a collector."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_THEIRS) and not name.lower().endswith("_proxy")
    }
    return kept | {"LANGSMITH_TRACING": "false", "TEMPORAL_VERSION_CHECK_DISABLED": "1", "C_FORCE_ROOT": "1"}


@contextmanager
def durable_redis(folder: Path) -> Iterator[str]:
    with PrivateRedis(folder / "redis") as redis:
        yield redis.url


@contextmanager
def volatile_redis(folder: Path) -> Iterator[str]:
    with PrivateRedis(folder / "redis", "--appendonly", "no") as redis:
        yield redis.url


@contextmanager
def temporal(folder: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    program = [server_prefix("temporalio-cli") / "bin" / "temporal", "--disable-config-file", "--log-level", "error"]
    command = [*program, "server", "start-dev", "--headless", "--ip", host, "--port", str(port)]
    command += [f"--dynamic-config-value={name}={value}" for name, value in _TEMPORAL.items()]
    with _serving(command, folder, "Temporal Server:", signal.SIGKILL):
        yield f"{host}:{port}"


@contextmanager
def postgres(folder: Path) -> Iterator[str]:
    programs, account = server_prefix("postgresql") / "bin", {}
    # Not inside `folder`, which only this user may enter.
    with tempfile.TemporaryDirectory(prefix="tg-") as data:
        if os.geteuid() == 0:  # as whom Postgres refuses to run
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(data, nobody.pw_uid, nobody.pw_gid)
        initdb = [programs / "initdb", "--no-sync", "--no-locale", "--no-data-checksums", "--encoding=UTF8"]
        initdb += ["--auth=trust", "--username=bench", data]
        done = subprocess.run(initdb, cwd=data, env=environment(), capture_output=True, text=True, **account)
        if done.returncode:
            raise SystemExit(f"Postgres could not make a database:\n{done.stderr}")
        command = [programs / "postgres", "-D", data, "-k", data, *(f"--{k}={v}" for k, v in _POSTGRES.items())]
        # After SIGKILL it would leave its shared memory behind.
        with _serving(command, folder, "ready to accept connections", signal.SIGQUIT, cwd=data, **account):
            yield f"postgresql://bench@/postgres?host={data}"


@contextmanager
def _serving(command: list[Any], folder: Path, ready: str, stop: int, **options: Any) -> Iterator[None]:
    log = folder / "server.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, env=environment(), stdout=output, stderr=output, **options) as process,
    ):
        try:
            ends = time.monotonic() + PATIENCE_S
            while ready not in (said := log.read_text(errors="replace")):
                if process.poll() is not None or time.monotonic() > ends:
                    raise SystemExit(f"{command[0].name} did not start:\n{said[-2000:]}")
                time.sleep(0.02)
            yield
        finally:
            process.send_signal(stop)
