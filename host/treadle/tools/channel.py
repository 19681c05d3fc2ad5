"""Messages from one task to another. anyio's own streams would cost a tool call five more turns of the event loop."""

from __future__ import annotations

import asyncio

import anyio
from mcp.shared.message import SessionMessage


class Channel:
    """For one receiver. It has no bound, so sending never waits."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[SessionMessage | None] = asyncio.Queue()
        self._is_closed = False

    @property
    def is_backed_up(self) -> bool:
        """Whether a message has yet to be received."""
        return not self._queue.empty()

    async def send(self, message: SessionMessage) -> None:
        if self._is_closed:
            raise anyio.ClosedResourceError
        self._queue.put_nowait(message)

    async def receive(self) -> SessionMessage:
        """Raises EndOfStream once it is closed and all that was sent has been received."""
        message = None if self._is_closed and self._queue.empty() else await self._queue.get()
        if message is None:
            raise anyio.EndOfStream
        return message

    def close(self) -> None:
        self._is_closed = True
        self._queue.put_nowait(None)

    async def aclose(self) -> None:
        self.close()
