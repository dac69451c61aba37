"""What the MCP toolkit and its client tell each other, apart from the client so that it is imported only when used."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tidegate_workers.toolkits.credentials import Secrets


@dataclass(frozen=True, repr=False)
class Address:
    command: tuple[str, ...]
    url: str | None
    cwd: Path | None
    env: dict[str, str]
    secrets: Secrets


class Offer(msgspec.Struct, frozen=True):
    """A tool as its server lists it, less the server's hints about it, which grant nothing."""

    name: str
    description: str
    parameters: dict[str, Any]
    returns: dict[str, Any] | None = None


class ToolFailed(Exception):
    """An MCP tool answered with an error. It may have done any part of its work."""
