"""A checked plan and its tools' declarations, in the form in which a run stores them."""

from typing import Any

from msgspec import Struct

from tidegate_policies.impact import Impact


class StepSpec(Struct, frozen=True, omit_defaults=True):
    """One step. A setting left as None is the tool's own."""

    tool: str
    args: dict[str, Any] = {}  # JSON whose strings may hold ${…}
    needs: tuple[str, ...] = ()  # from references and `after`, sorted
    attempts: int | None = None
    backoff_ms: int | None = None
    timeout_ms: int | None = None
    tolerated: bool = False  # on_failure: continue


class Program(Struct, frozen=True, omit_defaults=True):
    name: str
    steps: dict[str, StepSpec]
    output: Any = None  # JSON whose strings may hold ${…}


class Declaration(Struct, frozen=True, omit_defaults=True):
    """What a run needs to know of a tool where the tool's code is absent."""

    impact: Impact | None  # None: it depends on the arguments
    signature: str  # a digest of the parameters' schema, by which a worker notices a deploy
    returns: dict[str, Any]  # JSON Schema
    queue: str = "default"
    timeout_ms: int = 600_000
    attempts: int = 3
    backoff_ms: int = 1000
