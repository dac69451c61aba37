"""Tools that release a version. The cluster is a stand-in: a journal of what was done to it, in cluster.log."""

from pathlib import Path

from tidegate import App, Fail

app = App("runbook")

JOURNAL = Path("cluster.log")


def record(line: str) -> None:
    with JOURNAL.open("a") as journal:
        journal.write(f"{line}\n")


@app.tool(impact="operate", idempotent=True)
def scale(version: str, replicas: int) -> None:
    record(f"scale {version} to {replicas}")


@app.tool(impact="observe")
def ready_replicas(version: str) -> int:
    """One more has come up each time that it is asked."""
    record(f"poll {version}")
    since_scaling = JOURNAL.read_text().rpartition(f"scale {version} ")[2]
    return since_scaling.count(f"poll {version}\n")


@app.tool(impact="operate", idempotent=True)
def shift_traffic(version: str, percent: int) -> None:
    record(f"send {percent}% to {version}")


@app.tool(impact="observe")
def check_errors(version: str) -> None:
    if version.endswith("-broken"):
        raise Fail(f"12% of the requests to {version} fail")
