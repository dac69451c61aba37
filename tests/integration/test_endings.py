"""Cancel, undo and resume."""

import pytest

from tests.harness import eventually
from tests.integration.workflows import act, begin, echo, ended, look, statuses, trial, undoable, world  # noqa: F401
from tidegate import BadInput, RunFailed

# ruff: noqa: F811


def test_a_cancel_withdraws_waits_and_backoffs_and_keeps_finished_results(trial, world):
    steps = {
        "done": act("done"),
        "nap": {"sleep": "1h"},
        "ask": {"approval": "Go?"},
        "backing_off": {"tool": "throttled", "args": {"after": 60}},
        "later": act("later", after="nap", join="always"),
    }
    run = begin(trial, steps)
    run.cancel(principal="ops")
    run.cancel()
    trial.advance("2h")

    with pytest.raises(RunFailed, match="cancelled by ops"):
        run.result(30)
    report = ended(run)
    assert (report["status"], report["steps"]["done"]["result"]) == ("cancelled", "done#1")
    assert sorted(world.calls) == ["done", "throttled"]


def test_a_cancelled_run_ends_only_when_its_effect_has_and_then_undoes_it(trial, world):
    gate = world.hold("slow")
    run = trial.start({"steps": {"slow": undoable("slow"), "next": act("next", after="slow")}}, intent="operate")
    eventually(lambda: world.calls)
    run.cancel()
    assert run.status() == "running"
    gate.set()

    assert ended(run)["status"] == "cancelled"
    assert (world.calls, statuses(run)["slow"]) == (["slow", "un-slow"], "undone")


def test_a_cancel_does_not_end_a_run_with_an_effect_in_doubt(trial, world):
    trial.crash("a", "before_effect")
    run = begin(trial, {"a": undoable("a")})
    run.cancel()
    trial.advance("2m")
    assert run.status() == "in_doubt"
    run.resolve("a", absent=True)

    assert ended(run)["status"] == "cancelled"
    assert world.calls == []


@pytest.mark.parametrize(("undo", "calls"), [(True, ["a", "b", "un-b", "un-a"]), (False, ["a", "b"])])
def test_a_cancel_reaches_grandchildren_and_so_does_no_undo(trial, world, undo, calls):
    inner = {"steps": {"b": undoable("b"), "wait": {"signal": "go", "after": "b"}}}
    run = begin(trial, {"a": undoable("a"), "kid": {"plan": {"steps": {"kid": {"plan": inner}}}, "after": "a"}})
    assert run.status() == "waiting"
    run.cancel(undo=undo)

    assert ended(run)["status"] == ended(trial.get(f"{run.id}:kid:kid"))["status"] == "cancelled"
    assert world.calls == calls


def test_undos_run_in_reverse_dependency_order_with_their_own_keys_and_the_steps_results(trial, world):
    world.broken.add("d")
    steps = {
        "a": act("a", undo=act("un-${result}")),
        "between": look("between", after="a"),
        "b": act("b", after="between", undo=act("un-${steps.b}")),
        "c": undoable("c", after="b", **{"if": False}),
        "d": undoable("d", after="b"),
    }
    report = ended(begin(trial, steps))

    assert world.calls == ["a", "between", "b", "un-b#1", "un-a#1"]
    assert len({key for _, key in world.keys}) == 5
    assert (report["status"], report["steps"]["a"]["status"]) == ("failed", "undone")


def test_only_the_items_that_were_done_are_undone(trial, world):
    world.broken.add("c")
    each = act("${item}", for_each=["a", "b", "c", "d"], concurrency=1, undo=act("un-${item}"), after="first")
    ended(begin(trial, {"first": undoable("first"), "each": each}))

    assert world.calls == ["first", "a", "b", "un-b", "un-a", "un-first"]


@pytest.mark.parametrize(("done", "undone"), [(True, ["un-b", "un-a"]), (False, ["un-a"])])
def test_an_undo_waits_while_a_later_effect_is_possibly_done(trial, world, done, undone):
    world.shaky.add("b")
    run = begin(trial, {"apart": undoable("apart"), "a": undoable("a"), "b": undoable("b", after="a")})
    trial.advance("2m")
    assert run.status() == "in_doubt"
    assert [name for name in world.calls if name.startswith("un-")] == ["un-apart"]
    assert any("an undo waits" in notice for notice in run.notices())
    world.calls.clear()
    run.resolve("b", done=done, absent=not done)

    assert ended(run)["status"] == "failed"
    assert world.calls == undone


def test_an_undo_waits_for_an_effect_that_is_possibly_done_in_a_grandchild(trial, world):
    world.shaky.add("b")
    middle = {"steps": {"kid": {"plan": {"steps": {"b": act("b")}}}}}
    run = begin(trial, {"a": undoable("a"), "kid": {"plan": middle, "after": "a"}})
    assert (run.status(), world.calls) == ("in_doubt", ["a", "b"])
    trial.get(f"{run.id}:kid:kid").resolve("b", done=True)

    assert ended(run)["status"] == "failed"
    assert world.calls == ["a", "b", "un-a"]


def test_an_undo_that_fails_stops_the_unwinding_visibly(trial, world):
    world.broken.add("un-b")
    run = begin(trial, {"a": undoable("a"), "b": undoable("b", after="a"), "wait": {"signal": "go", "after": "b"}})
    run.cancel()
    report = ended(run)

    assert (report["status"], world.calls) == ("failed", ["a", "b"])
    assert '"b:undo" failed: un-b is broken; NOT UNDONE: a, b' in report["error"]


