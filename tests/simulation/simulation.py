"""One schedule from its seed, and the bench that schedules share: a Redis, an app, a key, and the engine's clock."""

import tempfile
import traceback
from base64 import b64encode
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache, partial
from logging import ERROR, getLogger
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from tidegate import waiting
from tidegate.admission import admit, grant_of
from tidegate.continuation import resending, service
from tidegate.coordinator import advance, sizing
from tidegate.kernel.decide import decide
from tidegate.kernel.seals import RunRef
from tidegate.keys import Signer
from tidegate.ledger import limits, names, store
from tidegate.local.private import PrivateRedis
from tidegate.settings import Settings
from tidegate_workers import attempts, calling, consulting, fibers, headers, pacing, turns

from .audit import Audit
from .callers import Opening
from .cluster import Cluster
from .oversight import Oversight
from .people import People
from .scenarios import Scenario
from .scheduler import EPOCH_US, Scheduler
from .steering import Goal, model_body
from .storage import Connection, Storage
from .terms import Governed, Terms
from .world import POLICY, World, make_app

# Checking a plan costs as much as running it, so neighbouring seeds share one.
SEEDS_PER_PLAN = 8
_FAULTY_S = 30
_LONGEST_S = 300
_MOST_STEPS = 50_000
_FAVOURITE_FAULTS = ((), (), (), ("failover",), ("crash", "false death"), ("stall", "lost reply"))
_FAVOURITE_MISHAPS = ((), (), ("fail",), ("fail", "raise", "raise after"), ("fail", "slow", "late", "hang"))
_KINDS = ("plan", "open", "plan", "governed", "plan", "goal", "plan", "open", "plan", "bound-goal", "plan")
KINDS = tuple(dict.fromkeys(_KINDS))


