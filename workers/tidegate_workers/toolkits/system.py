"""Offers tools that read the state of the host on which the worker runs."""

import os
import re
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import psutil
from pydantic import BaseModel, Field

from tidegate.errors import Fail

if TYPE_CHECKING:
    from tidegate.app import App

VULNERABILITIES = Path("/sys/devices/system/cpu/vulnerabilities")

VulnerabilityStatus = Literal["not_affected", "mitigated", "vulnerable", "unknown"]
SecretReason = Literal["name", "password_in_value", "private_key"]


class Disk(BaseModel):
    mount: str
    device: str
    filesystem: str
    read_only: bool
    total_bytes: int
    used_bytes: int
    free_bytes: int
    percent_used: float


class DiskUsage(BaseModel):
    disks: list[Disk]
    complete: bool = Field(description="False if some disks could not be read.")
    note: str | None = Field(description="What could not be read, and why.")


class Port(BaseModel):
    protocol: Literal["tcp", "udp"]
    address: str
    port: int
    loopback: bool = Field(description="True if only this host can reach it.")
    pid: int | None = Field(description="Null where the system does not show the owner.")
    process: str | None


class ListeningPorts(BaseModel):
    ports: list[Port]
    complete: bool = Field(description="False if there may be ports that this user cannot see.")
    note: str | None = Field(description="What could not be read, and why.")


class Kernel(BaseModel):
    system: str
    release: str
    version: str
    machine: str


class Vulnerability(BaseModel):
    name: str
    status: VulnerabilityStatus
    detail: str = Field(description="The kernel's own words, or why they could not be read.")


class CpuVulnerabilities(BaseModel):
    release: str
    vulnerabilities: list[Vulnerability]
    complete: bool = Field(description="False if the system offers no such data, or some could not be read.")
    note: str | None = Field(description="What could not be read, and why.")


class Secret(BaseModel):
    name: str
    reason: SecretReason


class EnvironmentSecrets(BaseModel):
    secrets: list[Secret]
    checked: int = Field(description="How many variables were looked at.")


def add_to(app: "App") -> None:
    """Registers every tool of this toolkit, as a read."""
    app.tool(impact="observe")(disk_usage)
    app.tool(impact="observe")(listening_ports)
    app.tool(impact="observe")(kernel_version)
    app.tool(impact="observe")(cpu_vulnerabilities)
    app.tool(impact="observe")(environment_secrets)


def disk_usage() -> DiskUsage:
    """Reports how full the root filesystem and each local disk are."""
    disks, problems = [], []
    try:
        mounts = {part.mountpoint: part for part in psutil.disk_partitions()}
        # A container's root is on no device, and is the one that matters most.
        mounts |= {part.mountpoint: part for part in psutil.disk_partitions(all=True) if part.mountpoint == "/"}
    except (OSError, psutil.Error) as error:
        return DiskUsage(disks=[], complete=False, note=f"The mounts could not be listed: {_why(error)}.")
    for mount, part in sorted(mounts.items()):
        if os.path.isfile(mount):  # noqa: PTH113 - Path.is_file raises where access is denied.
            continue
        try:
            usage = psutil.disk_usage(mount)
        except OSError as error:
            problems.append(f"{_text(mount)} could not be read: {_why(error)}.")
            continue
        disks.append(
            Disk(
                mount=_text(mount),
                device=_text(part.device),
                filesystem=_text(part.fstype),
                read_only="ro" in part.opts.split(","),
                total_bytes=usage.total,
                used_bytes=usage.used,
                free_bytes=usage.free,
                percent_used=usage.percent,
            )
        )
    if not mounts:
        problems.append("The system lists no mounts.")
    return DiskUsage(disks=disks, complete=not problems, note=" ".join(problems) or None)


def listening_ports() -> ListeningPorts:
    """Lists the TCP ports that are listening and the UDP ports that are bound, with their processes."""
    note = None
    try:
        sockets = [(c.type, c.status, c.laddr, c.raddr, c.pid) for c in psutil.net_connections("inet")]
    except (OSError, psutil.AccessDenied) as error:
        # macOS shows the whole table only to root, but shows users their own processes.
        note = f"The host's sockets could not be listed ({_why(error)}), so these are only this user's ports."
        sockets = [
            (c.type, c.status, c.laddr, c.raddr, process.pid)
            for process in psutil.process_iter(["net_connections"])
            for c in process.info["net_connections"] or ()
        ]
    listening = {
        (local.port, local.ip, kind): pid
        for kind, status, local, remote, pid in sockets
        if local and (status == psutil.CONN_LISTEN or (kind == socket.SOCK_DGRAM and not remote))
    }
    ports = [
        Port(
            protocol="udp" if kind == socket.SOCK_DGRAM else "tcp",
            address=address,
            port=port,
            loopback=address == "::1" or address.removeprefix("::ffff:").startswith("127."),
            pid=pid,
            process=_process_name(pid),
        )
        for (port, address, kind), pid in sorted(listening.items())
    ]
    return ListeningPorts(ports=ports, complete=note is None, note=note)


