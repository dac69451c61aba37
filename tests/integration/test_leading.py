"""A worker that has a wave to itself goes on without waiting for Redis. A wrong guess must cost nothing but time."""

import math
import threading
from dataclasses import dataclass
from typing import Annotated, Literal
from unittest.mock import Mock

import pytest
from pydantic import AfterValidator, BaseModel, Field

from tests.harness import eventually
from tests.integration.test_protocol import reader, stage  # noqa: F401
from tests.integration.workflows import PATIENCE_S, act, begin, make_app, trial, world  # noqa: F401
from tests.stage import WORKER
from tidegate import RunFailed
from tidegate.kernel.decide import decide
from tidegate.kernel.seals import RunRef
from tidegate.ledger import names
from tidegate.ledger.store import SCRIPTS
from tidegate.signatures import Signature
from tidegate_workers import attempts, turns
from tidegate_workers.fibers import Fibers
from tidegate_workers.leading import Lead

# ruff: noqa: F811

TWO = {"first": act("a"), "second": act("b", after=["first"])}
CHAIN = {f"s{n}": act(n, after=[f"s{n - 1}"] if n else []) for n in range(6)}


def drafted(stage, held, replica, ahead_us=0):
    """Folds a receipt, and returns the function that sends it."""
    receipt = stage.receipt(held, result="a")
    sealed = stage.node.signer.seal(held.run.ref, receipt)
    draft = replica.draft(sealed, stage.now_ms * 1000 + ahead_us)
    options = {"worker": WORKER, "position": held.position, "effect": True, "draft": draft}
    return lambda: stage.ledger.settle(held.run.ref, held.release, receipt, sealed, **options)


def commits(stage, replica):
    return replica.append(decide(replica.state, replica.now_ms), stage.node.signer.seal) is not None


def test_a_decision_that_rests_on_a_draft_is_recorded_once_the_receipt_is_and_not_before(stage):
    run = stage.start(TWO)
    held = stage.begin(run, "first")
    hasty, replica = reader(stage, run), reader(stage, run)
    drafted(stage, held, hasty, 1)
    send = drafted(stage, held, replica, 1)

    assert not commits(stage, hasty)
    assert not send().eventful
    assert commits(stage, replica)
    assert run.verify().sound
    assert list(stage.state(run).offers) == ["second"]


@pytest.mark.parametrize("upset", ["a cancel", "a delay", "a fast clock", "a failover", "a failover in no time"])
def test_a_receipt_that_cannot_land_as_drafted_is_recorded_and_nothing_rests_on_the_draft(stage, upset):
    run = stage.start(TWO)
    keys = names.keys_of(run.ref)
    held = stage.begin(run, "first")
    replica = reader(stage, run)
    send = drafted(stage, held, replica, {"a fast clock": 10**6, "a failover in no time": 1000}.get(upset, 1))
    if upset == "a cancel":
        run.cancel()
    elif upset == "a delay":
        stage.wait("1s")
    elif "failover" in upset:
        # As long as it was, but the claim came at another time.
        stamp, rest = stage.lines(run)[-1].split(b" ", 1)
        stage.redis.lset(keys.log, -1, b"%d %b" % (int(stamp) + 1, rest))

    assert send().eventful
    assert not commits(stage, replica)
    assert replica.state.frontier == stage.state(run).frontier
    assert replica.state.steps["first"].value == "a"
    assert replica.draft(b"", 0) is None
    assert run.verify().sound


def test_a_run_that_would_be_slow_to_read_again_is_not_drafted_on(stage):
    run = stage.start({"it": act("a", args={"name": "x" * 600_000})})
    assert reader(stage, run).draft(b"", 0) is None


@pytest.fixture
def unhurried(monkeypatch):
    """So that a busy machine does not change which way the worker goes."""
    monkeypatch.setattr(attempts, "_BRIEF_S", PATIENCE_S)
    monkeypatch.setattr(turns, "TURN_S", PATIENCE_S)
    monkeypatch.setattr("tidegate.ledger.store._LEEWAY_US", PATIENCE_S * 10**6)


def test_each_link_of_a_chain_takes_one_trip(trial, world, unhurried, monkeypatch):
    monkeypatch.setattr("tidegate.ledger.store.WATCH_MS", PATIENCE_S * 1000)  # or a stall would have a hint resent
    scripts, trips, send = {script.sha: name for name, script in SCRIPTS.items()}, [], trial._fibers._send

    def counted(commands, confirm):
        trips.append([scripts[command[1]] for command in commands if command[0] == "EVALSHA"])
        return send(commands, confirm)

    begin(trial, TWO).result(PATIENCE_S)  # Redis now has the scripts
    trial._fibers._send = counted
    run = begin(trial, CHAIN, "${steps.s5}")

    assert trips == [["take"], ["read", "claim"], *[["settle", "commit", "claim"]] * 5, ["settle", "commit"]]
    assert (run.result(PATIENCE_S), run.verify().finished) == ("5#1", True)


