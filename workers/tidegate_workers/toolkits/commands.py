"""Offers a tool that runs a program from a list of arguments, with no shell."""

import os
import re
import selectors
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Annotated

from pydantic import BaseModel, Field

from tidegate.errors import BadInput, Fail, Retry
from tidegate.tools import Context
from tidegate_policies.impact import Impact
from tidegate_workers.toolkits.credentials import Mask, Secrets, reveal
from tidegate_workers.toolkits.processes import Child, environment
from tidegate_workers.toolkits.sizes import DEFAULT_BYTES, check_size

if TYPE_CHECKING:
    from tidegate.app import App

Read = Sequence[str | re.Pattern[str] | EllipsisType]
"""A whole command: exact words, patterns for one argument each, and at the end `...` for any that are not options."""

_OPTION_MARKS = ("-", "+", "@")
_POLL_S = 0.02
_DRAIN_S = 1.0
_CHUNK = 65_536
_QUOTED = 2000


class Finished(BaseModel):
    exit_code: int
    stdout: str
    stderr: str
    truncated: bool = Field(description="True if the program wrote more than is kept.")


def add_to(
    app: "App",
    *,
    reads: Collection[Read] = (),
    programs: Collection[str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    secrets: Secrets | None = None,
    max_bytes: int = DEFAULT_BYTES,
    prefix: str = "",
    queue: str = "default",
    timeout: str = "10m",
) -> None:
    """Registers run_command, which is `override` but for `reads`. With `programs`, it runs only those and the reads."""
    if isinstance(programs, str):
        raise BadInput(f"programs must be a list, such as [{programs!r}].")
    commands = _Commands(
        [_checked(read) for read in reads],
        None if programs is None else frozenset(programs),
        None if cwd is None else Path(cwd).absolute(),
        dict(env or {}),
        dict(secrets or {}),
        check_size(max_bytes) // 2,  # for each of stdout and stderr
    )
    declare = app.tool(impact=commands.impact, name=f"{prefix}run_command", queue=queue, timeout=timeout)
    tool = declare(commands.run_command)
    if reads:
        tool.__doc__ = f"{tool.__doc__} These only read: {'; '.join(map(_spelt, reads))}"


def _checked(read: Read) -> Read:
    words = [] if isinstance(read, str) else list(read)
    fixed = words[:-1] if words and words[-1] is ... else words
    if not fixed or not isinstance(fixed[0], str) or not all(isinstance(word, str | re.Pattern) for word in fixed):
        raise BadInput(f'a read is a list that begins with a program and may end with ..., as ["ls", ...]: {read!r}')
    if "/" in fixed[0] and not fixed[0].startswith("/"):
        raise BadInput(f'a read names its program alone or by an absolute path, not as "{fixed[0]}".')
    return words


def _spelt(read: Read) -> str:
    return " ".join(w if isinstance(w, str) else f"<{w.pattern}>" if isinstance(w, re.Pattern) else "…" for w in read)


def _matches(read: Read, argv: list[str]) -> bool:
    fixed = [word for word in read if not isinstance(word, EllipsisType)]
    rest = argv[len(fixed) :]
    if len(argv) < len(fixed) or (rest and read[-1] is not ...):
        return False
    # Options are how a reading program is made to write or to run another: `find -delete`, `git log --output`.
    return not any(word.startswith(_OPTION_MARKS) for word in rest) and all(
        word == given if isinstance(word, str) else word.fullmatch(given)
        for word, given in zip(fixed, argv, strict=False)
    )


@dataclass(frozen=True)
class _Commands:
    reads: list[Read]
    programs: frozenset[str] | None
    cwd: Path | None
    env: dict[str, str]
    secrets: Secrets
    max_bytes: int

    def impact(self, argv: list[str], stdin: str) -> Impact:
        # Input can be a program too, as it is to `sqlite3`.
        return "observe" if not stdin and any(_matches(read, argv) for read in self.reads) else "override"

    def run_command(
        self,
        ctx: Context,
        argv: Annotated[list[str], Field(min_length=1, description='The program and its arguments: ["ls", "-l"].')],
        stdin: str = "",
        accept: Annotated[list[int], Field(description="Exit codes, besides 0, that are not a failure.")] = [],  # noqa: B006
    ) -> Finished:
        """Runs a program. There is no shell, so no pipes, wildcards or variables."""
        is_read = self.impact(argv, stdin) == "observe"
        if not is_read and self.programs is not None and argv[0] not in self.programs:
            raise Fail(f'this command is not a listed read, and "{argv[0]}" is not a listed program.')
        secrets = reveal(self.secrets)
        mask, data = Mask(secrets.values()), stdin.encode()
        deadline = time.monotonic() + ctx.deadline.timestamp() - time.time()
        try:
            child = Child(argv, environment(self.env | secrets), self.cwd)
        except (OSError, ValueError) as error:
            word = Retry if isinstance(error, BlockingIOError) else Fail
            raise word(f'"{argv[0]}" could not be started: {error}') from None
        with closing(child):
            # A little more is kept, so that the cut cannot leave half of a secret unmasked.
            written = _converse(child, data, deadline, self.max_bytes + mask.longest + 1)
        stdout, stderr = (mask.data(each)[: self.max_bytes].decode(errors="replace") for each in written)
        code = child.process.returncode
        if code and code not in accept:
            how = f"exited with {code}" if code > 0 else f"was killed by signal {-code}"
            message = f'"{argv[0]}" {how}: {(stderr or stdout).strip()[-_QUOTED:]}'
            raise Fail(message) if is_read and code > 0 else ChildProcessError(message)
        truncated = any(len(each) > self.max_bytes for each in written)
        return Finished(exit_code=code, stdout=stdout, stderr=stderr, truncated=truncated)


def _converse(child: Child, data: bytes, deadline: float, keep: int) -> list[bytes]:
    """Returns the start of stdout and of stderr. The rest is read and dropped, so that the program can finish."""
    kept = {child.stdout.fileno(): bytearray(), child.stderr.fileno(): bytearray()}
    unsent, exited = memoryview(data), False
    os.set_blocking(child.stdin.fileno(), False)
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdin, selectors.EVENT_WRITE)
        for pipe in kept:
            selector.register(pipe, selectors.EVENT_READ)
        while True:
            if not exited and child.process.poll() is not None:
                # What it left in the background would go on acting after the receipt, and hold the pipes open.
                child.end()
                exited, deadline = True, time.monotonic() + _DRAIN_S
            left_s = deadline - time.monotonic()
            if left_s <= 0 and not exited:
                raise TimeoutError("the program was killed at the step's deadline.")
            ready = selector.select(0 if exited else min(left_s, _POLL_S if selector.get_map() else 0.002))
            for key, _ in ready:
                if key.fd not in kept:
                    try:
                        unsent = unsent[os.write(key.fd, unsent[:_CHUNK]) :]
                    except BlockingIOError:
                        continue
                    except BrokenPipeError:
                        unsent = unsent[:0]
                    if not unsent:
                        selector.unregister(key.fd)
                        child.stdin.close()
                elif chunk := os.read(key.fd, _CHUNK):
                    kept[key.fd] += chunk[: keep - len(kept[key.fd])]
                else:
                    selector.unregister(key.fd)
            if exited and (not ready or left_s <= 0):
                return [bytes(each) for each in kept.values()]