def kind_of(seed):
    return _KINDS[seed // SEEDS_PER_PLAN % len(_KINDS)]


class Result(NamedTuple):
    seed: int
    violation: str | None
    fingerprint: int
    tally: Counter
    story: list[str] | None

    def __str__(self):
        return f'seed {self.seed}: {self.violation}\nReplay it with: make simulate ARGS="--replay {self.seed}"'


class Simulation:
    def __init__(self, bench, seed, connection):
        self.bench = bench
        self.scheduler = Scheduler(random := Random(seed))
        self.scenario, self._start = bench.scenario(seed // SEEDS_PER_PLAN)
        self.accepted = False
        self.quick = random.random() < 0.3
        self.faults_left, self._fault_rate = random.choice((0, 1, 2, 3, 5, 8)), random.choice((0.01, 0.03, 0.08))
        self._mishaps, self._mishap_rate = random.choice((0, 1, 2, 3, 5, 8)), random.choice((0.2, 0.4, 0.7))
        # A schedule that keeps to a few kinds meets each of them several times over.
        self._favourites = {"fault": random.choice(_FAVOURITE_FAULTS), "tool": random.choice(_FAVOURITE_MISHAPS)}
        self._meddling = random.choice((0.003, 0.02, 0.06))
        self.storage = Storage(self, connection)
        self.audit = Audit(self)
        self.oversight = Oversight(self)
        self.world = World(self)
        self.cluster = Cluster(self)
        self.people = People(self)

    @property
    def elapsed_s(self):
        return (self.scheduler.now_us - EPOCH_US) / 1e6

    def fault(self, kinds, weight):
        if (
            self.faults_left
            and self.scheduler.random.random() < self._fault_rate * weight
            and self.elapsed_s < _FAULTY_S
        ):
            self.faults_left -= 1
            return self._choose("fault", kinds)
        return None

    def mishap(self, kinds):
        if self._mishaps and self.scheduler.random.random() < self._mishap_rate:
            self._mishaps -= 1
            return self._choose("tool", kinds)
        return None

    def play(self):
        scheduler, cluster = self.scheduler, self.cluster
        cluster.start()
        self.people.start(RunRef("sim", "r"), self._start)
        while not scheduler.violation:
            if scheduler.steps > _MOST_STEPS or self.elapsed_s > _LONGEST_S:
                scheduler.fail("a run is stuck", "the fleet never comes to rest")
            elif scheduler.step():
                if scheduler.steps % 2:
                    cluster.disturb()
                elif scheduler.random.random() < self._meddling and self.elapsed_s < _FAULTY_S:
                    self.people.meddle()
            elif not self._pass_time():
                self.audit.at_rest()
                if not self.people.attend():
                    self.audit.at_end()
                    return

    def _pass_time(self):
        scheduler = self.scheduler
        timer_us = scheduler.next_timer_us()
        # Asking what is due takes a trip, which a wait of a few milliseconds is not worth.
        soon = timer_us is not None and timer_us < scheduler.now_us + 25_000
        tick_us = None if soon else self.cluster.next_tick_us()
        if tick_us is not None and (timer_us is None or tick_us <= timer_us):
            scheduler.now_us = max(scheduler.now_us, tick_us)
            self.cluster.tick()
        elif timer_us is not None:
            scheduler.now_us = timer_us
        return tick_us is not None or timer_us is not None

    def _choose(self, family, kinds):
        kind = self.scheduler.random.choice([k for k in kinds if k in self._favourites[family]] or kinds)
        self.scheduler.tally[f"{family}: {kind}"] += 1
        self.scheduler.tell(f"{family.upper()}: {kind}")
        return kind


class Bench:
    def __init__(self, folder, url, connection):
        self._connection = connection
        self.simulation = None
        self._policy = folder / "policy.yaml"
        self._gates = {}
        self.app = make_app(self._policy, lambda: self.simulation.world)
        self.settings = Settings(folder, url)
        # A fixed key, so that a seed gives the same ledger byte for byte.
        (folder / "keys").mkdir()
        (folder / "keys" / "signing.key").write_bytes(b64encode(bytes(32)))
        self.signer = Signer(folder)
        self.ledger = store.Ledger(url, lambda: self.simulation.scheduler.now_us)
        self.scenario = lru_cache(maxsize=1)(self._scenario)
        connection.ask([("SCRIPT", "LOAD", s.source) for s in (*store.SCRIPTS.values(), *limits._SCRIPTS.values())])

    def run(self, seed, told=False):
        self.simulation = simulation = Simulation(self, seed, self._connection)
        scheduler = simulation.scheduler
        scenario = simulation.scenario
        scheduler.story = [f"{scenario.plan} {scenario.rounds or ''}", str(scenario.terms)] if told else None
        try:
            simulation.play()
        except Exception:
            scheduler.fail("the simulator crashed", traceback.format_exc())
        tally = scheduler.tally + Counter(schedules=1, steps=scheduler.steps)
        tally.update(f"feature: {feature}" for feature in simulation.scenario.features)
        tally.update(f"end: {state.status}" for state in simulation.audit.states()[:1])
        result = Result(seed, scheduler.violation, simulation.storage.fingerprint, tally, scheduler.story)
        scheduler.story = None
        for process in simulation.cluster.processes:
            process.bury()
        return result

    def stand_ins(self):
        """Yields (module, name, value) for all that would differ between two runs of a seed, or hide a crash."""

        def random():
            return self.simulation.scheduler.random

        def crashed(log, what, error, **about):
            self.simulation.scheduler.fail("the engine crashed", "".join(traceback.format_exception(error)))

        clock = SimpleNamespace(
            monotonic=lambda: self.simulation.elapsed_s,
            time=lambda: self.simulation.scheduler.now_us / 1e6,
            time_ns=lambda: self.simulation.scheduler.now_us * 1000,
            sleep=lambda seconds: self.simulation.scheduler.current.sleep(seconds),
        )
        for module in (attempts, calling, fibers, headers, sizing, turns, waiting):
            yield module, "time", clock
        yield attempts, "_nonces", SimpleNamespace(randbytes=lambda size: random().randbytes(size))
        yield resending, "random", SimpleNamespace(uniform=lambda low, high: random().uniform(low, high))
        yield pacing, "os", SimpleNamespace(urandom=lambda size: random().randbytes(size))
        yield headers, "log_crash", crashed
        yield service, "log_crash", crashed
        yield consulting.MODEL_CALL, "body", model_body(lambda: self.simulation)
        yield advance, "decide", self._decide
        # A traceback is slow to make, and names this machine's files.
        yield calling, "traceback", SimpleNamespace(format_exception=lambda *_: [])
        # Every tick asks each shard.
        yield names, "SHARDS", names.SHARDS[:2]

    def _decide(self, state, now_ms, census=None, news=()):
        decision = decide(state, now_ms, census, news)
        if self.simulation.scheduler.random.random() < 0.04:
            self.simulation.audit.compare(state, now_ms, census, news, decision)
        return decision

    def _scenario(self, number):
        app, grant = self.app, grant_of("clerk", "operate", None)
        kind = kind_of(number * SEEDS_PER_PLAN)
        if kind == "plan":
            scenario = Scenario(number)
            scenario.terms = Terms()
        else:
            makers = {"open": Opening, "governed": Governed, "goal": Goal, "bound-goal": partial(Goal, bound=True)}
            scenario = makers[kind](number)
        self._enact(POLICY + scenario.terms.policy())
        if not isinstance(scenario, Scenario):
            return scenario, scenario.terms.bind(app, scenario.admit(app, grant))
        checked = app.check(app.tools["think"] if scenario.plan == "think" else scenario.plan)
        return scenario, admit(checked, {}, grant, app.tools, app.gate)

    def _enact(self, policy):
        if policy not in self._gates:
            self._policy.write_text(policy)
            vars(self.app).pop("gate", None)
            self._gates[policy] = self.app.gate
        self.app.gate = self._gates[policy]


@contextmanager
def open_bench():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tg-", dir="/tmp")))
        redis = stack.enter_context(PrivateRedis(folder / "redis", "--appendonly", "no"))
        bench = Bench(folder, redis.url, stack.enter_context(closing(Connection(redis.socket))))
        stack.callback(names.keys_of.cache_clear)
        for module, name, value in bench.stand_ins():
            stack.enter_context(patch.object(module, name, value))
        names.keys_of.cache_clear()
        for log in map(getLogger, ("tidegate", "tidegate_workers")):
            stack.callback(log.setLevel, log.level)
            log.setLevel(ERROR)
        yield bench
