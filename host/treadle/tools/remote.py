"""MCP over HTTP, through the SDK's transports, with each body bounded and mended and each status kept."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from ipaddress import ip_address
from ssl import SSLContext
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from treadle.config.server_entry import ServerEntry
from treadle.core.json_size import ValueCounter
from treadle.core.values import Json
from treadle.tools.health import MAX_MESSAGE_BYTES, TOO_COMPLEX, TOO_LARGE, Health
from treadle.tools.large_messages import HUGE_BYTES, MAX_VALUES, SMALL_BYTES, mend_body, take_result_out
from treadle_servers.worker import OverLimit

CONNECT_SECONDS = 15
GOODBYE_SECONDS = 2
ERROR_BODY_SECONDS = 2
ERROR_BODY_BYTES = 20_000  # More than is shown, so that a secret is redacted before any cut could split it.


@dataclass(slots=True)
class Exchange:
    """What the SDK does not pass on about one request. It sends in the caller's context, so hooks can find this."""

    raw: Json | None = None  # the result, before validation
    huge_result: Json | None = None  # for which the SDK was given a stand-in
    status: int = 0  # of the last POST
    in_session: bool = False
    too_large: str | None = None  # why the answer was not read
    error_body: str = ""  # the beginning of what came with an error status


exchange: ContextVar[Exchange] = ContextVar("exchange")


@asynccontextmanager
async def streamable_transport(entry: ServerEntry, auth: httpx2.Auth | None, health: Health) -> AsyncIterator[Any]:
    assert entry.url
    with anyio.CancelScope() as scope:
        async with (
            _client(entry, auth, None) as http,
            streamable_http_client(
                entry.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams
            scope.deadline = anyio.current_time() + GOODBYE_SECONDS  # Ending the session has no limit of its own.


def sse_transport(entry: ServerEntry, auth: httpx2.Auth | None, health: Health) -> Any:
    assert entry.url
    client = _client(entry, auth, health.end)
    return sse_client(entry.url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_MESSAGE_BYTES)


def _client(entry: ServerEntry, auth: httpx2.Auth | None, end: Callable[[str], None] | None) -> httpx2.AsyncClient:
    """`end` is for legacy SSE, which is over once its one stream ends or a POST is refused."""
    direct = entry.socket or _is_loopback(urlsplit(entry.url or "").hostname or "")
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
    headers = httpx2.Headers({"Accept-Encoding": "identity"})
    headers.update(entry.headers)
    return httpx2.AsyncClient(
        # With a transport of our own, the environment's proxies are not used.
        transport=httpx2.AsyncHTTPTransport(uds=entry.socket, verify=_tls(), limits=limits) if direct else None,
        verify=_tls(),
        limits=limits,
        headers=headers,
        auth=auth,
        timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),  # Every request has a deadline of its own.
        event_hooks={"response": [partial(_observe, bool(auth), end)]},
    )


async def _observe(can_log_in: bool, end: Callable[[str], None] | None, response: httpx2.Response) -> None:
    """Note the status for whoever sent the request, and put our limits between the body and the SDK."""
    if response.request.method != "POST":
        response.stream = _Body(response, Exchange(), end if response.is_success else None)
        return
    current = exchange.get(Exchange())
    current.status, current.in_session = response.status_code, "mcp-session-id" in response.request.headers
    will_log_in = can_log_in and response.status_code in (401, 403)
    response.stream = body = _Body(response, current, None)
    current.error_body = await body.beginning() if response.is_error else ""
    if end and response.is_error and not will_log_in:
        end(f"it answered HTTP {response.status_code}")


@cache
def _tls() -> SSLContext:
    return httpx2.create_ssl_context()


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Body(httpx2.AsyncByteStream):
    """Passes on whole lines of an event stream, or the whole of any other body."""

    def __init__(self, response: httpx2.Response, current: Exchange, end: Callable[[str], None] | None) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        # Decompressed here, a piece at a time, so that the limits count what will be held.
        self._source = httpx2.Response(response.status_code, headers=response.headers, stream=response.stream)
        response.headers.pop("content-encoding", None)
        self._chunks, self._read_ahead = self._source.aiter_bytes(), bytearray()
        self._current, self._end, self._values = current, end, ValueCounter()
        self._answers_a_post = response.request.method == "POST"
        self._events = "text/event-stream" in response.headers.get("content-type", "")

    async def beginning(self) -> str:
        """The SDK reads the body of an error only if it is JSON-RPC, and a proxy's or a framework's is not."""
        with anyio.move_on_after(ERROR_BODY_SECONDS), suppress(httpx2.HTTPError):
            while len(self._read_ahead) < ERROR_BODY_BYTES and (chunk := await anext(self._chunks, None)) is not None:
                self._read_ahead += chunk
        return self._read_ahead[:ERROR_BODY_BYTES].decode(errors="replace")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = self._read_ahead
        try:
            async for chunk in self._chunks:
                if self._events and (cut := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1):
                    held += chunk[:cut]
                    lines, held = await self._mended(held), bytearray(chunk[cut:])
                    yield lines
                else:
                    held += chunk
                if len(held) > MAX_MESSAGE_BYTES:
                    held.clear()
                    self._current.too_large = TOO_LARGE
                    raise httpx2.SSEError(TOO_LARGE)
            yield await self._mended(held)
        except OverLimit:
            self._current.too_large = TOO_COMPLEX
            raise httpx2.SSEError(TOO_COMPLEX) from None
        finally:
            if self._end:
                self._end(self._current.too_large or "it closed its event stream")

    async def _mended(self, data: bytearray) -> bytes:
        if self._events and len(data) <= SMALL_BYTES:  # One event may come as many small lines.
            if data.startswith((b"\n", b"\r\n")) or b"\n\n" in data or b"\n\r\n" in data or b"\r\r" in data:
                self._values = ValueCounter()
            if self._values.add(bytes(data)) > MAX_VALUES:
                raise OverLimit("has too many values")
        if self._answers_a_post and len(data) > HUGE_BYTES:
            body, self._current.huge_result = await take_result_out(data, self._events)
            return body
        return await mend_body(data, self._events)

    async def aclose(self) -> None:
        await self._source.aclose()
