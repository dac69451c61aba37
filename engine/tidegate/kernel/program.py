"""A checked plan and its tools' declarations, in the form in which a run stores them."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from tidegate_policies.impact import Impact

# `finished` is for a planner's next round: it follows any outcome, but does not start in a run that has failed.
Join = Literal["success", "no_failure", "always", "finished"]
Mode = Literal["reflect", "nreflect", "orchestrator"]

TIMEOUT_MS = 600_000


class StepSpec(Struct, frozen=True, omit_defaults=True):
    """One step: exactly one of `tool`, `plan`, `sleep`, `signal` and `approval` is set.

    Any string in `args`, `condition`, `for_each`, `until`, `sleep` and `approval` may hold ${…}. A setting left as None
    is the tool's own.
    """

    tool: str = ""
    args: dict[str, Any] = {}  # for a tool, or a child plan's inputs
    needs: tuple[str, ...] = ()  # from references and `after`, sorted
    attempts: int | None = None
    backoff_ms: int | None = None
    timeout_ms: int | None = None
    tolerated: bool = False  # on_failure: continue
    plan: str | None = None  # a key of the run's child programs
    sleep: str | None = None
    signal: str | None = None
    approval: str | None = None
    by: tuple[str, ...] = ()
    condition: Any = True
    join: Join = "success"
    for_each: Any = None
    concurrency: int | None = None
    tolerate_count: int = 0
    tolerate_ppm: int = 0  # a share of the items, in millionths
    until: str | None = None
    every_ms: int = 10_000
    deadline_ms: int | None = None
    undo: "StepSpec | None" = None


class Budget(Struct, frozen=True):
    steps: int
    calls: int
    observations: int
    replans: int
    tokens: int
    time_ms: int
    prompt: int
    questions: int = 0


class Steering(Struct, frozen=True):
    """A goal for which a model proposes the steps."""

    goal: str
    model: str
    mode: Mode
    every: int  # results between reflections, in the mode nreflect
    budget: Budget


class Obligation(Struct, frozen=True, omit_defaults=True):
    tool: str
    args: dict[str, Any] = {}  # pinned; strings may hold ${…}
    free: tuple[str, ...] = ()
    where: str | None = None  # bare CEL
    needs: tuple[str, ...] = ()  # from references and `after`, sorted
    count: int = 1
    optional: bool = False


class Contract(Struct, frozen=True):
    obligations: dict[str, Obligation]


class Program(Struct, frozen=True, omit_defaults=True):
    name: str
    steps: dict[str, StepSpec] = {}
    output: Any = None  # JSON whose strings may hold ${…}
    deadline_ms: int | None = None
    inputs: dict[str, Any] = {}  # a JSON Schema for each; kept only for a child, whose inputs are bound as it starts
    planner: str | None = None  # the tool that proposes the steps, given the run's inputs
    steering: Steering | None = None
    expires_ms: int | None = None  # set for an open run, which may stand idle for this long

    def tools(self) -> Iterator[str]:
        if self.planner:
            yield self.planner
        for spec in self.steps.values():
            yield from (each.tool for each in (spec, spec.undo) if each and each.tool)


class Declaration(Struct, frozen=True, omit_defaults=True):
    """What a run needs to know of a tool where the tool's code is absent."""

    impact: Impact | None  # None: it depends on the arguments
    signature: str  # a digest of the parameters' schema, by which a worker notices a deploy
    returns: dict[str, Any]  # JSON Schema
    queue: str = "default"
    timeout_ms: int = TIMEOUT_MS
    attempts: int = 3
    backoff_ms: int = 1000
    planner: bool = False


class Limit(Struct, frozen=True):
    """A tool's rate and concurrency. It is its worker's to apply, and is not stored with a run."""

    interval_us: int  # 0: no rate
    concurrency: int  # 0: no limit
    per: str | None  # a label, each of whose values has limits of its own


class Fragment(Struct, frozen=True, omit_defaults=True):
    """What a planner returns: more steps with all that they need, or, with no steps, the run's output."""

    steps: dict[str, StepSpec] = {}
    tools: dict[str, Declaration] = {}
    plans: dict[str, Program] = {}
    answer: Any = None
