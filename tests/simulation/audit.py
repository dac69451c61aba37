"""Follows every ledger as it is written, and holds it, Redis and the world to the guarantees."""

from tidegate.kernel.decide import decide
from tidegate.kernel.entries import ENDED, Began, Claim, Decision, decode
from tidegate.kernel.fold import fold
from tidegate.kernel.seals import RunRef
from tidegate.kernel.state import RunState
from tidegate.ledger import names

from . import steering
from .world import place_of

_JOINS = {"success": {"succeeded"}, "no_failure": {"succeeded", "skipped"}}


class Watched:
    def __init__(self, run):
        self.keys = names.keys_of(run)
        self.state = RunState(run)
        self.lines = []
        self.claims = {}  # (step, worker) → the deadline of its last claim

    def questions(self):
        keys = self.keys
        return ("LRANGE", keys.log, len(self.lines), -1), ("HGETALL", keys.board), ("ZSCORE", keys.due, keys.member)


class Audit:
    def __init__(self, simulation):
        self._simulation = simulation
        self._scheduler = simulation.scheduler
        self._fail = simulation.scheduler.fail
        self._trust = simulation.bench.signer.keyring
        self._watched = {}

    def watch(self, log):
        if log not in self._watched:
            self._watched[log] = Watched(RunRef("sim", log.partition(":log:")[2]))
        return self._watched[log]

    def states(self):
        return [each.state for each in self._watched.values() if each.lines]

    def start_over(self):
        for log, old in self._watched.items():
            self._watched[log] = watched = Watched(old.state.run)
            watched.lines = self._simulation.storage.ask(watched.questions()[:1])[0]
            watched.state = self._fold(watched.state.run, watched.lines)
            watched.claims = {
                (attempt.step.id, attempt.claim.worker): attempt.deadline_ms
                for attempt in watched.state.attempts.values()
            }

    def saw(self, watched, lines, board, due):
        state = watched.state
        for line in lines:
            stamp, _, _, body = line.split(b" ", 3)
            entry = decode(body)
            self._scheduler.tell(state.run.id, state.seen, body.decode()[:900] if state.seen else "starts")
            if isinstance(entry, Claim) and (step := state.steps.get(entry.step)) and step.offer:
                watched.claims[entry.step, entry.worker] = int(stamp) // 1000 + step.offer.call.timeout_ms
                if not step.offer.call.probe:
                    self._check_claim(state, step, int(stamp) // 1000)
            if state.helm:
                steering.check_entry(state, entry, self._fail)
            if isinstance(entry, Decision):
                self._simulation.oversight.check_decision(state, entry)
            ended = state.end
            watched.lines.append(line)
            fold(state, line, self._trust)
            if state.faults:
                self._fail("a ledger has a bad entry", f"{state.run.id}: {state.faults[0]}")
            elif isinstance(entry, Decision) and entry.status in ENDED and not ended:
                self._check_end(state)
        if lines:
            self._check_board(state, board, due)

    def called(self, ctx, process):
        deadline_ms = self.of(ctx.run_id).claims.get((ctx.step, process.name))
        if deadline_ms is None:
            self._fail("an effect began with no claim", ctx.step)
        elif max(self._scheduler.now_us, ctx.deadline.timestamp() * 1e6 - 2) > deadline_ms * 1000:
            self._fail("an effect may begin past its attempt's deadline", ctx.step)

    def attempt(self, ctx, process):
        attempts = reversed(self.of(ctx.run_id).state.attempts.values())
        mine = (each for each in attempts if (each.claim.step, each.claim.worker) == (ctx.step, process.name))
        return next((each for each in mine if not each.release.call.probe), None)

    def place(self, ctx):
        state = self.of(ctx.run_id).state
        return steering.effect_of(state.steps[ctx.step]) if state.by_agent else place_of(ctx.run_id, ctx.step)

    def undoing(self, ctx, place):
        state = self.of(ctx.run_id).state
        step = state.steps[ctx.step.removesuffix(":undo")]
        if not state.stopping:
            self._fail("a step was undone in a run that goes on", place)
        if step.tool and place not in self._simulation.world.standing:
            self._fail("an effect was undone that did not stand", place)
        for later in _after(step.owner):
            for each in later.fan.items if later.fan else [later]:
                if _is_open(each) or each.unsettled or (each.spec.undo and self._stands(state, each)):
                    self._fail("an undo came out of order", f"{place} before {each.id}")

    def compare(self, state, now_ms, census, news, decision):
        """A process that had read the ledger from its start would know and decide the same."""
        cold = self._fold(state.run, self.of(state.run.id).lines[: state.seen])
        if cold.frontier != state.frontier:
            return  # a failover has taken what this process read
        self._scheduler.tally["cold folds compared"] += 1
        if _summary(cold) != _summary(state):
            self._fail("a cached state differs from a cold fold", f"{_summary(state)} != {_summary(cold)}")
        other = decide(cold, now_ms, census, news)
        # A review stops at the first fan-out that it meets, so there the order of the agenda shows.
        fans = [v for d in (decision, other) if d for v in d.verdicts if isinstance(v, Began)]
        if not any(state.steps[v.step].is_fan for v in fans) and _gist(other) != _gist(decision):
            self._fail("a cached state decides unlike a cold fold", f"{decision} != {other}")

    def at_rest(self):
        """Nothing is due and no process has work, so each run must have ended or say that it needs a person."""
        for state in self.states():
            if not state.end and (state.status == "running" or state.timed):
                self._fail("a run is stuck", f"{state.run.id} is {state.status}, and nothing will move it")

    def at_end(self):
        states = self.states()
        if self._simulation.accepted and not states:
            self._fail("an accepted run was lost", "its ledger is empty")
        for state in states:
            if not state.end:
                self._fail("a run is stuck", f"{state.run.id} is {state.status}, and no person can move it")
        if states and states[0].by_agent:
            steering.check_effects(states[0], self._simulation.world.standing, self._fail)
        elif states:
            self._check_effects(states[0])
        self._check_leftovers(states)
        for worker in self._simulation.cluster.workers:
            if worker.headers.slots.busy:
                self._fail("a worker could never stop", f"{worker.name} waits for what will not come")

    def _check_claim(self, state, step, at_ms):
        where = f"{state.run.id}: {step.id}"
        if state.end or (state.cancel and not ((step.checks or step).undoes and state.undoing)):
            self._fail("a call began after a cancel or the end", where)
        run_ms = None if state.stopping else state.deadline_ms
        if any(deadline_ms is not None and at_ms >= deadline_ms for deadline_ms in (step.deadline_ms, run_ms)):
            self._fail("a call began past a deadline", where)
        needs = {need.final for need in step.owner.needs}
        if None in needs or not needs <= _JOINS.get(step.spec.join, needs):
            self._fail("a call began before its dependencies allowed", where)
        if step.is_item and step.spec.concurrency and not step.unsettled:
            running = [item.running for item in step.group.fan.items if item.running]
            if sum(not attempt.release.call.probe for attempt in running) >= step.spec.concurrency:
                self._fail("a fan-out's concurrency was exceeded", where)

    def _check_end(self, state):
        undos = [step.undo for step in state.steps.values() if step.undo]
        unwound = state.stopping and state.undoing and all(undo.happened for undo in undos)
        for step in state.steps.values():
            where = f"{state.run.id}: {step.id}"
            if _is_open(step) or step.in_doubt or any(each.ending != "raised" for each in step.unsettled):
                self._fail("a run ended with an effect open or in doubt", where)
            if step.child and (child := self.of(step.child.id)).lines and not child.state.end:
                self._fail("a run ended before its child", where)
            if unwound and step.spec.undo and self._stands(state, step) and not step.possibly_done:
                self._fail("a run ended with an undo left out", where)
        if state.status == "succeeded" and state.residual:
            self._fail("a run succeeded with a residual", f"{state.run.id}: {state.residual}")

    def _check_board(self, state, fields, due):
        board = {name.decode(): value.decode() for name, value in zip(fields[::2], fields[1::2], strict=True)}
        slots = {f"s:{name}": [str(offer.wave), offer.name] for name, offer in state.offers.items()}
        for step in state.steps.values():
            if attempt := step.running:
                slots[f"s:{step.id}"] = [str(attempt.release.wave), attempt.release.name, attempt.claim.nonce]
        waves = [slot[0] for slot in slots.values()]
        expected = slots | {f"w:{wave}": [str(waves.count(wave))] for wave in waves} | {"status": [state.status]}
        found = {name: value.split()[:3] for name, value in board.items() if name.startswith(("s:", "w:", "status"))}
        if found != expected or ("end" in board) != bool(state.end):
            self._fail("the board disagrees with the ledger", f"{state.run.id}: {board} != {expected}")
        if due is None and not state.end:
            self._fail("a run that has just moved is not due", state.run.id)

    def _check_effects(self, state):
        for step in state.steps.values():
            if step.doubled:
                self._fail("a double was announced, and there was none", f"{state.run.id}: {step.id}")
            if step.child and not step.undone and (child := self.of(step.child.id)).lines:
                self._check_effects(child.state)
            if step.tool and step.tool.impact != "observe" and not (step.is_fan or step.undoes):
                recorded, stands = step.happened and not step.undone, self._stands(state, step)
                if recorded != stands:
                    guarantee = "an effect was lost" if recorded else "an effect went unrecorded"
                    self._fail(guarantee, f"{state.run.id}: {step.id}")

    def _check_leftovers(self, states):
        storage = self._simulation.storage
        indexes = {}
        for state in states:
            runs = names.runs(names.keys_of(state.run).shard, "sim")
            for key in (runs, f"{runs}:{state.status}"):
                indexes.setdefault(key, set()).add(state.run.id.encode())
        keys = [key.decode() for key in storage.ask([("KEYS", "*")])[0]]
        lasting = {key for state in states for key in names.keys_of(state.run)[2:4]} | set(indexes)
        lasting |= {key(shard) for shard in names.SHARDS for key in (names.apps, names.served)}
        others = sorted(set(keys) - lasting)
        replies = storage.ask([*(("TTL", key) for key in others), *(("ZRANGE", key, 0, -1) for key in indexes)])
        for key, ttl in zip(others, replies, strict=False):
            # What a failover gives back of a worker's claims and permits goes when that worker does.
            if ttl == -1 and not (storage.failovers and (":held:" in key or ":permits:" in key)):
                self._fail("a key was left in Redis", key)
        if list(map(set, replies[len(others) :])) != list(indexes.values()):
            self._fail("an index disagrees with the ledgers", indexes)

    def of(self, run_id):
        return self.watch(names.keys_of(RunRef("sim", run_id)).log)

    def _stands(self, state, step):
        return place_of(state.run.id, step.id) in self._simulation.world.standing

    def _fold(self, run, lines):
        state = RunState(run)
        for line in lines:
            fold(state, line, self._trust)
        return state


def _is_open(step):
    return step.running is not None and step.running.is_effect


def _after(step):
    for dependent in step.dependents:
        yield dependent
        yield from _after(dependent)


def _summary(state):
    steps = [
        (s.id, s.final, s.owed, s.unmet, s.permit, s.generation, s.undone, s.doubted, len(s.attempts), bytes(s.result))
        for s in state.steps.values()
    ]
    return state.status, state.unfinished, state.failure, list(state.offers), list(state.held), steps


def _gist(decision):
    if decision is None:
        return None
    calls = {(call.step, call.key, call.attempt, call.probe, call.before_ms) for call in decision.calls}
    return decision.status, decision.timed, calls, {(type(v), getattr(v, "step", "")) for v in decision.verdicts}
