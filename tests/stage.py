"""The real kernel and scripts on a real Redis, with nothing running: the test makes each move itself, in any order."""

import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import msgspec

from tidegate.continuation.service import Continuation
from tidegate.kernel.decide import Census
from tidegate.kernel.entries import NULL, Ask, Claim, Receipt, encode
from tidegate.kernel.steps import Release
from tidegate.ledger import names
from tidegate.ledger.cache import Replica
from tidegate.ledger.fleet import Roll
from tidegate.ledger.schedule import Schedule
from tidegate.ledger.store import Ledger
from tidegate.link import Link
from tidegate.local.private import PrivateRedis
from tidegate.node import Node
from tidegate.runs import Run
from tidegate.settings import Settings
from tidegate_policies.durations import parse_duration
from tidegate_workers.preparing import Prepared, prepare

OPENING = datetime(2025, 1, 1, tzinfo=UTC)
WORKER = "worker-1"


class LostPost:
    """A broker that loses every message."""

    def send(self, hints): ...
    def send_body(self, run): ...
    def check(self): ...
    def close(self): ...

    def backlog(self, app, queue):
        return 0


class FixedLink(Link):
    def __init__(self, node):
        super().__init__(node.settings)
        self._node = node


@dataclass
class Held:
    """An attempt, as its worker holds it."""

    run: Run
    release: Release
    claim: Claim | None = None
    position: int = 0


class Stage:
    def __init__(self, app, home, url):
        self.app = app
        self.now_ms = int(OPENING.timestamp()) * 1000
        self.ledger = Ledger(url, self._tick_us)
        self.redis = self.ledger.redis
        self.node = Node(Settings(home, url), self.ledger, LostPost())

    def _tick_us(self):
        self.now_ms += 1
        return self.now_ms * 1000

    def wait(self, duration):
        self.now_ms += parse_duration(duration)

    def start(self, steps, id=None, **plan):
        return self.app.start({"steps": steps, **plan}, intent="operate", id=id)

    def state(self, run):
        """As a process that has cached nothing verifies it."""
        replica = Replica(run.ref, self.ledger, self.node.signer.keyring)
        replica.catch_up()
        return replica.state

    def lines(self, run):
        return self.redis.lrange(names.keys_of(run.ref).log, 0, -1)

    def is_due(self, run):
        keys = names.keys_of(run.ref)
        return self.redis.zscore(keys.due, keys.member) is not None

    def advance(self, run):
        self.node.coordinator.advance(run.ref)

    def recover(self, *, alive=(WORKER,)):
        """One round of a newly started continuation service, which knows of no runs but the due ones."""
        self.wait("16s")
        service = Continuation(self.node)
        for run in Schedule(self.ledger).take_due(self.now_ms):
            service.look(run, Roll(self.now_ms, []), Census(self.now_ms, set(alive)))

    def offer(self, run, step):
        return Held(run, self.state(run).offers[step])

    def prepare(self, held, app=None):
        return prepare(app or self.app, held.release.call, self.state(held.run).start.grant)

    def claim(self, held, **changes):
        """Returns the attempt, or None if the ledger turns the claim down."""
        prepared = self.prepare(held)
        assert isinstance(prepared, Prepared), prepared
        tool, release = prepared.tool, held.release
        claim = Claim(release.call.step, release.wave, secrets.token_hex(12), WORKER)
        if prepared.impact != "observe":
            declared = {"impact": prepared.impact, "window_ms": tool.window_ms, "reconcilable": bool(tool.probe)}
            claim = msgspec.structs.replace(claim, **declared, defaults=dict(prepared.bound.defaults))
        claim = msgspec.structs.replace(claim, **changes)
        claimed = self.ledger.claim(held.run.ref, release, claim)
        return claimed and Held(held.run, release, claim, claimed.position)

    def begin(self, run, step, **changes):
        held = self.claim(self.offer(run, step), **changes)
        assert held
        return held

    def receipt(self, held, outcome="done", result=None, **more):
        raw = NULL if result is None else msgspec.Raw(encode(result))
        return Receipt(held.release.call.step, held.release.name, outcome, held.claim and held.claim.nonce, raw, **more)

    def settle(self, held, outcome="done", result=None, *, seal=None, **more):
        receipt = self.receipt(held, outcome, result, **more)
        sealed = (seal or self.node.signer.seal)(held.run.ref, receipt)
        effect = held.claim is not None and held.claim.impact != "observe"
        settle = partial(self.ledger.settle, worker=WORKER, position=held.position, effect=effect)
        return settle(held.run.ref, held.release, receipt, sealed)

    def finish(self, run, step, outcome="done", result=None, **more):
        """One whole attempt, and the decisions that follow it."""
        self.settle(self.begin(run, step), outcome, result, **more)
        self.advance(run)

    def ask(self, run, step):
        """The gate wants a person's approval of the call."""
        held = self.offer(run, step)
        ask = self.prepare(held)
        assert isinstance(ask, Ask), ask
        self.settle(held, "approval", ask=ask)
        self.advance(run)


@contextmanager
def staged(app, folder):
    with PrivateRedis(folder / "redis") as redis:
        stage = Stage(app, folder / "home", redis.url)
        with app.using(FixedLink(stage.node)):
            yield stage
        stage.node.close()
