"""What `app.test()` gives, as users' type checkers see it. The workers' package implements it."""

from abc import abstractmethod
from datetime import datetime, timedelta
from typing import Literal

from tidegate.client import Client

Point = Literal["before_effect", "after_effect"]


class Trial(Client):
    """Has an app's `start`, `get` and `runs`, a clock to move, and crashes to inject."""

    @property
    @abstractmethod
    def now(self) -> datetime:
        """The ledger's time."""

    @abstractmethod
    def crash(self, step: str, at: Point = "after_effect", *, times: int = 1) -> None:
        """Loses the step's next attempt as if its worker had died: after the claim, or after the tool has returned."""

    @abstractmethod
    def advance(self, duration: str | timedelta) -> None:
        """Moves the clock, stopping at each timer on the way until all that follows from it has happened."""

    @abstractmethod
    def settle(self) -> bool:
        """Waits until nothing more happens unless time passes or a person acts. Returns False if a tool is blocked."""
