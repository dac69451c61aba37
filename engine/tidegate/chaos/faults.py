"""Commits each kind of fault on a rig. A fault is a generator that yields while it waits, so that several overlap."""

import signal
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from tidegate.chaos.orders import Mishap, Tamper
from tidegate.chaos.rig import Rig, signal_group
from tidegate.chaos.schedule import Fault, Kind
from tidegate.errors import Unavailable
from tidegate.ledger.connection import connect, reaching
from tidegate.ledger.fleet import LEASE_MS
from tidegate.local.stack import WorkerProcess

_MESSAGE_WAIT_S = 1.0


@dataclass(frozen=True)
class Strike:
    """A fault that really happened."""

    kind: Kind
    at_s: float  # from when recovery is counted
    victim: int | None = None


Striking = Generator[None, None, Strike | None]


def commit(rig: Rig, fault: Fault) -> Striking:
    yield from _pause(fault.after_s)
    return (yield from _FAULTS[fault.kind](rig, Random(fault.dice), fault.kind))


def _kill(rig: Rig, dice: Random, kind: Kind) -> Striking:
    pid = yield from _victim(rig, dice, kind)
    strike = Strike(kind, time.time(), pid)
    try:
        # A worker that dies alone is reported by its pulse; one that dies with it, by a closed connection.
        if dice.random() < 0.5:
            next(each for each in (*rig.workers, *rig.services) if each.process.pid == pid).process.kill()
            yield from _pause(0.3)
    finally:
        signal_group(pid, signal.SIGKILL)
    yield
    return strike


def _stall(rig: Rig, dice: Random, kind: Kind) -> Striking:
    pid = yield from _victim(rig, dice, kind)
    with rig.frozen(pid):
        strike = Strike(kind, time.time(), pid)
        yield from _pause(dice.uniform(0.1, 1.2))
    return strike


def _silence(rig: Rig, dice: Random, kind: Kind) -> Striking:
    """Stops a worker until it has been given up for dead. Then it either is, or carries on where it was."""
    pid = yield from _victim(rig, dice, kind)
    with rig.frozen(pid):
        strike = Strike(kind, time.time(), pid)
        while time.time() < strike.at_s + 3 * LEASE_MS / 1000 and _is_listed(rig, pid):
            yield from _pause(0.1)
        yield from _pause(0.3)
        if dice.random() < 0.5:
            signal_group(pid, signal.SIGKILL)
            yield
    return strike


def _restart_redis(rig: Rig, dice: Random, kind: Kind) -> Striking:
    yield from _redis_up(rig)
    rig.redis.kill()
    yield from _pause(dice.uniform(0.05, 0.5))
    rig.redis.start()
    return Strike(kind, time.time())


def _empty_broker(rig: Rig, dice: Random, kind: Kind) -> Striking:
    """Workers take a message at once, so they are held back while some gather."""

    def turn_away(broker: Any) -> None:
        for client in broker.client_list():
            if client["cmd"] == "brpop":
                broker.client_unblock(client["id"])

    with ExitStack() as held:
        for worker in rig.awake(rig.workers):
            held.enter_context(rig.frozen(worker.process.pid))
        yield from _on_broker(rig, turn_away)
        yield from _pause(dice.uniform(0.05, 0.2))
        yield from _on_broker(rig, lambda broker: broker.flushdb())
    return Strike(kind, time.time())


def _cut_connections(rig: Rig, _: Random, kind: Kind) -> Striking:
    def cut(server: Any) -> None:
        for sort in ("pubsub", "normal"):
            server.client_kill_filter(_type=sort, skipme=True)

    yield from _on_broker(rig, cut)
    return Strike(kind, time.time())


def _tamper(mishap: Mishap, rig: Rig, dice: Random, kind: Kind) -> Striking:
    name = rig.orders.give(Tamper(mishap, dice.uniform(0.05, 2)))
    for _ in _pause(_MESSAGE_WAIT_S):
        yield
        if sprung := rig.witness.sprung.get(name):
            return Strike(kind, sprung.at_s)
    return None


_FAULTS: dict[Kind, Callable[[Rig, Random, Kind], Striking]] = {
    "worker killed": _kill,
    "worker paused": _stall,
    "host silent": _silence,
    "continuation killed": _kill,
    "continuation paused": _stall,
    "Redis restarted": _restart_redis,
    "broker emptied": _empty_broker,
    "message lost": partial(_tamper, "lose"),
    "message repeated": partial(_tamper, "repeat"),
    "message delayed": partial(_tamper, "delay"),
    "connections cut": _cut_connections,
}


def _pause(seconds: float) -> Iterator[None]:
    ends = time.monotonic() + seconds
    while time.monotonic() < ends:
        yield


def _victim(rig: Rig, dice: Random, kind: Kind) -> Generator[None, None, int]:
    """Prefers a worker that is inside a tool."""
    group: list[WorkerProcess] = rig.services if kind.startswith("continuation") else rig.workers
    while not (pids := [each.process.pid for each in rig.awake(group)]):
        yield
    busy = Counter(seen.began.pid for seen in rig.under_way())
    return dice.choices(pids, [1 + 100 * busy[pid] for pid in pids])[0]


def _redis_up(rig: Rig) -> Iterator[None]:
    while rig.redis.process.poll() is not None:
        yield


def _on_broker(rig: Rig, act: Callable[[Any], object]) -> Iterator[None]:
    yield from _redis_up(rig)
    with closing(connect(rig.broker_url)) as client, reaching(rig.broker_url):
        act(client)


def _is_listed(rig: Rig, pid: int) -> bool:
    with suppress(Unavailable):
        return any(f":{pid}:" in lease.member.id for lease in rig.link.node.fleet.roll().leases)
    return True
