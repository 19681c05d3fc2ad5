"""Posting a request with aiohttp alone, and the one form that a response has, however it was asked for.

The SDKs use aiohttp too, but their layers over it would be a quarter of a step's CPU.
"""

from __future__ import annotations

import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping

import aiohttp
import anyio
import httpx2

from treadle.models.history import Body

KEEP_ALIVE_SECONDS = 30
MAX_WHOLE_BYTES = 2**22  # An error may quote the request.


class Response(ABC):
    """Its body has yet to be read. The fields are named as in the responses of the SDKs' errors."""

    status_code: int
    headers: Mapping[str, str]  # in any case

    @property
    def is_success(self) -> bool:
        return 200 <= self.status_code < 300

    @property
    def is_all_read(self) -> bool:
        """Whether `read_some` is known to have nothing more."""
        return False

    @abstractmethod
    async def read_some(self) -> bytes:
        """Whatever comes next. Empty at the end."""

    @abstractmethod
    async def aclose(self) -> None:
        """Hang up, unless all has been read. That stops the provider's meter, so it runs even after a cancel."""

    async def aread(self) -> bytes:
        """The whole of a short body, or the beginning of a long one."""
        body = bytearray()
        while len(body) <= MAX_WHOLE_BYTES and (piece := await self.read_some()):
            body += piece
        return bytes(body)


class SdkResponse(Response):
    def __init__(self, response: httpx2.Response) -> None:
        self.status_code, self.headers = response.status_code, response.headers
        self._response, self._pieces = response, response.aiter_bytes()

    async def read_some(self) -> bytes:
        return await anext(self._pieces, b"")

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._response.aclose()


class _DirectResponse(Response):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status_code, self.headers = response.status, response.headers
        self._response = response

    @property
    def is_all_read(self) -> bool:
        return self._response.content.at_eof()

    async def read_some(self) -> bytes:
        return await self._response.content.readany()

    async def aclose(self) -> None:
        self._response.release()


class Transport:
    """One provider's sockets. Make it on the event loop.

    Headers go with each request, since aiohttp would show the session's own to a proxy too.
    """

    def __init__(self, tls: ssl.SSLContext, connect_seconds: float, proxy: httpx2.Proxy | None) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS),  # 0 is no limit
            timeout=aiohttp.ClientTimeout(sock_connect=connect_seconds),
            proxy=str(proxy.url) if proxy else None,
            proxy_auth=aiohttp.BasicAuth(*proxy.auth) if proxy and proxy.auth else None,
        )

    async def post(self, url: str, headers: dict[str, str], body: Body) -> Response:
        """Raises aiohttp's errors."""
        headers = headers | {"Content-Length": str(sum(map(len, body)))}  # Some servers refuse a chunked request.
        data = _streamed(body) if body[1:] else aiohttp.BytesPayload(body[0])
        return _DirectResponse(await self._session.post(url, headers=headers, data=data, allow_redirects=False))

    async def aclose(self) -> None:
        await self._session.close()


async def _streamed(body: Body) -> AsyncIterator[bytes]:
    for piece in body:
        yield piece