def test_an_undo_that_is_lost_is_in_doubt_and_not_repeated(trial, world):
    world.broken.add("b")
    trial.crash("a:undo")
    run = begin(trial, {"a": undoable("a"), "b": act("b", after="a")})
    assert run.status() == "in_doubt"
    run.resolve("a:undo", done=True)

    assert ended(run)["steps"]["a"]["status"] == "undone"
    assert world.calls == ["a", "un-a"]


def test_a_resume_does_only_the_residual_failed_items_included(trial, world):
    world.broken.add(2)
    steps = {
        "first": act("first"),
        "each": act("${item}", for_each=[1, 2, 3], concurrency=1, after="first"),
        "last": echo("${steps.each}"),
    }
    run = begin(trial, steps, "${steps.last}")
    assert ended(run)["residual"] == ["each[1]", "each[2]", "last"]
    run.resume()
    assert ended(run)["status"] == "failed"
    world.broken.clear()
    run.resume()

    assert run.result(30) == ["1#1", "2#1", "3#1"]
    assert world.calls == ["first", 1, 2, 3]
    assert ended(run)["residual"] == []


def test_an_undone_step_is_done_again_under_a_new_key_and_what_read_it_is_read_again(trial, world):
    world.broken.add("last")
    steps = {
        "make": undoable("make"),
        "read": echo("${steps.make}"),
        "tell": act("tell", after="read"),
        "last": act("last", after="tell"),
    }
    run = begin(trial, steps, "${steps.read}")
    ended(run)
    world.broken.clear()
    run.resume()

    assert ended(run)["output"] == "make#2"
    assert world.calls == ["make", "tell", "un-make", "make", "last"]
    assert len({key for name, key in world.keys if name == "make"}) == 2


def test_a_list_that_came_from_an_undone_step_is_made_again(trial, world):
    world.broken.add("last")
    each = act("${item}", for_each="${[steps.make]}", undo=act("un-${item}"))
    run = begin(trial, {"make": undoable("make"), "each": each, "last": act("last", after="each")})
    ended(run)
    world.broken.clear()
    run.resume()

    assert ended(run)["status"] == "succeeded"
    assert world.calls == ["make", "make#1", "un-make#1", "un-make", "make", "make#2", "last"]


def test_a_resume_needs_a_possibly_done_step_resolved_first(trial, world):
    world.shaky.add("a")
    run = begin(trial, {"a": act("a"), "b": act("b", after="a")})
    ended(run)
    with pytest.raises(BadInput, match="tidegate resolve"):
        run.resume()
    run.resolve("a", done=True)
    run.resume()

    assert ended(run)["status"] == "succeeded"
    assert world.calls == ["a", "b"]


def test_a_resume_reaches_the_child_that_failed_and_the_child_that_was_stopped(trial, world):
    world.broken.add("b")
    failing = {"steps": {"a": act("a"), "nap": {"sleep": "1m", "after": "a"}, "b": act("b", after="nap")}}
    waiting = {"steps": {"c": act("c"), "go": {"signal": "go", "after": "c"}}, "output": "${steps.go}"}
    run = begin(trial, {"one": {"plan": failing}, "two": {"plan": waiting}}, "${steps.two}")
    trial.advance("1m")
    assert ended(run)["status"] == "failed"
    with pytest.raises(BadInput, match="is a child"):
        trial.get(f"{run.id}:one").resume()
    world.broken.clear()
    run.resume()
    trial.settle()
    trial.get(f"{run.id}:two").signal("go", 5)

    assert ended(run)["output"] == 5
    assert sorted(world.calls) == ["a", "b", "c"]


def test_a_planners_run_resumes_without_proposing_again(trial, world):
    world.broken.add("b")
    run = trial.start("scripted", {"rounds": [{"a": act("a")}, {"b": act("b")}]}, intent="operate")
    ended(run)
    world.broken.clear()
    run.resume()

    assert run.result(30) == {"a": "succeeded", "b": "succeeded"}
    assert world.calls == ["a", "b"]


def test_a_second_cancel_tries_a_failed_undo_again_and_a_resume_does_not_revive_cancelled_work(trial, world):
    world.broken.add("un-b")
    each = act("${item}", for_each=["b"], undo=act("un-${item}"), after="a")
    run = begin(trial, {"a": undoable("a"), "each": each, "wait": {"signal": "go", "after": "each"}})
    run.cancel()
    assert ended(run)["status"] == "failed"
    with pytest.raises(BadInput, match="tries the undo again"):
        run.resume()
    world.broken.clear()
    run.cancel()

    assert ended(run)["status"] == "cancelled"
    assert world.calls == ["a", "b", "un-b", "un-a"]


def test_a_cancel_finishes_the_unwinding_that_a_possibly_done_undo_stopped(trial, world):
    world.broken.add("c")
    world.shaky.add("un-b")
    run = begin(trial, {"a": undoable("a"), "b": undoable("b", after="a"), "c": act("c", after="b")})
    ended(run)
    with pytest.raises(BadInput, match="possibly done"):
        run.cancel()
    run.resolve("b:undo", done=True)
    run.cancel()

    assert ended(run)["status"] == "cancelled"
    assert world.calls == ["a", "b", "un-b", "un-a"]


def test_a_run_whose_output_cannot_be_made_runs_its_undos(trial, world):
    report = ended(begin(trial, {"a": undoable("a"), "b": echo({})}, "${steps.b.missing}"))

    assert (report["status"], world.calls) == ("failed", ["a", "un-a"])
    assert report["error"].startswith("output: ")


def test_an_undo_that_a_resolution_makes_owed_after_the_end_is_told_of(trial, world):
    world.shaky.add("a")
    run = begin(trial, {"a": undoable("a")})
    ended(run)
    run.resolve("a", done=True)

    assert run.notices() == [f"not undone: a; `tidegate cancel {run.id}` runs the undos that are owed"]
