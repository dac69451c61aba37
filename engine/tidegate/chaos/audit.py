"""Compares a run's document with the calls that the witness saw, and names each broken guarantee."""

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Literal

from tidegate.chaos.standing import Document
from tidegate.chaos.witness import Seen


@dataclass(frozen=True)
class Violation:
    kind: Literal["repeated", "lost", "stuck"]
    run: str
    step: str | None
    detail: str


@dataclass
class Audit:
    effects: int = 0  # that were called at all
    calls: int = 0
    same_key: int = 0  # further calls of an idempotent effect, which its provider takes for the first
    violations: list[Violation] = field(default_factory=list)

    def add(self, run: Document, calls: list[Seen], reads: Container[str]) -> None:
        """`reads` names the tools that are never effects."""
        by_step: defaultdict[tuple[str, str], list[Seen]] = defaultdict(list)
        for seen in calls:
            by_step[seen.began.step, seen.began.tool].append(seen)
        by_effect: defaultdict[tuple[str, str], list[Seen]] = defaultdict(list)
        for seen in calls:
            # Where a model proposes, the same tool and arguments are the same effect, whichever step makes the call.
            by_effect[seen.began.args if run.get("agent") else seen.began.step, seen.began.tool].append(seen)
        for same in by_effect.values():
            self._count(run["id"], same)
        for name, step in run["steps"].items():
            tool = step["tool"]
            if tool and tool not in reads and (loss := _loss(run, step, by_step[step.get("same_as") or name, tool])):
                self.violations.append(Violation("lost", run["id"], name, loss))

    def _count(self, run: str, calls: list[Seen]) -> None:
        effects = [seen for seen in calls if seen.began.kind == "effect"]
        absences = [seen for seen in calls if seen.how == "absent"]
        self.effects += bool(effects)
        self.calls += len(effects)
        for index, call in enumerate(effects):
            standing = list(_still_standing(effects[:index], call, absences))
            if repeated := [earlier for earlier in standing if not _is_the_same_request(earlier, call)]:
                detail = _repeat(repeated[-1], call, absences)
                self.violations.append(Violation("repeated", run, call.began.step, detail))
            elif standing:
                self.same_key += 1


def _still_standing(earlier: list[Seen], call: Seen, absences: list[Seen]) -> Iterator[Seen]:
    """Yields the earlier calls that did, or may have done, the effect."""
    for seen in earlier:
        if seen.how == "returned" or not (seen.how == "declined" or _was_found_absent(seen, call, absences)):
            yield seen


def _was_found_absent(earlier: Seen, call: Seen, absences: list[Seen]) -> bool:
    return any(earlier.began.deadline_s <= probe.began.at_s <= call.began.at_s for probe in absences)


def _is_the_same_request(earlier: Seen, call: Seen) -> bool:
    first, again = earlier.began, call.began
    in_window = first.window_s > 0 and again.at_s - first.at_s < first.window_s
    return in_window and (first.key, first.args) == (again.key, again.args)


def _repeat(earlier: Seen, call: Seen, absences: list[Seen]) -> str:
    again = f"{call.began.tool} was called again"
    if earlier.began.window_s:
        if earlier.began.key != call.began.key:
            return f"{again} with another idempotency key"
        return f"{again} with other arguments" if earlier.began.args != call.began.args else f"{again} past its window"
    if earlier.ended is not None and earlier.how == "returned":
        if earlier.ended.at_s <= call.began.at_s:
            return f"{again} after a call that returned"
        # Without a probe that allowed the second call, the fault is the engine's and not the provider's.
        if _was_found_absent(earlier, call, absences):
            late = "and then the call before returned, past its deadline"
            return f"{again} after Absent, {late}. Have the provider enforce ctx.deadline"
    return f"{again}, though nobody knew whether the call before had done the effect"


def _loss(run: Document, step: Document, calls: list[Seen]) -> str | None:
    if any(seen.began.kind != "probe" and seen.how != "declined" for seen in calls):
        return None
    if not step["history"] and isinstance(step["result"], list):
        return None  # it only gathers the results of its items
    if step["done"]:
        probed = any(seen.began.kind == "probe" and seen.how == "returned" for seen in calls)
        advice = ". Its probe said Done: does it take another run's effect for this one?" if probed else ""
        return f"the ledger says that it is done, but no call of {step['tool']} did it{advice}"
    if run["status"] == "succeeded" and step["status"] not in ("skipped", "failed", "refused"):
        return f"the run succeeded, but no call of {step['tool']} did it"
    return None
