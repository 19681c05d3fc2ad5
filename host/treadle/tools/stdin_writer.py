"""Messages to a child's stdin, a line each, in the order in which they were sent."""

from __future__ import annotations

import asyncio
from collections import deque
from contextlib import suppress

import anyio
from mcp.shared.message import SessionMessage

from treadle_servers.processes import Pipe

BROKEN = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class StdinWriter:
    """Sending never waits, so neither a call nor its cancellation is held up by a server that has stopped reading."""

    def __init__(self, stdin: Pipe) -> None:
        self._stdin = stdin
        self._backlog: deque[bytes] = deque()  # what the pipe had no room for, until it has all been written
        self._news = asyncio.Event()
        self._is_closed = False

    async def send(self, item: SessionMessage) -> None:
        if self._is_closed:
            raise anyio.ClosedResourceError
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
        if not self._backlog:
            with suppress(*BROKEN):  # `write_backlog` will meet it again, and end the connection.
                line = line[self._stdin.send_some(line) :]
        if line:
            self._backlog.append(line)
            self._news.set()

    async def write_backlog(self) -> None:
        """Until it is closed, or the pipe breaks."""
        while self._backlog or not self._is_closed:
            if self._backlog:
                await self._stdin.send(self._backlog[0])
                self._backlog.popleft()
            else:
                self._news.clear()
                await self._news.wait()

    def close(self) -> None:
        self._is_closed = True
        self._news.set()

    async def aclose(self) -> None:
        self.close()
