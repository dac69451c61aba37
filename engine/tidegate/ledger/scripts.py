"""Loads the Lua scripts."""

from hashlib import sha1
from importlib.resources import files
from typing import NamedTuple


class Script(NamedTuple):
    source: bytes
    sha: str


def load_scripts(opening: str, *names: str) -> dict[str, Script]:
    """Each script is the clock, then the part that its family shares, then its own file."""

    def load(name: str) -> Script:
        source = b"".join(
            (files(__package__) / "lua" / f"{part}.lua").read_bytes() for part in ("clock", opening, name)
        )
        return Script(source, sha1(source, usedforsecurity=False).hexdigest())

    return {name: load(name) for name in names}
