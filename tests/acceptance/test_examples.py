"""Each example does what its README says, by the very commands that are printed there."""

import json
import re
import shlex
import shutil
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def follow_readme(embedded, example):
    """Returns each `tidegate` command's output. A command exits 0 unless its comment says otherwise."""
    shutil.copytree(EXAMPLES / example, embedded.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.log"))
    readme = (embedded.folder / "README.md").read_text()
    return [
        embedded.cli(*shlex.split(command), status=int(status or 0))
        for command, status in re.findall(r"^tidegate (.*?)(?:  # exits (\d))?$", readme, re.MULTILINE)
    ]


def test_a_large_refund_waits_for_the_manager(embedded):
    small, large, own, _, waited, shown = follow_readme(embedded, "refund")

    assert json.loads(small.stdout)["cents"] == 2_500
    assert '"cents": 48000' in large.stderr
    assert "their own run" in own.stderr
    assert json.loads(waited.stdout)["cents"] == 48_000
    assert "approved by manager" in shown.stdout


def test_a_batch_behind_a_rate_limit_tolerates_its_illegible_documents(embedded):
    ran, shown, listed = follow_readme(embedded, "documents")
    failures = [f"document {number} is not legible" for number in (100, 200, 300)]

    assert json.loads(ran.stdout) == {"read": 297, "words": 297 * 250, "failures": failures}
    assert re.findall(r"^\d+ +words\[(\d+)\]", shown.stdout, re.MULTILINE) == ["99", "199", "299"]
    assert "297 succeeded" in shown.stdout
    assert "batch-1" in listed.stdout


def test_a_runbook_releases_a_sound_version_and_rolls_back_a_broken_one(embedded):
    follow_readme(embedded, "runbook")
    broken = "v3-broken"

    assert (embedded.folder / "cluster.log").read_text().splitlines() == [
        *("scale v2 to 3", *["poll v2"] * 3, "send 10% to v2", "send 100% to v2"),
        *(f"scale {broken} to 3", *[f"poll {broken}"] * 3, f"send 10% to {broken}"),
        *(f"send 0% to {broken}", f"scale {broken} to 0"),
    ]
