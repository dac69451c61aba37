"""`tidegate chaos` over a plan with a fan-out, a sleep, a child and undos."""

import json

from tests.harness import call
from tidegate.chaos.standing import rests_of, seconds

TOOLS = """
@app.tool(impact="operate", idempotent=True, concurrency=4)
def put(name: str) -> str:
    if name == "broken":
        raise Fail("it is broken")
    time.sleep(0.01)
    return name
"""

EACH = call("put", name="${item}") | {"for_each": ["a", "b"], "undo": call("put", name="un-${item}")}


def chaos(embedded, steps, *options):
    embedded.deploy(TOOLS)
    path = embedded.write("plan.json", json.dumps({"steps": steps}))
    return embedded.json("chaos", path, "--intent", "operate", *options)


def test_a_rollback_after_a_sleep_and_a_child_is_whole_under_faults(embedded):
    kid = {"steps": {"nap": {"sleep": "50ms"}, "last": call("put", name="broken") | {"after": "nap"}}}
    report = chaos(
        embedded, {"each": EACH, "kid": {"plan": kid, "after": "each"}}, "--runs", 6, "--faults", 3, "--seed", 1
    )

    assert report["violations"] == []
    assert (report["runs"]["total"], report["runs"]["failed"], report["effects"]["total"]) == (12, 12, 30)


def test_a_timer_that_is_due_and_a_child_that_has_ended_are_no_reason_to_stand_still():
    def rests(waiting, now_s, ended=()):
        step = {"status": "waiting", "waiting": waiting, "history": []}
        return bool(rests_of({"status": "waiting", "steps": {"a": step}}, now_s, ended))

    timer, child = {"for": "timer", "until": "2027-01-02T10:00:00Z"}, {"for": "child", "run": "r:a"}
    due_s = seconds(timer["until"])

    assert (rests(timer, due_s - 1), rests(timer, due_s + 1)) == (True, False)
    assert (rests(child, 0), rests(child, 0, {"r:a"})) == (True, False)
