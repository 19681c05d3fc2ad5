"""A connection whose SDK client finds its own address and credentials, which can mean files, commands and requests."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from typing import Any

import anthropic
import anyio.to_thread
import httpx2

from treadle.errors import TreadleError
from treadle.models.connection import NotSent
from treadle.models.endpoints import Endpoint
from treadle.models.history import Body
from treadle.models.sdk_connection import Sdk, SdkConnection
from treadle.models.transport import Response, SdkResponse


class CloudConnection(SdkConnection, ABC):
    stream_errors: tuple[type[Exception], ...] = (anthropic.APIError,)
    credential_errors: tuple[type[Exception], ...]  # what its cloud's library raises
    remedy: str

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint, anthropic, self._make_client)
        self._found = False
        self._finding = asyncio.Lock()

    @abstractmethod
    def look_up(self) -> None:
        """Find what `client` needs. It may block, and raise one of `credential_errors` or TreadleError."""

    @abstractmethod
    def client(self, **options: Any) -> Sdk:
        """The SDK's client, made without blocking."""

    def warm(self) -> None:
        """Nothing is looked up before a model is really called."""

    async def _prepare(self) -> None:
        async with self._finding:
            if not self._found:
                try:
                    await anyio.to_thread.run_sync(self.look_up, abandon_on_cancel=True)
                except self.credential_errors as error:
                    raise self._no_credentials(error) from error
                self._found = True
        super().warm()

    def _make_client(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> Sdk:
        return self.client(
            base_url=endpoint.base_url or None,
            http_client=http,
            timeout=http.timeout,
            max_retries=0,
            open_telemetry=False,
        )

    async def _send(self, route: str, body: Body, stream: bool) -> Response:
        """The SDK signs a request, or renews its token, in a thread before it sends anything."""
        try:
            response: httpx2.Response = await self._client.post(
                self._base_url + route + self.endpoint.query,
                cast_to=httpx2.Response,
                content=b"".join(body),
                options={"headers": self.endpoint.headers},  # The client adds Authorization.
                stream=stream,
            )
            return SdkResponse(response)
        except self.credential_errors as error:
            self._found = False
            raise self._no_credentials(error) from error
        except anthropic.APIConnectionError as error:
            if isinstance(error.__cause__, self.credential_errors):
                raise NotSent(f"Cannot get credentials for {self.endpoint.name} now: {error}.") from error
            raise

    def _no_credentials(self, error: Exception) -> Exception:
        why = str(error)[:160].rstrip(".")
        if getattr(error, "retryable", False):
            return NotSent(f"Cannot get credentials for {self.endpoint.name} now: {why}.")
        return TreadleError(f"There are no usable credentials for {self.endpoint.name}. {self.remedy} ({why})")
