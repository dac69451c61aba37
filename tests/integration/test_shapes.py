"""Branches, joins, fan-out, polls, children and planners."""

import pytest

from tests.harness import eventually
from tests.integration.workflows import act, begin, echo, ended, look, statuses, trial, world  # noqa: F401
from tidegate import BadInput, Refused

# ruff: noqa: F811


@pytest.mark.parametrize("flag", [True, False])
def test_a_join_after_two_opposite_arms_runs_once_after_the_live_one(trial, world, flag):
    steps = {
        "flag": echo(flag),
        "yes": act("yes", **{"if": "${steps.flag}"}),
        "no": act("no", **{"if": "${!steps.flag}"}),
        "join": act("join", after=["yes", "no"], join="no_failure"),
        "strict": act("strict", after=["yes", "no"]),
    }
    report = ended(begin(trial, steps, ["${steps.yes}", "${steps.no}"]))

    assert world.calls == ["yes" if flag else "no", "join"]
    assert report["output"] == (["yes#1", None] if flag else [None, "no#1"])
    assert report["residual"] == []


def test_an_always_step_runs_in_a_failed_run_and_sees_status_and_errors(trial, world):
    world.broken.add("work")
    steps = {
        "work": act("work"),
        "next": act("next", after=["work"]),
        "report": echo(["${status.work}", "${errors.work}", "${status.next}", "${steps.work}"], join="always"),
    }
    report = ended(begin(trial, steps))

    assert report["status"] == "failed"
    assert report["steps"]["report"]["result"] == ["failed", "work is broken", "skipped", None]
    assert report["residual"] == ["work", "next"]


def test_an_always_step_waits_for_work_still_under_way_behind_a_skipped_step(trial, world):
    gate = world.hold("slow")
    steps = {
        "slow": act("slow"),
        "bad": {"approval": "Go?"},
        "middle": act("middle", after=["slow"]),
        "cleanup": act("cleanup", after=["middle"], join="always"),
    }
    run = trial.start({"steps": steps}, intent="operate")
    eventually(lambda: world.calls)
    run.reject("bad")
    assert statuses(run)["cleanup"] == "pending"
    gate.set()

    assert ended(run)["status"] == "failed"
    assert world.calls == ["slow", "cleanup"]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("if", "yes", "true or false, but is a string"),
        ("if", None, "true or false, but is null"),
        ("for_each", {"a": 1}, "must be a list, but is an object"),
        ("for_each", "abc", "must be a list, but is a string"),
    ],
)
def test_a_value_of_the_wrong_kind_fails_its_step_with_the_cause(trial, world, key, value, cause):
    report = ended(begin(trial, {"value": echo(value), "it": act("it", **{key: "${steps.value}"})}))

    assert cause in report["steps"]["it"]["error"]
    assert world.calls == []


@pytest.mark.parametrize("items", [[], [7], [3, 1, 2], [9007199254740993, "${inputs}", None]])
def test_the_step_after_a_fan_out_runs_once_and_gets_a_list_in_the_items_order(trial, items):
    plan = {
        "inputs": {"items": {"type": "array"}},
        "steps": {"each": echo("${item}", for_each="${inputs.items}"), "then": echo("${steps.each}")},
        "output": "${steps.then}",
    }
    report = ended(trial.start(plan, {"items": items}))

    assert report["output"] == items
    assert report["steps"]["then"]["attempts"] == 1


def test_a_fan_out_wider_than_a_window_runs_each_item_once(trial, world):
    items = list(range(1500))
    report = ended(begin(trial, {"each": act("${item}", for_each=items)}, "${size(steps.each)}"))

    assert report["output"] == 1500
    assert sorted(world.calls) == items
    assert len({key for _, key in world.keys}) == 1500


def test_concurrency_bounds_the_items_under_way_and_a_slow_one_holds_only_its_own_place(trial, world):
    gates = [world.hold(0), world.hold(3)]
    run = trial.start({"steps": {"each": act("${item}", for_each=list(range(6)), concurrency=2)}}, intent="operate")

    eventually(lambda: 3 in world.calls)
    assert sorted(world.calls) == [0, 1, 2, 3]
    assert run.residual() == ["each[0]", "each[3]", "each[4]", "each[5]"]
    for gate in gates:
        gate.set()
    assert ended(run)["status"] == "succeeded"


