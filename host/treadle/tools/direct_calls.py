"""Tool calls to a child process, sent beside the SDK's session and not through it.

The session keeps the handshake, the listing and whatever the server asks of us. For a call it would only match the
answer to the request, and its layers for that are a tenth of a step's CPU.
"""

from __future__ import annotations

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import anyio
import anyio.lowlevel
from mcp import MCPError, types
from mcp.shared.dispatcher import ProgressFnT, coerce_request_id
from mcp.shared.exceptions import ConnectionClosedError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from treadle.core.values import Json
from treadle.tools.streams import Incoming

log = logging.getLogger(__name__)

FIRST_ID = 10**9  # The session counts its own requests from 1. These still fit a server's 32-bit integer.


class _OpenCall(NamedTuple):
    answer: asyncio.Future[types.JSONRPCResponse | types.JSONRPCError | None]  # None if the connection closes first
    on_progress: ProgressFnT


class DirectCalls:
    """For one connection. It fails as the session would: with MCPError, or ConnectionClosedError."""

    def __init__(self) -> None:
        self._ids = itertools.count(FIRST_ID)
        self._open: dict[types.RequestId, _OpenCall] = {}
        self._outgoing: Any = None  # while connected. Sending on it never waits.

    @asynccontextmanager
    async def sharing(self, transport: Any) -> AsyncIterator[tuple[Any, Any]]:
        """The transport for the session, which is not shown the messages that concern these calls."""
        async with transport as (incoming, outgoing):
            self._outgoing = outgoing
            yield _ForSession(incoming, self), outgoing

    async def call(self, params: Json, on_progress: ProgressFnT) -> Json:
        """The result as the server wrote it."""
        await anyio.lowlevel.checkpoint_if_cancelled()  # A task that has been cancelled sends nothing.
        call_id = next(self._ids)
        params = params | {"_meta": params.get("_meta", {}) | {"progressToken": call_id}}
        request = types.JSONRPCRequest(jsonrpc="2.0", id=call_id, method="tools/call", params=params)
        call = self._open[call_id] = _OpenCall(asyncio.get_running_loop().create_future(), on_progress)
        try:
            answer = await call.answer if await self._send(request) else None
        except asyncio.CancelledError:
            about = {"requestId": call_id, "reason": "caller cancelled"}
            await self._send(types.JSONRPCNotification(jsonrpc="2.0", method="notifications/cancelled", params=about))
            raise
        finally:
            del self._open[call_id]
        if answer is None:
            raise ConnectionClosedError(code=types.CONNECTION_CLOSED, message="Connection closed")
        if isinstance(answer, types.JSONRPCError):
            raise MCPError.from_error_data(answer.error)
        return answer.result

    async def take(self, message: types.JSONRPCMessage) -> bool:
        """False if the message is for the session, which drops a late answer as it does any that it does not know."""
        if isinstance(message, types.JSONRPCResponse | types.JSONRPCError):
            call = None if message.id is None else self._open.get(coerce_request_id(message.id))
            if call and not call.answer.done():
                call.answer.set_result(message)
            return call is not None
        if isinstance(message, types.JSONRPCNotification) and message.method == "notifications/progress":
            with suppress(ValidationError):
                told = types.ProgressNotificationParams.model_validate(message.params)
                if call := self._open.get(coerce_request_id(told.progress_token)):
                    try:
                        await call.on_progress(told.progress, told.total, told.message)
                    except Exception:  # It would end the connection, and with it every task's calls.
                        log.exception("Cannot show a tool's progress")
                    return True
        return False

    def close(self) -> None:
        """Fail the calls that are open, and any later one."""
        self._outgoing = None
        for call in self._open.values():
            if not call.answer.done():
                call.answer.set_result(None)

    async def _send(self, message: types.JSONRPCMessage) -> bool:
        """False if the connection has closed."""
        if self._outgoing is None:
            return False
        try:
            await self._outgoing.send(SessionMessage(message))
        except anyio.ClosedResourceError:
            return False
        return True


class _ForSession(Incoming):
    """The session reads this to its end and then closes it, however the connection ends."""

    def __init__(self, stream: Any, calls: DirectCalls) -> None:
        super().__init__(stream)
        self._calls = calls

    async def receive(self) -> SessionMessage:
        while True:
            item: SessionMessage = await self._stream.receive()
            if not await self._calls.take(item.message):
                return item

    async def aclose(self) -> None:
        self._calls.close()
        await super().aclose()
