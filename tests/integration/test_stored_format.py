"""Every version must open, verify and finish the ledgers that earlier ones wrote."""

import json
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from tests.fixtures.dumps import finish, reopened
from tests.fixtures.record import summary
from tests.fixtures.shop import PLANS
from tidegate.evidence import verify_export
from tidegate.kernel.entries import ENDED
from tidegate.kernel.seals import FORMAT
from tidegate.keys import Keyring

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=range(1, FORMAT + 1))
def fixture(request, monkeypatch):
    path = FIXTURES / f"format-{request.param}"
    monkeypatch.chdir(path)  # the pruned run's archive is named from here
    return path


@pytest.fixture
def expected(fixture):
    return json.loads((fixture / "expected.json").read_text(encoding="utf-8"))


def test_recorded_exports_verify_with_public_keys_alone(fixture, expected):
    verified = {}
    for path in (fixture / "exports").iterdir():
        with path.open(encoding="utf-8") as lines:
            found = verify_export(lines, Keyring(fixture / "keys"))
        verified[found.id] = (found.fault, found.status, found.finished, found.frontier)

    assert verified == {
        run_id: (None, run["status"], run["status"] in ENDED, run["frontier"])
        for run_id, run in expected["recorded"].items()
    }


def test_recorded_runs_are_opened_as_they_stood_and_their_ids_stay_taken(fixture, expected, folder):
    # At a time when none is due, so that nothing moves while it is read.
    with reopened(fixture, folder, datetime.fromisoformat(expected["now"]) - timedelta(days=1), []) as trial:
        for run_id, recorded in expected["recorded"].items():
            run = trial.get(run_id)
            assert summary(run) | {"frontier": run.show()["frontier"]} == recorded
            exported = fixture / "exports" / f"{run_id.replace(':', '.')}.jsonl"
            assert "".join(run.export()).encode() == exported.read_bytes()
            if run_id in PLANS:
                again = trial.start(PLANS[run_id], intent="operate", id=run_id, labels={"tenant": "t"})
                assert again.show()["frontier"] == recorded["frontier"]
        assert {run.id for run in trial.runs(labels={"tenant": "t"})} == expected["recorded"].keys() - {"pruned"}


@pytest.mark.parametrize("days", [0, 3650])
def test_recorded_runs_finish_with_only_the_effects_still_owed_and_the_same_keys(fixture, expected, folder, days):
    effects = []
    with reopened(fixture, folder, datetime.fromisoformat(expected["now"]) + timedelta(days), effects) as trial:
        finish(trial)

        runs = [trial.get(run_id) for run_id in expected["finished"]]
        assert {run.id: summary(run) for run in runs} == expected["finished"]
        assert all(run.verify().finished for run in runs)

    # Years later the provider has forgotten the key of the claimed effect, so a person resolves it instead.
    assert sorted(effects) == [effect for effect in expected["effects"] if not days or effect[:2] != ["claimed", "it"]]
