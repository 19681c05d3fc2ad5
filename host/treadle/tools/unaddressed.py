"""Errors with `id: null`, on a transport that has one stream for all answers. Each is given to its request, if known.

Such an error answers something that the server could not read. That may be a notification, to which some servers
object, so it is put down to one of those first. Otherwise it answers a request that was open when it came: whichever
is left once the others have their answers.
"""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from mcp.shared.message import SessionMessage
from mcp.types import ErrorData, JSONRPCError, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse

from treadle.tools.health import Health
from treadle.tools.streams import Incoming, Stream

UNADDRESSED = (
    -32900
)  # The code that such an error is given. The match is an inference, so the call's outcome is unknown.
MAX_KEPT = 64


@asynccontextmanager
async def addressing(transport: Any, health: Health) -> AsyncIterator[tuple[Any, Any]]:
    async with transport as (incoming, outgoing):
        ledger = _Ledger(health)
        yield _Incoming(incoming, ledger), _Outgoing(outgoing, ledger)


class _Ledger:
    def __init__(self, health: Health) -> None:
        self._health = health
        self._sent = 0
        self._open: dict[Any, int] = {}  # by each request's id, its place among all that was sent
        self._notifications: deque[int] = deque(maxlen=MAX_KEPT)  # the places of those that may yet draw an error
        self._errors: deque[tuple[ErrorData, int]] = deque(maxlen=MAX_KEPT)  # each with how much had been sent

    def note_sent(self, message: object) -> None:
        self._sent += 1
        if isinstance(message, JSONRPCNotification):
            self._notifications.append(self._sent)
            if message.method == "notifications/cancelled":
                self._open.pop((message.params or {}).get("requestId"), None)
        elif isinstance(message, JSONRPCRequest) and message.method != "subscriptions/listen":  # which never ends
            if message.method in ("initialize", "server/discover"):  # Any earlier attempt has been given up.
                self._open.clear()
            self._open[message.id] = self._sent

    def answers_after(self, message: object) -> list[JSONRPCError]:
        """Take note of what has come. Returns the errors whose requests are now known."""
        if isinstance(message, JSONRPCError) and message.id is None:
            if self._notifications:
                self._notifications.popleft()
                return []
            self._errors.append((message.error, self._sent))
            self._health.unaddressed = message.error.message
        elif isinstance(message, JSONRPCError | JSONRPCResponse):
            place = self._open.pop(message.id, 0)
            while self._notifications and self._notifications[0] < place:  # The server has read past these.
                self._notifications.popleft()
        return self._matched() if self._errors else []

    def _matched(self) -> list[JSONRPCError]:
        suspects = [request for request, place in self._open.items() if place <= self._errors[-1][1]]
        if len(suspects) > len(self._errors):
            return []
        answers = []
        for request, (error, _) in zip(suspects, self._errors, strict=False):
            del self._open[request]
            answers.append(
                JSONRPCError(jsonrpc="2.0", id=request, error=error.model_copy(update={"code": UNADDRESSED}))
            )
        self._errors.clear()
        self._health.unaddressed = None
        return answers


class _Outgoing(Stream):
    def __init__(self, stream: Any, ledger: _Ledger) -> None:
        super().__init__(stream)
        self._ledger = ledger

    async def send(self, item: SessionMessage) -> None:
        self._ledger.note_sent(item.message)
        await self._stream.send(item)


class _Incoming(Incoming):
    def __init__(self, stream: Any, ledger: _Ledger) -> None:
        super().__init__(stream)
        self._ledger = ledger
        self._due: list[JSONRPCError] = []

    async def receive(self) -> Any:
        if self._due:
            return SessionMessage(self._due.pop(0))
        item = await self._stream.receive()
        self._due = self._ledger.answers_after(getattr(item, "message", None))
        return item
