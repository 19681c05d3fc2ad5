"""One streamed attempt, the same for every wire format: deadlines, a size limit, and trouble as a value."""

from __future__ import annotations

import json
import logging
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Protocol

import aiohttp.http
import httpx2

from treadle.core.model import Effort, Failure, ModelInfo, Reply, Request
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.models.connection import Connection, NotSent, never_sent
from treadle.models.deadlines import Deadlines
from treadle.models.endpoints import Endpoint
from treadle.models.event_stream import EventStream, SentEvent
from treadle.models.failures import one_line, parts_refused, refusal, with_headers
from treadle.models.history import Body
from treadle.models.options import nearer_effort, with_effort
from treadle.models.sendable import clean_text
from treadle.models.transport import Response
from treadle.models.wordings import RequestPart

log = logging.getLogger(__name__)

_ACCEPTED_EFFORT = "accepted effort"  # a key of `Request.cache`, which lasts as long as a conversation does
STREAM_BYTES = 2**20  # with STREAM_BYTES_A_TOKEN for each token allowed; a token in its own event takes about 300
STREAM_BYTES_A_TOKEN = 1024

BROKEN = (httpx2.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, ssl.SSLError)
ODD_SHAPES = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Draft(Protocol):
    """A reply, as its events arrive."""

    whole: bool  # the provider has said why it stopped
    ended: bool  # and will say no more

    @property
    def bill(self) -> Json:
        """The provider's own usage object, with what `how_served` finds."""
        ...

    def add(self, event: Json) -> str | None:
        """The text to show, often empty. None for an event that shows no progress."""
        ...

    def reply(self, request: Request) -> Reply: ...


def how_served(message: Json) -> Json:
    """The fields beside a reply's usage that bear on its price."""
    return {name: message[name] for name in ("service_tier", "model") if message.get(name)}