def test_a_cancel_during_a_step_stops_the_next_though_its_claim_was_already_made_ready(trial, world, unhurried):
    gate = world.hold(2)
    run = trial.start({"steps": CHAIN}, intent="operate")
    eventually(lambda: 2 in world.calls)
    run.cancel()
    gate.set()

    with pytest.raises(RunFailed, match="cancelled"):
        run.result(PATIENCE_S)
    assert world.calls == [0, 1, 2]
    assert (run.show()["steps"]["s2"]["status"], run.verify().finished) == ("succeeded", True)


def test_a_signal_during_a_step_repeats_and_loses_nothing(trial, world, unhurried):
    gate = world.hold(2)
    plan = {"steps": CHAIN | {"wait": {"signal": "go", "after": ["s5"]}}, "output": "${steps.wait}"}
    run = trial.start(plan, intent="operate")
    eventually(lambda: 2 in world.calls)
    run.signal("go", 7)
    gate.set()

    assert (run.result(PATIENCE_S), world.calls, run.verify().finished) == (7, list(range(6)), True)


def test_every_step_that_asks_whether_its_release_was_recorded_gets_an_answer():
    fibers, answers, done = Fibers(None), [], threading.Event()
    lead = Lead(None, fibers, None)

    def wave():
        fibers.begin(lambda: lead.open(lambda: fibers.sleep(0.001) or False))
        answers.extend(fibers.gather([lead.is_recorded] * 3))
        done.set()

    fibers.spawn(wave)
    assert done.wait(PATIENCE_S)
    assert answers == [False] * 3
    fibers.stop()


def test_an_effects_receipt_does_not_wait_for_the_next_steps_validator(world, unhurried):
    app, recorded = make_app(world), []

    def look_at_the_ledger(value):
        lines = running.link.node.catalog.lines(RunRef(app.name, "r"))
        recorded.append(sum(b'"kind":"receipt"' in line for _, line in lines))
        return value

    @app.tool(impact="observe")
    def picky(value: list[Annotated[str, AfterValidator(look_at_the_ledger)]]) -> None: ...

    with app.test() as running:
        steps = {"pay": act("a"), "then": {"tool": "picky", "args": {"value": ["${steps.pay}"]}}}
        running.start({"steps": steps}, intent="operate", id="r").result(PATIENCE_S)
    assert recorded == [1]


class Plain(BaseModel):
    metadata: dict[str, int] = {}
    cls: Literal["a", "b"] = "a"


class Hooked(BaseModel):
    def model_post_init(self, context): ...


class Made(BaseModel):
    metadata: list[int] = Field(default_factory=list)


@dataclass
class Checked:
    def __post_init__(self): ...


@pytest.mark.parametrize("kind", [Plain, Hooked, Made, Checked])
def test_any_of_the_users_code_in_a_parameters_type_is_noticed(kind):
    def tool(value: dict[str, kind | None]) -> None: ...

    assert Signature(tool).binds_in_python == (kind is not Plain)


def test_a_stopping_worker_hands_on_a_step_that_it_had_kept(trial, unhurried, monkeypatch):
    headers, sent, real = trial._handover.headers, [], attempts.prepare

    def prepare(app, call, *more):
        if call.step == "second":
            headers.slots.draining = True
            monkeypatch.setattr(trial._handover, "send", sent.extend)
        return real(app, call, *more)

    begin(trial, TWO).result(PATIENCE_S)  # Redis now has the scripts
    monkeypatch.setattr(attempts, "prepare", prepare)
    trial.start({"steps": TWO}, intent="operate")

    eventually(lambda: [hint for hint in sent if (hint.wave, hint.step) == (2, "second")])


@pytest.mark.parametrize(("closes_by", "put_off"), [(math.inf, 6), (0, 0)])
def test_a_body_is_put_off_only_beside_a_wave_that_is_about_to_close(trial, world, monkeypatch, closes_by, put_off):
    headers = trial._handover.headers
    headers.turns[RunRef(trial.name, "r")] = {Mock(closes_by=closes_by)}
    monkeypatch.setattr(headers, "nudge", Mock(wraps=headers.nudge))

    trial.start({"steps": CHAIN}, intent="operate", id="r").result(PATIENCE_S)

    assert world.calls == list(range(6))
    eventually(lambda: headers.nudge.call_count == put_off)
