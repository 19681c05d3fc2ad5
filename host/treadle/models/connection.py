"""One provider's SDK client and its sockets, shared by all its models and tasks."""

from __future__ import annotations

import asyncio
import base64
import functools
import json
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import httpx2

from treadle.errors import TreadleError
from treadle.models.breaker import Breaker
from treadle.models.endpoints import Endpoint
from treadle.models.history import Body
from treadle.models.transport import KEEP_ALIVE_SECONDS, Response, Transport

Sdk = Any  # the two SDKs' modules, and their clients, have the same shape but no common type


class NotSent(Exception):
    """Something that the request needs could not be reached, and may be later. The message says what."""


class Refused(httpx2.HTTPError):
    """The provider answered with an error. It has the same fields as the SDKs' errors for that."""

    def __init__(self, response: Response, body: object) -> None:
        super().__init__(f"status {response.status_code}")
        self.response, self.body = response, body


class Connection:
    stream_errors: tuple[type[Exception], ...] = ()  # what reading a response may raise, beyond the transport's errors

    def __init__(self, endpoint: Endpoint, sdk: Sdk, sdk_client: Callable[[Endpoint, httpx2.AsyncClient], Sdk]) -> None:
        self.endpoint = endpoint
        own = endpoint.headers
        has_key = endpoint.settings.api_key or "authorization" in map(str.lower, own)
        self._headers = own if has_key else own | {"Authorization": sdk.omit}
        self.breaker = Breaker()
        self._sdk, self._sdk_client = sdk, sdk_client
        self._client: Sdk = None
        self._http: httpx2.AsyncClient
        self._transport: Transport | None = None
        self._sent_headers: dict[str, str] = {}
        self._base_url = ""
        self._streams = 0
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
        if self._timer:
            self._timer.cancel()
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
            if not self._streams:  # This also ends a connection that a reload has replaced.
                self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._close)

    async def _prepare(self) -> None:
        self.warm()

    async def _send(self, route: str, body: Body, stream: bool) -> Response:
        """With the address, headers and proxy that the SDK would give it, but not through the SDK."""
        if self._transport is None:
            self._sent_headers = self._all_headers()
            proxy = proxy_for(self._http, self._base_url)
            self._transport = Transport(_tls(), self.endpoint.settings.connect_seconds, proxy)
        return await self._transport.post(self._base_url + route + self.endpoint.query, self._sent_headers, body)

    def _all_headers(self) -> dict[str, str]:
        """A later header replaces one of the same name."""
        given = (self._client.default_headers, self._client.auth_headers, self._headers, _login(self.endpoint))
        merged = {name.lower(): (name, value) for headers in given for name, value in headers.items()}
        headers = {name: value.strip() for name, value in merged.values() if isinstance(value, str)}  # not `omit`
        if not all(value.isprintable() for value in headers.values()):
            heading = self.endpoint.heading
            raise TreadleError(f"A key or header under {heading} has a line break or a control character. Remove it.")
        return headers

    def warm(self) -> None:
        """Make the client, which opens nothing."""
        if self._client:
            return
        try:
            url = httpx2.URL(self.endpoint.base_url)
            # For the clouds, which send through the SDK. On aiohttp, its pool does not slow as it grows.
            self._http = self._sdk.DefaultAioHttpClient(
                verify=_tls(),
                timeout=httpx2.Timeout(None, connect=self.endpoint.settings.connect_seconds),
                limits=httpx2.Limits(max_connections=0, keepalive_expiry=KEEP_ALIVE_SECONDS),  # 0 is no limit
                follow_redirects=False,
                auth=(url.username, url.password) if url.userinfo else None,
                trust_env=self.endpoint.host not in ("127.0.0.1", "localhost", "::1"),  # a proxy cannot reach those
            )
            self._client = self._sdk_client(self.endpoint, self._http)
            if url.userinfo:
                self._client.base_url = url.copy_with(userinfo=b"")  # aiohttp refuses a login given twice
            send_only_our_headers(self._client)
            self._base_url = str(self._client.base_url).removesuffix("/")
        except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise TreadleError(
                f"Cannot make a client for {self.endpoint.name}: {str(error).rstrip('.')}. "
                "Check its base_url, the *_PROXY variables and SSL_CERT_FILE."
            ) from error

    async def aclose(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._close()
        if self._closing:
            await self._closing

    def _close(self) -> None:
        if self._client:
            self._closing = asyncio.gather(self._client.close(), *[self._transport.aclose()] if self._transport else [])
            self._client = self._transport = None


def send_only_our_headers(client: Sdk) -> None:
    """This and `proxy_for` alone touch the SDKs' internals. tests/models/test_sdk_patches.py watches over both."""
    # The SDKs fill this from the environment and send it to any server, though it may hold another's secret.
    client._custom_headers = {}
    # No provider needs to know our system. The public way, an `omit` for each header, costs CPU at every request.
    client.platform_headers = dict


def proxy_for(http: httpx2.AsyncClient, url: str) -> httpx2.Proxy | None:
    """The proxy that the SDK's HTTP client has chosen for this address, from the *_PROXY variables."""
    transport: Any = http._transport_for_url(httpx2.URL(url))
    proxy: httpx2.Proxy | None = transport.proxy
    return proxy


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
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
