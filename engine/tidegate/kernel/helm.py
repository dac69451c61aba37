"""What the verified entries say of a run that a model steers: its consultations, its news and its spending."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from tidegate.kernel.entries import Role
from tidegate.kernel.program import Steering, StepSpec
from tidegate.kernel.steps import Step

MODEL_TOOL = "tidegate.model"
INTERJECT = "interject"
MAX_REPAIRS = 3  # of one obligation


class Advice(Struct, frozen=True, omit_defaults=True):
    """The result of one model call, as its worker has checked it."""

    action: Literal["run", "continue", "reflect", "answer", "give_up", "persist", "correct"]
    tokens_in: int = 0
    tokens_out: int = 0
    steps: dict[str, StepSpec] = {}  # in a repair, the last takes the failed step's place
    cancel: tuple[str, ...] = ()
    text: str = ""  # the answer, the reason for giving up, or what is to be corrected
    cites: tuple[str, ...] = ()
    said: str = ""  # the start of a reply that is sent back


@dataclass(slots=True)
class Consultation:
    step: Step
    role: Role
    about: tuple[str, ...]  # the new results, or the step to repair
    messages: int  # how many interjections it takes in
    follows: Advice | None  # the reply that was sent back, if that is why it is made


@dataclass(slots=True)
class Spending:
    calls: int = 0
    observations: int = 0
    replans: int = 0
    steps: int = 0
    tokens: int = 0
    time_ms: int = 0
    spans: list[tuple[int, int]] = field(default_factory=list)

    def work(self, began_ms: int, ended_ms: int) -> None:
        """Counts the time in which anything ran. Only attempts with a receipt count, so waits and outages do not."""
        while self.spans and self.spans[-1][1] >= began_ms:
            first_ms, last_ms = self.spans.pop()
            self.time_ms -= last_ms - first_ms
            began_ms, ended_ms = min(began_ms, first_ms), max(ended_ms, last_ms)
        self.spans.append((began_ms, ended_ms))
        self.time_ms += ended_ms - began_ms


@dataclass(slots=True)
class Helm:
    steering: Steering
    proposed: dict[str, Step] = field(default_factory=dict)
    unfinished: dict[str, Step] = field(default_factory=dict)
    finished: list[Step] = field(default_factory=list)
    news: dict[str, Step] = field(default_factory=dict)  # finished since the model last looked
    broken: dict[str, Step] = field(default_factory=dict)  # failed, and neither repaired nor skipped
    messages: list[str] = field(default_factory=list)
    taken_in: int = 0  # of those
    consultations: int = 0
    current: Consultation | None = None
    sent_back: tuple[Consultation, Advice] | None = None
    corrections: int = 0  # in a row
    escalated: bool = False
    answer: Advice | None = None
    spent: Spending = field(default_factory=Spending)
    tokens_in: int = 0
    tokens_out: int = 0

    def notice(self, step: Step) -> None:
        """Takes note of a proposed step's end."""
        if self.unfinished.pop(step.id, None):
            self.finished.append(step)
        self.broken.pop(step.id, None)
        if step.final == "skipped" or step.cut_short:
            return
        if step.final != "succeeded" and not self.answer:
            step.owed = True
        if step.final == "failed" and not (step.denied or step.unusable) and step.repairs < MAX_REPAIRS:
            self.broken[step.id] = step
        if step.id not in self.broken or step.possibly_done:
            self.news[step.id] = step

    @property
    def doubtful_tools(self) -> set[str]:
        """The model gets no other call of these until a person or a probe has settled the one that it had."""
        return {step.spec.tool for step in self.proposed.values() if step.possibly_done}

    @property
    def effect_is_open(self) -> bool:
        """An answer must not speak of an effect whose outcome the model has not seen."""
        unseen = (*(step for step in self.unfinished.values() if step.begun), *self.news.values())
        return any(step.tool and step.tool.impact != "observe" for step in unseen)