def kernel_version() -> Kernel:
    """Names the running kernel."""
    name = os.uname()
    return Kernel(
        system=_text(name.sysname),
        release=_text(name.release),
        version=_text(name.version),
        machine=_text(name.machine),
    )


def cpu_vulnerabilities(release: str) -> CpuVulnerabilities:
    """Lists the CPU vulnerabilities that the running kernel knows of. `release` must be that kernel's."""
    running = kernel_version().release
    if release != running:
        raise Fail(f'This host runs kernel "{running}" and can speak only of that one, not of "{_text(release)}".')
    found, problems = [], []
    try:
        files = sorted(VULNERABILITIES.iterdir())
    except FileNotFoundError:
        files = []
    except OSError as error:
        files = []
        problems.append(f"{VULNERABILITIES} could not be read: {_why(error)}.")
    if not files and not problems:
        problems.append("This system offers no data on CPU vulnerabilities, which does not mean that it has none.")
    for file in files:
        try:
            detail = file.read_text(encoding="utf-8", errors="backslashreplace").strip()
        except OSError as error:
            detail = f"Could not be read: {_why(error)}"
            problems.append(f"{_text(file.name)} could not be read: {_why(error)}.")
        found.append(Vulnerability(name=_text(file.name), status=_status(detail), detail=detail))
    note = " ".join(problems) or None
    return CpuVulnerabilities(release=release, vulnerabilities=found, complete=not problems, note=note)


def environment_secrets() -> EnvironmentSecrets:
    """Names the variables in the worker's environment that look like secrets. It never returns a value."""
    variables = sorted(os.environ.items())
    secrets = [Secret(name=_text(name), reason=why) for name, value in variables if (why := _secrecy(name, value))]
    return EnvironmentSecrets(secrets=secrets, checked=len(variables))


def _status(detail: str) -> VulnerabilityStatus:
    words = detail.lower().removeprefix("kvm: ")
    if words.startswith("not affected"):
        return "not_affected"
    # A mitigation may be partial, as in "Mitigation: Clear CPU buffers; SMT vulnerable".
    if "vulnerable" in words:
        return "vulnerable"
    return "mitigated" if words.startswith("mitigation") else "unknown"


_SECRET_NAME = re.compile(
    r"(PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|APIKEY|CREDENTIAL|CREDENTIALS)\d*(_|$)"
    r"|(^|_)SECRETS(_|$)|_(KEY|PASS|PWD|PAT|AUTH)(_?\d+)?$"
)
# These say where a secret is, or something about it, or are public by design.
_HARMLESS_NAME = re.compile(
    r"_(FILE|PATH|DIR|URL|URI|ENDPOINT|NAME|ID|TYPE|TTL|TIMEOUT|EXPIRY|LIMIT|LENGTH|COUNT|STORE|HELPER)$"
    r"|(PUBLIC|PUBLISHABLE|GPG|SORT|CACHE|PARTITION|PRIMARY|ROUTING|IDEMPOTENCY|CONFIG)_KEY(_?\d+)?$"
)
_HARMLESS_VALUES = {"", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null"}
_PASSWORD_IN_VALUE = re.compile(r"://[^\s/:@]*:[^\s/@]+@|password=[^\s&;]", re.IGNORECASE)


def _secrecy(name: str, value: str) -> SecretReason | None:
    if "PRIVATE KEY-----" in value:
        return "private_key"
    if _PASSWORD_IN_VALUE.search(value):
        return "password_in_value"
    if value.strip().lower() in _HARMLESS_VALUES or (value.startswith("/") and os.path.lexists(value)):
        return None
    words = re.sub(r"[^A-Z0-9]+", "_", name.upper())
    return "name" if _SECRET_NAME.search(words) and not _HARMLESS_NAME.search(words) else None


def _process_name(pid: int | None) -> str | None:
    try:
        return None if pid is None else _text(psutil.Process(pid).name())
    except psutil.Error:
        return None


def _why(error: Exception) -> str:
    if isinstance(error, PermissionError | psutil.AccessDenied):
        return "access denied"
    return _text(str(error))


def _text(raw: str) -> str:
    """Spells out what is not Unicode: Python reads such bytes as lone surrogates, which JSON cannot carry."""
    return raw.encode(errors="backslashreplace").decode()
