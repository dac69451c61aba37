"""Where this process finds its home, Redis and the broker."""

import os
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path


@dataclass(frozen=True)
class Settings:
    home: Path
    redis_url: str | None = None  # None: the home's embedded Redis
    broker_url: str | None = None  # None: that Redis

    @classmethod
    def from_environment(cls) -> "Settings":
        home = os.environ.get("TIDEGATE_HOME") or user_data_path("tidegate")
        return cls(
            Path(home).expanduser().absolute(),
            os.environ.get("TIDEGATE_REDIS_URL") or None,
            os.environ.get("TIDEGATE_BROKER_URL") or None,
        )

    def environment(self) -> dict[str, str]:
        """Returns the variables that give a child process these settings."""
        return {
            "TIDEGATE_HOME": str(self.home),
            "TIDEGATE_REDIS_URL": self.redis_url or "",
            "TIDEGATE_BROKER_URL": self.broker_url or "",
        }