class Adapter(ABC):
    """One model, in one wire format."""

    api: ClassVar[str]  # the format's name, as `api` has it in the config
    route: str
    echoes: ClassVar[int] = 0  # how often a stream repeats the request's tools and system prompt

    def __init__(self, info: ModelInfo, params: Json, connection: Connection) -> None:
        self.info = info
        self.params = params
        self.connection = connection
        self.endpoint = connection.endpoint
        self.model = info.name.partition(":")[2]
        self._errors: tuple[type[Exception], ...] = (*BROKEN, *connection.stream_errors)

    @staticmethod
    @abstractmethod
    def connect(endpoint: Endpoint) -> Connection:
        """A connection that all of this provider's models can share."""

    @abstractmethod
    def body(self, request: Request) -> Body:
        """The request as it is sent."""

    @abstractmethod
    def draft(self) -> Draft:
        """An empty reply, for the stream's events to fill."""

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply | Failure:
        """Make one billable attempt. A refusal costs nothing, so a request that it changes is sent again at once."""
        body = self.body(request)
        outcome = await self.attempt(body, request, on_text)
        while _is_free_refusal(outcome) and (adapted := self.body(request)) != body:
            body = adapted
            outcome = await self.attempt(body, request, on_text)
        self.connection.breaker.record(outcome)
        return outcome

    async def count(self, request: Request) -> int | None:
        return None

    def pause_seconds(self) -> float:
        return self.connection.breaker.pause_seconds()

    def params_for(self, request: Request) -> Json:
        """The fields that the config adds to this request."""
        return self._params_at(self._effort(request))

    def _params_at(self, effort: Effort | None) -> Json:
        return with_effort(self.params, self.endpoint.provider, self.api, effort)

    def _effort(self, request: Request) -> Effort | None:
        """The task's, unless this model has refused it."""
        effort: Effort | None = request.cache.get(_ACCEPTED_EFFORT, request.prefix.effort)
        return effort

    def _try_another_effort(self, request: Request) -> None:
        """Levels differ from model to model, and a fallback is asked with the level that was chosen for another."""
        refused = effort = self._effort(request)
        while effort and self._params_at(effort) == self._params_at(refused):
            effort = nearer_effort(effort)
        if self._params_at(effort) != self._params_at(refused):
            request.cache[_ACCEPTED_EFFORT] = effort
            log.warning("%s refuses effort %s, so it is sent %s", self.info.name, refused, effort or "no level")

    def adapt(self, blamed: list[RequestPart], request: Request) -> None:
        """Learn from a refusal how this server wants to be asked. If `body` then differs, it is sent at once."""
        return

    def error_in(self, event: Json) -> Json | None:
        """The error that an event of the stream reports, if it reports one."""
        return event if event.get("error") or event.get("type") == "error" else None

    def refused(self, status: int | None, body: Any, request: Request) -> Failure:
        """What an error means. `status` is None for one inside a stream."""
        failure = refusal(self.endpoint, self.info.name, status, body, request.prefix.tools)
        if _is_free_refusal(failure):
            blamed = parts_refused(body)
            if blamed[:1] == [RequestPart.EFFORT]:
                self._try_another_effort(request)
            self.adapt(blamed, request)
        return failure

    async def attempt(self, body: Body, request: Request, on_text: Callable[[str], None]) -> Reply | Failure:
        """Send `body` once, and read what comes back."""
        draft = self.draft()
        if failure := await self._stream(body, request, draft, on_text):
            return failure
        if not draft.whole:
            return self._lost("ended its stream before the reply was complete")
        try:
            return draft.reply(request).model_copy(update={"api": self.api, "bill": draft.bill})
        except ODD_SHAPES as error:
            return self._lost(f"sent a reply that cannot be read: {error!r}")

    async def _stream(
        self, body: Body, request: Request, draft: Draft, on_text: Callable[[str], None]
    ) -> Failure | None:
        """Send the request and fill the draft. Trouble that comes after the reply is whole does not count."""
        deadlines = Deadlines(self.endpoint.settings)

        def progress(text: str) -> None:
            if draft.ended:
                deadlines.ended()
            else:
                deadlines.progressed(wrote_text=bool(text))
            if text:
                on_text(clean_text(text))

        take = partial(self._take, request, draft, progress)
        most_bytes = STREAM_BYTES + STREAM_BYTES_A_TOKEN * request.max_tokens + self.echoes * len(body[0])
        try:
            async with deadlines.timeout, self.connection.post(self.route, body) as response:
                return await self._read(response, most_bytes, deadlines.heard, take)
        except self._errors as error:  # First, since aiohttp's failure to connect in time is a TimeoutError too.
            failure = self._failure(error, request)
        except TimeoutError:
            limit = deadlines.passed()
            failure = self._lost(f"timed out ({limit} = {getattr(self.endpoint.settings, limit):g})")
        except NotSent as error:
            failure = Failure(kind="unreachable", message=one_line(str(error), self.endpoint))
        except TreadleError as error:
            failure = Failure(kind="fatal", message=one_line(str(error), self.endpoint))
        return None if draft.whole else failure

    async def _read(
        self,
        response: Response,
        most_bytes: int,
        heard: Callable[[], None],
        take: Callable[[SentEvent], Failure | None],
    ) -> Failure | None:
        if "text/event-stream" not in response.headers.get("content-type", "").lower():
            remedy = f"Check api and base_url under {self.endpoint.heading}"
            return self._lost(f"did not answer with a stream. {remedy}", fatal=True)
        stream = EventStream()
        while chunk := await response.read_some():
            for sent in stream.add(chunk):
                if failure := take(sent):
                    return failure
            if stream.size > most_bytes:
                return self._lost(f"sent over {most_bytes:,} bytes: it seems to ignore max_tokens", fatal=True)
            if response.is_all_read:
                break
            heard()
        return None

    def _take(self, request: Request, draft: Draft, progress: Callable[[str], None], sent: SentEvent) -> Failure | None:
        if draft.ended or sent.name == "ping":
            return None
        try:
            event = {"type": "done"} if sent.data == "[DONE]" else json.loads(sent.data)
            if (error := self.error_in(event)) or sent.name == "error":
                return self.refused(None, error or event, request)
            text = draft.add(event)
        except ODD_SHAPES:
            return self._lost(f"sent an event that cannot be read: {sent.data}")
        if text is not None:
            progress(text)
        return None

    def _failure(self, error: Exception, request: Request) -> Failure:
        response: Response | httpx2.Response | None = getattr(error, "response", None)
        if response is not None and not response.is_success:
            failure = self.refused(response.status_code, getattr(error, "body", None), request)
            return with_headers(failure, response.headers)
        cause = error if isinstance(error, httpx2.HTTPError | aiohttp.ClientError) else error.__cause__ or error
        why = one_line(str(cause) or type(cause).__name__, self.endpoint).rstrip(".")
        if never_sent(error):
            name, address = self.endpoint.name, self.connection.address
            message = f"Cannot reach {name} at {address}: {why}. Check that it is up, and its base_url."
            return Failure(kind="unreachable", message=message)
        return self._lost(f"broke off: {why}")

    def _lost(self, what: str, *, fatal: bool = False) -> Failure:
        message = one_line(f"{self.endpoint.name} {what}.", self.endpoint)
        return Failure(kind="fatal" if fatal else "transient", message=message, billed=True)


def _is_free_refusal(outcome: Reply | Failure) -> bool:
    return isinstance(outcome, Failure) and outcome.kind == "fatal" and not outcome.billed
