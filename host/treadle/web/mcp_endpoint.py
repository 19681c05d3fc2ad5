"""`/mcp`. The server is imported at the first request, so a daemon that is never asked pays nothing for it."""

from __future__ import annotations

from starlette.types import ASGIApp, Receive, Scope, Send

from treadle.api.callers import caller_of, serving_as
from treadle.api.queries import checking_query
from treadle.service.tokens import Tokens


class McpEndpoint:
    def __init__(self, api: ASGIApp, tokens: Tokens) -> None:
        self._api, self._tokens = api, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        import httpx2

        from treadle.mcp.api import Api
        from treadle.mcp.server import serve_request

        send = checking_query("POST /mcp", [], scope, send)
        as_the_caller = serving_as(caller_of(scope), self._api, self._tokens)
        await serve_request(lambda: Api(httpx2.ASGITransport(as_the_caller)), scope, receive, send)