@pytest.mark.parametrize(("tolerate", "status"), [("2%", "succeeded"), ("1%", "failed"), (2, "succeeded")])
def test_a_fan_out_tolerates_exactly_its_share_of_failures(trial, world, tolerate, status):
    world.broken |= {4, 99}
    steps = {"each": act("${item}", for_each=list(range(100)), tolerate=tolerate)}
    report = ended(begin(trial, steps, {"results": "${steps.each}", "errors": "${errors.each}"}))

    assert report["status"] == status
    assert report["steps"]["each[4]"]["error"] == "4 is broken"
    if status == "succeeded":
        assert report["output"]["results"][3:6] == ["3#1", None, "5#1"]
        assert report["output"]["errors"][3:6] == [None, "4 is broken", None]
        assert report["residual"] == []


def test_no_item_starts_once_too_many_have_failed(trial, world):
    world.broken.add(1)
    report = ended(begin(trial, {"each": act("${item}", for_each=[0, 1, 2, 3], concurrency=1)}))

    assert world.calls == [0]
    assert report["residual"] == ["each[1]", "each[2]", "each[3]"]
    assert report["steps"]["each[3]"]["status"] == "skipped"


def test_an_item_in_doubt_holds_up_only_what_needs_the_whole_list(trial, world):
    trial.crash("each[1]")
    run = begin(trial, {"each": act("${item}", for_each=[0, 1, 2], concurrency=1)}, "${steps.each}")

    assert (run.status(), run.residual(), world.calls) == ("in_doubt", ["each[1]"], [0, 1, 2])
    run.resolve("each[1]", done=True, result="by hand")
    assert ended(run)["output"] == ["0#1", "by hand", "2#1"]


def test_more_items_than_the_limit_are_refused_before_any_runs(trial, world):
    plan = {"inputs": {"items": {}}, "steps": {"each": act("${item}", for_each="${inputs.items}")}}
    report = ended(trial.start(plan, {"items": [0] * 200_001}, intent="operate"))

    assert "limit of 200,000" in report["error"]
    assert world.calls == []


def test_until_polls_at_its_interval_and_holds_no_slot_between(trial, world):
    run = begin(trial, {"poll": look("health", until="${result >= 5}", every="10s")}, "${steps.poll}")

    assert (run.status(), len(world.calls)) == ("waiting", 1)
    trial.advance("25s")
    assert len(world.calls) == 3
    trial.advance("1h")
    assert ended(run)["output"] == 5


def test_a_poll_that_never_holds_fails_at_its_deadline(trial, world):
    run = begin(trial, {"poll": look("health", until="${result < 0}", every="10s", deadline="35s")})
    trial.advance("1m")

    assert "deadline of 35s passed" in ended(run)["error"]
    assert len(world.calls) == 4


CHILD = {
    "inputs": {"name": {"type": "string"}, "suffix": {"type": "string", "default": "!"}},
    "steps": {"do": act("${inputs.name}")},
    "output": "${steps.do}${inputs.suffix}",
}


def test_a_child_is_a_run_of_its_own_with_its_parents_authority(trial):
    plan = {"steps": {"kid": {"plan": CHILD, "args": {"name": "a"}}}, "output": "${steps.kid}"}
    report = ended(trial.start(plan, intent="operate", id="top", labels={"tenant": "t"}))
    child = ended(trial.get("top:kid"))

    assert (report["output"], report["steps"]["kid"]["child"]) == ("a#1!", "top:kid")
    assert (child["parent"], child["intent"], child["labels"]) == ("top", "operate", {"tenant": "t"})


def test_a_plan_whose_child_needs_more_than_its_intent_is_refused(trial):
    with pytest.raises(Refused, match=r'step "do" of .* needs intent "operate"'):
        trial.start({"steps": {"kid": {"plan": CHILD, "args": {"name": "a"}}}})
    assert trial.runs() == []


