"""Extends a run's frontier by one entry. An entry that is no evidence is reported, and changes nothing else."""

from tidegate.kernel.attempting import apply_claim, apply_receipt
from tidegate.kernel.entries import Claim, Decision, Input, Receipt, Start
from tidegate.kernel.graph import plant
from tidegate.kernel.seals import BadEntry, Opened, RevokedRelease, Trust, UnknownKey, extend, unseal
from tidegate.kernel.state import Fault, RunState
from tidegate.kernel.verdicts import apply_decision
from tidegate.kernel.words import apply_input


def fold(state: RunState, line: bytes, trust: Trust) -> None:
    before_ms = state.latest_ms
    try:
        opened = unseal(state.run, line, trust, before_ms)
        state.latest_ms = max(before_ms, opened.at_ms)
        _apply(state, opened)
    except BadEntry as bad:
        state.latest_ms = before_ms
        state.faults.append(Fault(state.seen, str(bad)))
        if isinstance(bad, UnknownKey):
            _await_trust(state, bad)
        elif state.started_ms is None or isinstance(bad, RevokedRelease):
            state.stalled = state.stalled or str(state.faults[-1])
    state.seen += 1
    # Bad entries are hashed too, so that processes agree on the frontier even where they trust different keys.
    state.frontier = state.frontiers[state.seen] = extend(state.frontier, line)


def _apply(state: RunState, opened: Opened) -> None:
    entry = opened.entry
    if isinstance(entry, Start) != (state.seen == 0):
        raise BadEntry("a run has one start, as its first entry")
    match entry:
        case Claim():
            apply_claim(state, entry, opened.at_ms)
        case Receipt():
            assert opened.key
            apply_receipt(state, entry, opened.key, opened.at_ms)
        case Decision():
            _require_fresh(state, entry)
            apply_decision(state, entry, opened)
        case Input():
            _require_fresh(state, entry)
            apply_input(state, entry, opened.at_ms)
        case Start():
            plant(state, entry, opened.at_ms)


def _await_trust(state: RunState, unknown: UnknownKey) -> None:
    """The entry may be genuine, so nothing may be decided that it would contradict."""
    state.unknown_keys.add(unknown.key_id)
    if not isinstance(unknown.entry, Receipt):
        state.stalled = state.stalled or f"entry {state.seen} is signed by the unknown key {unknown.key_id}"
    elif attempt := state.held.get(unknown.entry.nonce or ""):
        attempt.unknown_key = unknown.key_id


def _require_fresh(state: RunState, entry: Decision | Input) -> None:
    if state.started_ms is None:
        raise BadEntry("the run's start is not verified")
    if entry.seen < next(iter(state.frontiers)):
        raise BadEntry("it is a replay: it rests on a frontier that was already decided on")
    if state.frontiers.get(entry.seen) != entry.frontier:
        since = next(iter(state.frontiers)) - 1
        reason = f"it rests on another history: an entry from {since} on was changed or removed"
        state.stalled = state.stalled or str(Fault(state.seen, reason))
        raise BadEntry(reason)
    state.frontiers.clear()
