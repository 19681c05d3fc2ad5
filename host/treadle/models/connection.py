"""One provider's SDK clients and their sockets, shared by all its models and tasks."""

from __future__ import annotations

import asyncio
import functools
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import httpx2

from treadle.errors import TreadleError
from treadle.models.breaker import Breaker
from treadle.models.endpoints import Endpoint

# httpx2 walks its whole pool at the start and end of each request, so many small pools are far cheaper than one.
STREAMS_A_CLIENT = 8
KEEP_ALIVE_SECONDS = 30

SdkClient = Any  # the two SDKs have the same `post` and `close`, but no common type


class Connection:
    def __init__(
        self, endpoint: Endpoint, sdk_client: Callable[[Endpoint, httpx2.AsyncClient], SdkClient], omit: object
    ) -> None:
        """`omit` is the SDK's marker for a header that is not to be sent."""
        self.endpoint = endpoint
        own = endpoint.settings.headers
        has_key = endpoint.settings.api_key or "authorization" in map(str.lower, own)
        self._options = {"headers": own if has_key else own | {"Authorization": omit}}
        self.breaker = Breaker()
        self._sdk_client = sdk_client
        self._clients: list[SdkClient] = []
        self._free: list[SdkClient] = []  # a client once for each stream that it has room for; the warmest last
        self._timer: asyncio.TimerHandle | None = None
        self._closing: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def post(self, route: str, body: bytes) -> AsyncIterator[httpx2.Response]:
        """The response, unread. Raises the SDK's errors, or TreadleError before anything is sent."""
        if self._timer:
            self._timer.cancel()
        if not self._free:
            self._clients.append(self._new_client())
            self._free += self._clients[-1:] * STREAMS_A_CLIENT
        free = self._free
        client = free.pop()
        try:
            response = await client.post(
                route, cast_to=httpx2.Response, content=body, options=self._options, stream=True
            )
            try:
                yield response
            finally:
                if not response.is_closed:
                    with anyio.CancelScope(shield=True):  # hanging up is what stops the provider's meter
                        await response.aclose()
        finally:
            free.append(client)
            if free is self._free and len(free) == len(self._clients) * STREAMS_A_CLIENT:
                self._timer = asyncio.get_running_loop().call_later(KEEP_ALIVE_SECONDS, self._close_clients)

    def warm(self) -> None:
        self._new_client()  # the first one imports the transport; it opens nothing

    async def aclose(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._closing:
            await self._closing
        await self._close_clients()

    def _close_clients(self) -> asyncio.Task[None]:
        """A pool drops stale sockets only when it is used, so an idle daemon would keep them all."""

        async def close(clients: list[SdkClient]) -> None:
            for client in clients:
                await client.close()

        self._closing = asyncio.create_task(close(self._clients))
        self._clients, self._free = [], []
        return self._closing

    def _new_client(self) -> SdkClient:
        try:
            http = httpx2.AsyncClient(
                verify=_tls(),
                timeout=httpx2.Timeout(None, connect=self.endpoint.settings.connect_seconds),
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=KEEP_ALIVE_SECONDS),
                trust_env=self.endpoint.host not in ("127.0.0.1", "localhost", "::1"),  # a proxy cannot reach those
            )
            return self._sdk_client(self.endpoint, http)
        except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise TreadleError(
                f"Cannot make a client for {self.endpoint.name}: {str(error).rstrip('.')}. "
                "Check its base_url, the *_PROXY variables and SSL_CERT_FILE."
            ) from error


@functools.cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
