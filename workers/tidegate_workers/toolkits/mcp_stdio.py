"""Carries MCP messages to and from a server's process.

The client's own transport leaves the server running if the worker is killed, reads a line of any length, and logs what
it cannot parse.
"""

import asyncio
import signal
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from tidegate_policies.limits import MAX_VALUE_BYTES
from tidegate_workers.toolkits.processes import Child

# A result commonly comes twice: structured, and as text.
MAX_MESSAGE_BYTES = 3 * MAX_VALUE_BYTES

_POLL_S = 0.05
_GRACE_S = 1.0
_CHUNK = 65_536


@asynccontextmanager
async def transport(child: Child, on_stderr: Callable[[bytes], None]) -> AsyncIterator[tuple[Any, Any]]:
    """Ends the child with the block."""
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
    outgoing, collect = anyio.create_memory_object_stream[SessionMessage](0)
    loop = asyncio.get_running_loop()
    pipes: list[asyncio.BaseTransport] = []
    tasks: list[asyncio.Task[None]] = []

    async def reader_of(pipe: IO[bytes], limit: int) -> asyncio.StreamReader:
        reader = asyncio.StreamReader(limit)
        pipes.append((await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe))[0])
        return reader

    try:
        stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, child.stdin)
        pipes.append(stdin)
        stdout, stderr = await reader_of(child.stdout, MAX_MESSAGE_BYTES), await reader_of(child.stderr, _CHUNK)
        work = (_receive(stdout, deliver), _send(collect, stdin), _overhear(stderr, on_stderr), _watch(child, deliver))
        tasks += map(asyncio.create_task, work)
        yield incoming, outgoing
    finally:
        try:
            with anyio.CancelScope(shield=True):
                for pipe in pipes[:1]:
                    pipe.close()
                if not await _exits(child, _GRACE_S):
                    child.send(signal.SIGTERM)
                    await _exits(child, _GRACE_S)
        finally:
            for task in tasks:
                task.cancel()
            for pipe in pipes:
                pipe.close()
            for stream in (deliver, incoming, outgoing, collect):
                stream.close()
            child.end()


async def _receive(stdout: asyncio.StreamReader, deliver: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
    # A line past the limit raises ValueError, and ends the connection as an exit does.
    with deliver, suppress(ValueError, OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):
        while line := await stdout.readline():
            try:
                message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
            except ValueError:
                continue  # many servers print a banner
            await deliver.send(SessionMessage(message))


async def _send(collect: MemoryObjectReceiveStream[SessionMessage], stdin: asyncio.WriteTransport) -> None:
    with suppress(anyio.ClosedResourceError):
        async for each in collect:
            if not stdin.is_closing():
                stdin.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _overhear(stderr: asyncio.StreamReader, on_stderr: Callable[[bytes], None]) -> None:
    while chunk := await stderr.read(_CHUNK):
        on_stderr(chunk)


async def _watch(child: Child, deliver: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
    """A server's own children may hold its pipes open after it has gone."""
    await _exits(child, float("inf"))
    child.end()
    await asyncio.sleep(_GRACE_S)
    deliver.close()


async def _exits(child: Child, within_s: float) -> bool:
    until = time.monotonic() + within_s
    while child.process.poll() is None and time.monotonic() < until:
        await asyncio.sleep(_POLL_S)
    return child.process.returncode is not None
