"""A connection that has a provider's SDK client: for the headers that it would send, or to send through it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import httpx2

from treadle.models.connection import LOOPBACK, Connection, tls
from treadle.models.endpoints import Endpoint
from treadle.models.transport import KEEP_ALIVE_SECONDS

Sdk = Any  # the two SDKs' modules, and their clients, have the same shape but no common type


class SdkConnection(Connection):
    def __init__(self, endpoint: Endpoint, sdk: Sdk, sdk_client: Callable[[Endpoint, httpx2.AsyncClient], Sdk]) -> None:
        super().__init__(endpoint, usual_headers={})
        self._sdk, self._sdk_client = sdk, sdk_client
        self._client: Sdk = None

    def _set_up(self, url: httpx2.URL) -> None:
        super()._set_up(url)
        # For the clouds, which send through the SDK. On aiohttp, its pool does not slow as it grows.
        http = self._sdk.DefaultAioHttpClient(
            verify=tls(),
            timeout=httpx2.Timeout(None, connect=self.endpoint.settings.connect_seconds),
            limits=httpx2.Limits(max_connections=0, keepalive_expiry=KEEP_ALIVE_SECONDS),  # 0 is no limit
            follow_redirects=False,
            auth=(url.username, url.password) if url.userinfo else None,
            trust_env=self.endpoint.host not in LOOPBACK,
        )
        self._client = self._sdk_client(self.endpoint, http)
        if url.userinfo:
            self._client.base_url = self._base_url
        send_only_our_headers(self._client)
        self._base_url = str(self._client.base_url).removesuffix("/")  # A cloud's SDK may have chosen it.

    def _all_headers(self) -> dict[str, str]:
        self._usual_headers = self._client.default_headers
        return super()._all_headers()

    def _closers(self) -> list[Awaitable[None]]:
        return [self._client.close(), *super()._closers()]


def send_only_our_headers(client: Sdk) -> None:
    """This alone touches the SDKs' internals. tests/models/test_sdk_patches.py watches over it."""
    # The SDKs fill this from the environment and send it to any server, though it may hold another's secret.
    client._custom_headers = {}
    # No provider needs to know our system. The public way, an `omit` for each header, costs CPU at every request.
    client.platform_headers = dict