def test_a_fan_out_of_children_runs_each_once(trial, world):
    names = [f"n{index}" for index in range(150)]
    world.broken.add("n7")
    steps = {"kids": {"plan": CHILD, "for_each": names, "args": {"name": "${item}"}, "tolerate": 1}}
    report = ended(begin(trial, steps, "${steps.kids}"))

    assert report["output"] == [None if name == "n7" else f"{name}#1!" for name in names]
    assert "n7 is broken" in report["steps"]["kids[7]"]["error"]


def test_a_child_is_the_plan_that_was_stored_at_the_start(trial, tmp_path):
    child = tmp_path / "child.yaml"
    child.write_text("steps: {a: {tool: echo}}\noutput: old\n")
    parent = tmp_path / "parent.yaml"
    parent.write_text("steps:\n  go: {signal: go}\n  kid: {plan: child.yaml, after: [go]}\noutput: ${steps.kid}\n")
    first = trial.start(parent)
    child.write_text("steps: {a: {tool: echo}}\noutput: new\n")
    second = trial.start(parent)
    for run in (first, second):
        run.signal("go")

    assert (first.result(30), second.result(30)) == ("old", "new")


def test_inputs_that_do_not_fit_a_child_fail_its_step(trial, world):
    report = ended(begin(trial, {"n": echo(5), "kid": {"plan": CHILD, "args": {"name": "${steps.n}"}}}))

    assert 'input "name" must be a string' in report["error"]
    assert world.calls == []


def test_a_run_that_took_a_childs_id_is_not_taken_for_the_child(trial):
    ended(trial.start({"steps": {"a": echo()}, "output": "mine"}, id="top:kid"))
    plan = {"steps": {"kid": {"plan": CHILD, "args": {"name": "a"}}}}

    assert "another run has its id" in ended(trial.start(plan, intent="operate", id="top"))["error"]


def test_a_parent_shows_the_doubt_of_its_grandchild_and_goes_on_when_it_is_resolved(trial, world):
    middle = {"steps": {"kid": {"plan": CHILD, "args": {"name": "a"}}}, "output": "${steps.kid}"}
    trial.crash("do")
    run = begin(trial, {"middle": {"plan": middle}}, "${steps.middle}")

    assert run.status() == "in_doubt"
    trial.get(f"{run.id}:middle:kid").resolve("do", done=True, result="seen")
    assert ended(run)["output"] == "seen!"
    assert world.calls == ["a"]


def test_a_planner_loops_on_results_until_it_answers(trial):
    assert trial.start("collatz", {"start": 6}).result(30) == {"rounds": 9, "seen": [3, 10, 5, 16, 8, 4, 2, 1]}


def test_a_planner_may_be_a_child(trial):
    steps = {"each": {"plan": "collatz", "for_each": [2, 4], "args": {"start": "${item}"}}}

    assert ended(begin(trial, steps, "${steps.each.map(r, r.rounds)}"))["output"] == [2, 3]


def test_a_planner_sees_a_tolerated_failure_and_its_steps_may_read_earlier_rounds(trial, world):
    world.broken.add("a")
    rounds = [{"a": act("a", on_failure="continue"), "b": echo("b")}, {"c": act("${steps.b}")}]
    run = trial.start("scripted", {"rounds": rounds}, intent="operate")

    assert run.result(30) == {"a": "failed", "b": "succeeded", "c": "succeeded"}
    assert world.calls == ["b"]


@pytest.mark.parametrize(
    ("rounds", "cause"),
    [
        ([{"a": {"tool": "ecko"}, "b": look("b")}], 'Did you mean "echo"'),
        ([{"a": act("a"), "b": look("b")}], 'needs intent "operate"'),
        ([{"a": echo()}, {"a": look("b")}], "already"),
        ([{}], "return Answer"),
    ],
)
def test_nothing_of_a_planners_bad_proposal_runs(trial, world, rounds, cause):
    assert cause in ended(trial.start("scripted", {"rounds": rounds}))["error"]
    assert world.calls == []


def test_a_planners_inputs_are_checked_before_it_starts(trial):
    with pytest.raises(BadInput, match='input "start" must be an integer'):
        trial.start("collatz", {"start": "six"})


def test_a_result_that_a_planner_copies_into_a_step_stays_data(trial):
    text = "hi ${steps.secret}"

    assert trial.start("forwarding", {"text": text}).result(30) == {"all": {"t": text, "secret": "s", "r": text}}
