"""The demo's app: the system toolkit, and the few tools that turn its findings into a report."""

from collections.abc import Iterable
from pathlib import Path

import psutil

from tidegate.app import App
from tidegate_policies.impact import Impact
from tidegate_workers.toolkits import system

app = App("demo")
system.add_to(app)


def impact_of_writing(path: str) -> Impact:
    return "operate" if Path(path).resolve().parent == Path.cwd().resolve() else "override"


@app.tool(impact=impact_of_writing)
def append(path: str, text: str) -> int:
    """Adds text to a file. It is not idempotent, so a repeat would show in the file."""
    with Path(path).open("a", encoding="utf-8") as file:
        return file.write(text)


@app.tool(impact="observe")
def system_log_folder() -> str:
    """Finds where this system keeps its logs, or else its settings."""
    folders = [folder.resolve() for folder in map(Path, ("/var/log", "/etc", "/")) if folder.is_dir()]
    return str(next(folder for folder in folders if folder != Path.cwd().resolve()))


@app.tool(impact="observe")
def cpu_load(seconds: float) -> float:
    """Measures how busy the processors are, in percent, over a few seconds."""
    return psutil.cpu_percent(interval=seconds)


@app.tool(impact="observe")
def write_up(
    disk: system.DiskUsage,
    ports: system.ListeningPorts,
    cpu: system.CpuVulnerabilities,
    secrets: system.EnvironmentSecrets,
    load: float,
) -> str:
    """Words the findings as Markdown."""
    disks = (f"`{d.mount}`: {d.percent_used:g}% used, {d.free_bytes / 1e9:.1f} GB free" for d in disk.disks)
    sockets = (
        f"{p.protocol} {p.port} on `{p.address}`, by `{p.process or 'an unknown process'}`"
        + ("" if p.loopback else ", open to other hosts")
        for p in ports.ports
    )
    flaws = (f"`{v.name}`, {v.status}: {v.detail}" for v in cpu.vulnerabilities if v.status != "not_affected")
    return (
        _section("Disks", disks, disk.note)
        + _section("Listening ports", sockets, ports.note)
        + _section(f"CPU vulnerabilities that apply, of {len(cpu.vulnerabilities)} known", flaws, cpu.note)
        + _section("Secrets in the environment, by name only", (f"`{s.name}`" for s in secrets.secrets), None)
        + _section("Load", [f"The processors were {load:g}% busy."], None)
    )


def _section(title: str, items: Iterable[str], note: str | None) -> str:
    lines = [f"- {item}" for item in items] + ([f"\n{note}"] if note else [])
    return "\n".join([f"\n## {title}\n", *(lines or ["None found."]), ""])
