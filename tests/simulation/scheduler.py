"""Runs every process of a simulation as greenlets on one thread, in an order and on a clock that a seed decides."""

import heapq
import traceback
from collections import Counter
from itertools import count

from greenlet import GreenletExit, getcurrent, greenlet

from tidegate_workers.fibers import Fibers

EPOCH_US = 1_900_000_000_000_000


class Scheduler:
    def __init__(self, random):
        self.random = random
        self.now_us = EPOCH_US
        self.hub = getcurrent()
        self.runnable = []
        self.current = None
        self.steps = 0
        self.violation = None
        self.tally = Counter()
        self.story = None  # a list, when a schedule is replayed to be read
        # A real worker sends its fibers' commands in order, which its guesses need and its guarantees must not.
        self._in_order = random.random() < 0.6
        self._timers = []
        self._order = count()

    @property
    def now_ms(self):
        return self.now_us // 1000

    def fail(self, guarantee, detail):
        """Not an exception, which the engine would catch and outlive."""
        self.violation = self.violation or f"{guarantee}: {detail}"
        self.tell("VIOLATION", guarantee, detail)

    def tell(self, *words):
        if self.story is not None:
            who = self.current.name if self.current else "-"
            self.story.append(f"{(self.now_us - EPOCH_US) / 1e6:9.4f} {who:9} {' '.join(map(str, words))}")

    def at(self, when_us, callback, process=None):
        timer = [when_us, next(self._order), callback, process]
        heapq.heappush(self._timers, timer)
        return timer

    def after(self, seconds, callback, process=None):
        return self.at(self.now_us + int(seconds * 1e6), callback, process)

    def next_timer_us(self):
        timers = self._timers
        while timers and (timers[0][2] is None or (timers[0][3] and timers[0][3].dead)):
            heapq.heappop(timers)
        return timers[0][0] if timers else None

    def step(self):
        """Lets one process run until it next waits. Returns False if none can before time has passed."""
        timers, runnable = self._timers, self.runnable
        while timers and timers[0][0] <= self.now_us:
            _, _, callback, process = heapq.heappop(timers)
            if callback:
                runnable.append((process, callback))
        if not runnable:
            return False
        draw = self.random.random()
        chosen = int(draw * len(runnable))
        if self._in_order:
            chosen = next(index for index, (owner, _) in enumerate(runnable) if owner is runnable[chosen][0])
        process, callback = runnable.pop(chosen)
        if process and process.dead:
            return True
        if process and process.frozen_until_us > self.now_us:
            self.at(process.frozen_until_us, callback, process)
            return True
        self.steps += 1
        self.now_us += 20 + int(draw * 1e6) % 400
        self.current = process
        callback()
        self.current = None
        return True


class Process(Fibers):
    """What the worker's code takes for its fibers. It can be frozen or killed wherever it waits."""

    def __init__(self, scheduler, name):
        self.scheduler = scheduler
        self.name = name
        self.dead = False
        self.suspected = False  # it has been taken for dead
        self.frozen_until_us = 0
        self.fibers = {}
        self._beginners = []
        self.restart = None  # of an agent

    def spawn(self, work):
        self.soon(lambda: greenlet(self._run, self.scheduler.hub).switch(work))

    def begin(self, work):
        self._beginners.append(getcurrent())
        greenlet(self._run, self.scheduler.hub).switch(work)

    def soon(self, callback):
        self.scheduler.runnable.append((self, callback))

    def pause(self):
        if self.dead:
            raise GreenletExit
        return (self._beginners.pop() if self._beginners else self.scheduler.hub).switch()

    def give_way(self):
        self.soon(getcurrent().switch)
        self.pause()

    def at(self, when, callback):
        return self.scheduler.at(EPOCH_US + int(when * 1e6) + 1, callback, self)

    def cancel(self, timer):
        timer[2] = None

    def bury(self):
        """Frees its greenlets. Whatever their `finally` blocks try, a dead process reaches nobody."""
        self.dead = True
        for fiber in list(self.fibers):
            fiber.throw()

    def _run(self, work):
        self.fibers[getcurrent()] = None
        try:
            work()
        except Exception:
            if not self.dead:
                self.scheduler.fail("the engine crashed", traceback.format_exc())
        finally:
            del self.fibers[getcurrent()]
            if self._beginners:
                getcurrent().parent = self._beginners.pop()
