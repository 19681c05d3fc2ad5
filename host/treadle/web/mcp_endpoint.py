"""`/mcp`. The server is imported at the first request, so a daemon that is never asked pays nothing for it."""

from __future__ import annotations

import importlib
from functools import partial

import anyio.to_thread
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.api.app import MAX_BODY_VALUES
from treadle.api.callers import CALLER, Caller, caller_of, holder_of
from treadle.api.queries import checking_query
from treadle.core.json_size import ValueCounter
from treadle.errors import TooLarge
from treadle.service.tokens import Tokens
from treadle.web.bodies import read_body

MAX_BODY_BYTES = 4 * 2**20


class McpEndpoint:
    def __init__(self, api: ASGIApp, tokens: Tokens) -> None:
        self._api, self._tokens = api, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Importing the SDK takes a second, which the event loop cannot spare.
        await anyio.to_thread.run_sync(importlib.import_module, "treadle.mcp.server")
        import httpx2

        from treadle.mcp.api import Api
        from treadle.mcp.server import serve_request

        send = checking_query("POST /mcp", [], scope, send)
        receive = await _with_bounded_body(Request(scope, receive))
        as_the_caller = partial(self._call_api, caller_of(scope))
        await serve_request(lambda: Api(httpx2.ASGITransport(as_the_caller)), scope, receive, send)

    async def _call_api(self, caller: Caller, scope: Scope, receive: Receive, send: Send) -> None:
        """A tool that waits makes many calls, and the token must be alive for each."""
        if caller.token:
            holder_of(await self._tokens.with_id(caller.token.id))
        await self._api({**scope, CALLER: caller}, receive, send)


async def _with_bounded_body(request: Request) -> Receive:
    """Reads the body within the API's limits on time and values, which the SDK lacks, and offers it again."""
    unread = [await read_body(request, MAX_BODY_BYTES)]
    if ValueCounter().add(unread[0]) > MAX_BODY_VALUES:
        raise TooLarge(f"The body has over {MAX_BODY_VALUES:,} JSON values. Send fewer.")

    async def receive() -> Message:
        return {"type": "http.request", "body": unread.pop()} if unread else await request.receive()

    return receive
