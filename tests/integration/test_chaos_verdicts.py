"""What a campaign makes of the calls that its witness saw, and how it deals its faults."""

import pytest

from tidegate.chaos.audit import Audit
from tidegate.chaos.schedule import KINDS, deal
from tidegate.chaos.witness import Began, Ended, Pen, Seen, Witness

TIMEOUT_S = 10


def seen(at_s, how, kind="effect", key="k", args="a", window_s=0, ends_s=None):
    began = Began(f"{kind}{at_s}", at_s, 1, "r", "pay", "pay", kind, key, args, at_s + TIMEOUT_S, window_s)
    return Seen(began, how and Ended(began.id, ends_s or at_s + 0.5, how))


def audited(calls, run="succeeded", step="succeeded"):
    shown = {"tool": "pay", "status": step, "done": step == "succeeded", "history": [], "result": None}
    audit = Audit()
    audit.add({"id": "r", "status": run, "steps": {"pay": shown}}, calls, reads=())
    return audit


@pytest.mark.parametrize(
    "calls",
    [
        [seen(0, "declined"), seen(1, "returned")],
        [seen(0, None), seen(11, "absent", "probe"), seen(12, "returned")],
        [seen(0, "raised"), seen(11, "absent", "probe"), seen(12, "returned")],
        [seen(0, None), seen(1, "returned", "probe")],
        [seen(0, "returned", "read"), seen(1, "returned", "read")],
    ],
)
def test_a_call_that_the_guarantee_allows_is_no_violation(calls):
    audit = audited(calls)
    assert (audit.violations, audit.same_key) == ([], 0)


def test_the_same_idempotent_request_is_counted_apart():
    audit = audited([seen(0, "returned", window_s=60), seen(1, "returned", window_s=60)])
    assert (audit.violations, audit.effects, audit.calls, audit.same_key) == ([], 1, 2, 1)


@pytest.mark.parametrize(
    ("calls", "detail"),
    [
        ([seen(0, None), seen(1, "returned")], "nobody knew"),
        ([seen(0, "raised"), seen(1, "returned")], "nobody knew"),
        ([seen(0, None), seen(5, "absent", "probe"), seen(12, "returned")], "nobody knew"),
        ([seen(0, "returned"), seen(11, "absent", "probe"), seen(12, "returned")], "after a call that returned"),
        ([seen(0, "returned", ends_s=13), seen(11, "absent", "probe"), seen(12, "returned")], "past its deadline"),
        ([seen(0, "returned", ends_s=13), seen(12, "returned")], "nobody knew"),
        ([seen(0, "returned", ends_s=13), seen(5, "absent", "probe"), seen(12, "returned")], "nobody knew"),
        ([seen(0, None, window_s=60), seen(1, "returned", window_s=60, key="other")], "another idempotency key"),
        ([seen(0, None, window_s=60), seen(1, "returned", window_s=60, args="other")], "other arguments"),
        ([seen(0, None, window_s=60), seen(61, "returned", window_s=60)], "past its window"),
    ],
)
def test_any_other_second_call_is_a_repeat(calls, detail):
    [violation] = audited(calls).violations
    assert violation.kind == "repeated"
    assert detail in violation.detail


@pytest.mark.parametrize(
    ("calls", "run", "step", "lost"),
    [
        ([seen(0, "declined")], "failed", "succeeded", True),
        ([seen(0, "returned", "probe")], "succeeded", "succeeded", True),
        ([], "succeeded", "pending", True),
        ([], "succeeded", "skipped", False),
        ([], "in_doubt", "in_doubt", False),
    ],
)
def test_an_effect_is_lost_if_it_is_taken_for_done_and_no_call_did_it(calls, run, step, lost):
    assert [violation.kind for violation in audited(calls, run, step).violations] == ["lost"] * lost


def test_a_line_torn_by_a_kill_hides_no_other(tmp_path):
    witness = Witness(tmp_path)
    (tmp_path / "witness").write_bytes(b'\n{"type":"Ended","id":"x","res')
    witness.catch_up()
    Pen(tmp_path).write(seen(0, None).began)
    witness.catch_up()
    assert witness.calls["r"] == [seen(0, None)]


@pytest.mark.parametrize(("runs", "faults"), [(1, 40), (59, 40), (1000, 531), (5, 0)])
def test_a_seed_deals_just_what_was_asked_and_the_same_again(runs, faults):
    rounds = deal(3, runs, faults)
    kinds = [fault.kind for each in rounds for fault in each.faults]
    assert (sum(each.runs for each in rounds), len(kinds)) == (runs, faults)
    assert set(kinds) == (set(KINDS) if faults else set())
    assert rounds == deal(3, runs, faults) != deal(4, runs, faults)
