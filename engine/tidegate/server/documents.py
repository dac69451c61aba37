"""The shapes of requests, which are checked, and of replies, which are here for the OpenAPI document."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from tidegate.kernel.entries import RunStatus
from tidegate.kernel.program import Mode
from tidegate.server.glances import Kind
from tidegate_policies.impact import Impact


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Checking(Body):
    plan: str | dict[str, Any] = Field(description="The name of a plan that the server offers, or a plan in place.")


class Beginning(Body):
    intent: Impact = "observe"
    id: str | None = Field(None, description="Starting an id again returns that run, so a retry is safe.")
    labels: dict[str, str] | None = None


class Starting(Checking, Beginning):
    inputs: dict[str, Any] | None = None


class Contracted(Beginning):
    contract: str | dict[str, Any] | None = Field(None, description="The name of one on offer, or one in place.")
    inputs: dict[str, Any] | None = Field(None, description="The contract's.")


class Opening(Contracted):
    expires: str = "24h"


class Calling(Body):
    tool: str
    args: dict[str, Any] = {}
    key: str | None = Field(None, description="Makes an effect with the same arguments a new one. Never a model's.")
    timeout: float = Field(30, ge=0, le=300, description="Seconds after which the answer is `pending`.")
    patient: bool = Field(False, description="Whether to wait for people too.")


class Closing(Body):
    output: Any = None


class Asking(Contracted):
    goal: str
    model: str | None = Field(None, description="One that the server offers. By default, its first.")
    mode: Mode = "reflect"
    every: int = 5
    budget: dict[str, int | str] = Field({}, examples=[{"calls": 40, "time": "10m"}])


class Signalling(Body):
    name: str
    data: Any = None


class Interjecting(Body):
    text: str


class Replying(Body):
    answer: str | dict[str, Any] = Field(description="Words, or a value for each of the question's `parameters`.")


class Rejecting(Body):
    step: str
    note: str | None = None


class Approving(Rejecting):
    digest: str | None = Field(None, description="From the step's `waiting`: approve only that very request.")


class Cancelling(Body):
    undo: bool = True


class Resolving(Body):
    step: str
    done: bool = False
    result: Any = Field(None, description="With `done`: what the tool would have returned.")
    absent: bool = False


class Reply(BaseModel):
    model_config = ConfigDict(extra="allow")


class Failure(Reply):
    status: str = Field(examples=["bad_input", "refused", "not_found"])
    error: str
    problems: list[dict[str, Any]]


class Outcome(Reply):
    status: Literal["succeeded", "already_done", "pending"]
    result: Any = None


class Standing(Reply):
    id: str
    status: RunStatus


class Summary(Standing):
    plan: str
    principal: str
    intent: Impact
    labels: dict[str, str]
    parent: str | None
    started: str
    ended: str | None
    counts: dict[str, int] = Field(description="Steps and items, by status.")
    needs: dict[Kind, int] = Field(description="What the run is waiting for from people.")


class Runs(Reply):
    runs: list[Summary]
    next: str | None = Field(description="Give it as `until` for the next page. Even an empty page may have one.")


class Step(Reply):
    status: str
    wave: int | None
    attempts: int
    tool: str | None
    args: Any
    result: Any
    error: str | None
    waiting: dict[str, Any] | None
    history: list[dict[str, Any]]


class Report(Reply):
    id: str
    status: RunStatus
    output: Any
    error: str | None
    residual: list[str]
    frontier: str
    notices: list[str]
    steps: dict[str, Step]


class Request(Reply):
    id: str
    kind: Kind
    run: Summary
    step: str
    detail: Step


class Inbox(Reply):
    total: int
    requests: list[Request]
