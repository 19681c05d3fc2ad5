"""One streamed attempt, the same for every wire format: deadlines, a size limit, and trouble as a value."""

from __future__ import annotations

import asyncio
import json
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, ClassVar, Protocol, cast

import aiohttp.http
import httpx2

from treadle.core.model import Failure, ModelInfo, Reply, Request
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.models.connection import Connection, never_sent
from treadle.models.endpoints import Endpoint
from treadle.models.failures import one_line, refusal, retry_after
from treadle.models.history import Body
from treadle.models.sendable import clean_text

STREAM_BYTES = 2**20  # with STREAM_BYTES_A_TOKEN for each token allowed; a token in its own event takes about 300
STREAM_BYTES_A_TOKEN = 1024
LINGER_SECONDS = 1  # after the last event, for the end of the response, which lets its socket be used again

BROKEN = (httpx2.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, ssl.SSLError)
ODD_SHAPES = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Draft(Protocol):
    """A reply, as its events arrive."""

    whole: bool  # the provider has said why it stopped
    ended: bool  # and will say no more

    def add(self, event: Json) -> str | None:
        """The text to show, often empty. None for an event that shows no progress."""
        ...

    def reply(self, request: Request) -> Reply: ...


class Adapter(ABC):
    route: ClassVar[str]
    sdk_error: ClassVar[type[Exception]]

    def __init__(self, info: ModelInfo, params: Json, connection: Connection) -> None:
        self.info = info
        self.params = params
        self.connection = connection
        self.endpoint = connection.endpoint
        self.model = info.name.partition(":")[2]

    @staticmethod
    @abstractmethod
    def connect(endpoint: Endpoint) -> Connection: ...

    @abstractmethod
    def body(self, request: Request) -> Body: ...

    @abstractmethod
    def draft(self) -> Draft: ...

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply | Failure:
        outcome = await self.attempt(self.body(request), request, on_text)
        self.connection.breaker.record(outcome)
        return outcome

    async def count(self, request: Request) -> int | None:
        return None

    def pause_seconds(self) -> float:
        return self.connection.breaker.pause_seconds()

    async def attempt(self, body: Body, request: Request, on_text: Callable[[str], None]) -> Reply | Failure:
        settings, draft = self.endpoint.settings, self.draft()
        now = asyncio.get_running_loop().time
        deadline = now() + settings.reply_seconds
        failure: Failure | None
        try:
            async with asyncio.timeout(min(settings.idle_seconds, settings.reply_seconds)) as timeout:

                def progress(text: str) -> None:
                    wait = LINGER_SECONDS if draft.ended else settings.idle_seconds
                    due = min(now() + wait, deadline)
                    if abs(due - (timeout.when() or 0)) > wait / 100:  # a new timer for each token would be dear
                        timeout.reschedule(due)
                    if text:
                        on_text(clean_text(text))

                async with self.connection.post(self.route, body) as response:
                    failure = await self._read(response, request, draft, progress)
        except TimeoutError:
            limit = "reply_seconds" if now() + 0.01 >= deadline else "idle_seconds"
            failure = None if draft.whole else self._lost(f"timed out ({limit} = {getattr(settings, limit):g})")
        except TreadleError as error:
            failure = Failure(kind="fatal", message=one_line(str(error), self.endpoint))
        except (self.sdk_error, *BROKEN) as error:
            failure = None if draft.whole else self._failure(error, request)
        if failure or not draft.whole:
            return failure or self._lost("ended its stream before the reply was complete")
        try:
            return draft.reply(request)
        except ODD_SHAPES as error:
            return self._lost(f"sent a reply that cannot be read: {error!r}")

    async def _read(
        self, response: httpx2.Response, request: Request, draft: Draft, progress: Callable[[str], None]
    ) -> Failure | None:
        if "text/event-stream" not in response.headers.get("content-type", "").lower():
            remedy = f"Check api and base_url under [providers.{self.endpoint.name}]"
            return self._lost(f"did not answer with a stream. {remedy}", fatal=True)
        room = limit = STREAM_BYTES + STREAM_BYTES_A_TOKEN * request.max_tokens
        response.encoding = "utf-8"  # An event stream is, whatever its header says.
        source = httpx2.EventSource(response, max_event_size=limit)
        async with aclosing(cast("AsyncGenerator[httpx2.ServerSentEvent]", aiter(source))) as events:
            async for sent in events:
                room -= len(sent.data)
                if room < 0:
                    return self._lost(f"sent over {limit:,} bytes: it seems to ignore max_tokens", fatal=True)
                if draft.ended or not sent.data or sent.event == "ping":
                    continue
                try:
                    event = {"type": "done"} if sent.data == "[DONE]" else json.loads(sent.data)
                    if event.get("error") or sent.event == "error":
                        return refusal(self.endpoint, self.info.name, None, event, request.prefix.tools)
                    text = draft.add(event)
                except ODD_SHAPES:
                    return self._lost(f"sent an event that cannot be read: {sent.data}")
                if text is not None:
                    progress(text)
        return None

    def _failure(self, error: Exception, request: Request) -> Failure:
        response: httpx2.Response | None = getattr(error, "response", None)
        if response is not None and not response.is_success:
            body: Any = getattr(error, "body", None)
            failure = refusal(self.endpoint, self.info.name, response.status_code, body, request.prefix.tools)
            return failure.model_copy(update={"retry_after": retry_after(response.headers)})
        cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__ or error
        why = one_line(str(cause) or type(cause).__name__, self.endpoint).rstrip(".")
        if never_sent(error):
            name, address = self.endpoint.name, self.endpoint.address
            message = f"Cannot reach {name} at {address}: {why}. Check that it is up, and its base_url."
            return Failure(kind="unreachable", message=message)
        return self._lost(f"broke off: {why}")

    def _lost(self, what: str, *, fatal: bool = False) -> Failure:
        message = one_line(f"{self.endpoint.name} {what}.", self.endpoint)
        return Failure(kind="fatal" if fatal else "transient", message=message, billed=True)
