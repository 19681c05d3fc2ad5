"""One provider's address, headers and sockets, shared by all its models and tasks."""

from __future__ import annotations

import asyncio
import base64
import functools
import json
import ssl
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import httpx2
from httpx2._utils import URLPattern, get_environment_proxies

from treadle.errors import TreadleError
from treadle.models.breaker import Breaker
from treadle.models.endpoints import Endpoint
from treadle.models.history import Body
from treadle.models.transport import KEEP_ALIVE_SECONDS, Response, Transport

Headers = Mapping[str, object]  # One whose value is not text is left out.
LOOPBACK = ("127.0.0.1", "localhost", "::1")  # A proxy cannot reach these.


class NotSent(Exception):
    """Something that the request needs could not be reached, and may be later. The message says what."""


class Refused(httpx2.HTTPError):
    """The provider answered with an error. It has the same fields as the SDKs' errors for that."""

    def __init__(self, response: Response, body: object) -> None:
        super().__init__(f"status {response.status_code}")
        self.response, self.body = response, body


class Connection:
    stream_errors: tuple[type[Exception], ...] = ()  # what sending or reading may raise, beyond the transport's errors

    def __init__(self, endpoint: Endpoint, usual_headers: Headers) -> None:
        """`usual_headers` are those of the wire format. The user's own replace them."""
        self.endpoint = endpoint
        self.breaker = Breaker()
        self._usual_headers = usual_headers
        self._base_url = ""
        self._proxy: httpx2.Proxy | None = None
        self._is_warm = False
        self._transport: Transport | None = None
        self._sent_headers: dict[str, str] = {}
        self._streams = 0
        self._was_used = False  # since `_timer` was set
        self._timer: asyncio.TimerHandle | None = None
        self._closing: asyncio.Future[Any] | None = None

    @property
    def address(self) -> str:
        """The host and port that requests go to."""
        return httpx2.URL(self._base_url).netloc.decode()

    @asynccontextmanager
    async def post(self, route: str, body: Body, *, stream: bool = True) -> AsyncIterator[Response]:
        """The response, unread. Raises the SDK's, httpx2's or aiohttp's errors, or TreadleError or NotSent."""
        await self._prepare()
        self._streams += 1
        try:
            response = await self._send(route, body, stream)
            try:
                if not response.is_success:
                    raise await _refusal(response)
                yield response
            finally:
                await response.aclose()
        finally:
            self._streams -= 1
            self._was_used = True
            if not self._timer:
                self._close_if_idle()

    def _close_if_idle(self) -> None:
        """After a whole period with no use. This also ends a connection that a reload has replaced."""
        if self._streams or self._was_used:
            self._was_used = False
            self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._close_if_idle)
        else:
            self._timer = None
            self._close()

    async def _prepare(self) -> None:
        self.warm()

    async def _send(self, route: str, body: Body, stream: bool) -> Response:
        if self._transport is None:
            self._sent_headers = self._all_headers()
            self._transport = Transport(tls(), self.endpoint.settings.connect_seconds, self._proxy)
        return await self._transport.post(self._base_url + route + self.endpoint.query, self._sent_headers, body)

    def _all_headers(self) -> dict[str, str]:
        """A later header replaces one of the same name."""
        key = self.endpoint.settings.api_key
        bearer = {"Authorization": f"Bearer {key}" if key else None}
        given = (self._usual_headers, bearer, self.endpoint.headers, _login(self.endpoint))
        merged = {name.lower(): (name, value) for headers in given for name, value in headers.items()}
        headers = {name: value.strip() for name, value in merged.values() if isinstance(value, str)}
        if not all(value.isprintable() for value in headers.values()):
            heading = self.endpoint.heading
            raise TreadleError(f"A key or header under {heading} has a line break or a control character. Remove it.")
        return headers

    def warm(self) -> None:
        """Get ready to send, but open nothing."""
        if self._is_warm:
            return
        try:
            self._set_up(httpx2.URL(self.endpoint.base_url))
        except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise TreadleError(
                f"Cannot make a client for {self.endpoint.name}: {str(error).rstrip('.')}. "
                "Check its base_url, the *_PROXY variables and SSL_CERT_FILE."
            ) from error
        self._is_warm = True

    def _set_up(self, url: httpx2.URL) -> None:
        tls()
        self._base_url = str(url.copy_with(userinfo=b"")).removesuffix("/")  # aiohttp refuses a login given twice
        self._proxy = None if self.endpoint.host in LOOPBACK else proxy_for(url)

    async def aclose(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._close()
        if self._closing:
            await self._closing

    def _close(self) -> None:
        if self._is_warm:
            self._closing = asyncio.gather(*self._closers())
            self._is_warm, self._transport = False, None

    def _closers(self) -> list[Awaitable[None]]:
        return [self._transport.aclose()] if self._transport else []


def proxy_for(url: httpx2.URL) -> httpx2.Proxy | None:
    """The proxy that the *_PROXY variables name for this address, chosen as the SDKs' HTTP client chooses it."""
    proxies = {URLPattern(pattern): proxy for pattern, proxy in get_environment_proxies().items()}
    chosen = next((proxies[pattern] for pattern in sorted(proxies) if pattern.matches(url)), None)
    return httpx2.Proxy(chosen) if chosen else None


def _login(endpoint: Endpoint) -> dict[str, str]:
    """The header for a user and password in base_url."""
    url = httpx2.URL(endpoint.base_url)
    login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    return {"Authorization": f"Basic {login}"} if url.userinfo else {}


async def _refusal(response: Response) -> Refused:
    text = (await response.aread()).decode(errors="replace").strip()
    try:
        return Refused(response, json.loads(text))
    except (ValueError, RecursionError):
        return Refused(response, text)


def never_sent(error: BaseException | None) -> bool:
    """Told from aiohttp's own error, since the SDKs call a connection that drops after the request a failed connect."""
    while error and not isinstance(error, aiohttp.ClientError):
        error = error.__cause__
    return isinstance(
        error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
    )


@functools.cache
def tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
