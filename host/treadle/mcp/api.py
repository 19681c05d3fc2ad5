"""The HTTP API, as the tools call it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Self

import httpx2

from treadle.core.values import Json
from treadle.errors import TreadleError, Unavailable

ANSWER_SECONDS = 120


class Api:
    """Paths are under /v1. A refusal is raised as a TreadleError, in the API's own words."""

    def __init__(self, transport: httpx2.AsyncBaseTransport, token: str | None = None, daemon: bool = True) -> None:
        self.daemon = daemon  # whether one is running, which will run what is queued
        self._http = httpx2.AsyncClient(
            transport=transport,
            base_url="http://treadle/v1/",
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=ANSWER_SECONDS,
            trust_env=False,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def get(self, path: str, **query: Any) -> Json:
        return dict((await self.fetch(path, **query)).json())

    async def fetch(self, path: str, **query: Any) -> httpx2.Response:
        """For an answer that is not JSON."""
        return await self._send("GET", path, params=_given(query))

    async def post(self, path: str, idempotency_key: str | None = None, **body: Any) -> Json:
        headers = {"Idempotency-Key": idempotency_key.encode().hex()} if idempotency_key else None  # of any text
        return dict((await self._send("POST", path, json=_given(body), headers=headers)).json())

    async def _send(self, method: str, path: str, **options: Any) -> httpx2.Response:
        try:
            response = await self._http.request(method, path, **options)
        except httpx2.TransportError as error:
            advice = "Try again shortly." if method == "GET" else "It may have acted: look with list_tasks first."
            raise Unavailable(f"Treadle's daemon did not answer ({type(error).__name__}). {advice}") from None
        if response.is_error:
            raise (Unavailable if response.is_server_error else TreadleError)(_complaint(response))
        return response


Connect = Callable[[], AbstractAsyncContextManager[Api]]  # called for each request, so a daemon may come and go


def _given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _complaint(response: httpx2.Response) -> str:
    try:
        body = response.json()
        return str(body.get("plain") or body["error"])
    except (ValueError, LookupError):
        return f"Treadle's daemon answered {response.status_code}. Its log says why."
