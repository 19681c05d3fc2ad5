"""Who a request is from, and serving it for only as long as their token lives.

On the dashboard's port, `web/guard.py` finds the caller. On the socket, whoever can connect is an admin, unless they
show a named token: then they have its role and no more.
"""

from __future__ import annotations

from dataclasses import dataclass

import anyio
import anyio.lowlevel
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.api.listeners import HANG_UP
from treadle.core.roles import OPERATOR, TOKEN_PREFIX, Grant
from treadle.errors import TreadleError, Unauthorized, Unavailable
from treadle.service.tokens import Tokens
from treadle.store.tokens import TokenRow

CALLER = "treadle.caller"  # its key in a request's scope
RECHECK_SECONDS = 0.5  # for a request that is open and silent
NO_TOKEN = "Send `Authorization: Bearer TOKEN`. `treadle dashboard --token` prints the token."
WRONG_TOKEN = "That is not a token of this daemon's. `treadle tokens add` makes one."


@dataclass(frozen=True, slots=True)
class Caller:
    name: str  # for the journal
    grant: Grant = OPERATOR
    token: TokenRow | None = None


def holder_of(token: TokenRow | None) -> Caller:
    """Raises Unauthorized unless the token is a live one."""
    if token is None:
        raise Unauthorized(WRONG_TOKEN)
    if token.revoked_at is not None:
        raise Unauthorized(f"The token {token.name} has been revoked. Ask an admin for a new one.")
    return Caller(token.name, token.grant, token)


def caller_of(scope: Scope) -> Caller:
    caller: Caller | None = scope.get(CALLER)
    if caller is None:
        raise Unauthorized(NO_TOKEN)
    return caller


def bearer(request: HTTPConnection) -> str:
    """The token that a request shows, or an empty string."""
    scheme, _, shown = request.headers.get("authorization", "").partition(" ")
    return shown.strip() if scheme.lower() == "bearer" else ""


def refusal(error: TreadleError) -> Response:
    """The answer to a request that reached no route."""
    return JSONResponse({"error": str(error)}, error.status, error_headers(error))


def error_headers(error: TreadleError) -> dict[str, str]:
    if isinstance(error, Unauthorized):
        return {"WWW-Authenticate": "Bearer"}
    return {"Retry-After": str(error.retry_after_seconds)} if error.retry_after_seconds else {}


class SocketCallers:
    """Names the caller of each request that came on the Unix socket."""

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app, self._tokens = app, tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        user, port = scope.get("client") or ("", None)  # On the socket: the peer's user name, and port 0.
        if CALLER in scope or port != 0:
            return await self._app(scope, receive, send)
        shown = bearer(HTTPConnection(scope))
        try:
            caller = holder_of(await self._tokens.recognise(shown)) if shown.startswith(TOKEN_PREFIX) else Caller(user)
        except TreadleError as error:
            return await refusal(error)(scope, receive, send)
        return await serving_as(caller, self._app, self._tokens)(scope, receive, send)


def serving_as(caller: Caller, app: ASGIApp, tokens: Tokens) -> ASGIApp:
    """`app`, for this caller. Once their token is revoked, an open request neither begins to act nor says more."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        scope = {**scope, CALLER: caller}
        if caller.token is None:
            return await app(scope, receive, send)
        return await _RevocableRequest(caller.token, tokens, receive, send).serve(app, scope)

    return serve


class _RevocableRequest:
    def __init__(self, token: TokenRow, tokens: Tokens, receive: Receive, send: Send) -> None:
        self._token, self._tokens, self._receive, self._send = token, tokens, receive, send
        self._cut = anyio.CancelScope()
        self._why_cut: TreadleError | None = None
        self._has_body = self._answer_begun = self._streaming = False

    async def serve(self, app: ASGIApp, scope: Scope) -> None:
        with self._cut:
            async with anyio.create_task_group() as group:
                group.start_soon(self._watch)
                await app(scope, self._checked_receive, self._checked_send)
                group.cancel_scope.cancel()
        if self._why_cut and not self._answer_begun:
            await refusal(self._why_cut)(scope, self._receive, self._send)
        elif self._why_cut and HANG_UP in scope:  # Ended in good order, half an answer would pass for a whole one.
            await scope[HANG_UP]()

    async def _watch(self) -> None:
        while True:
            await anyio.sleep(RECHECK_SECONDS)
            await self._check()

    async def _checked_receive(self) -> Message:
        """A body may take its time to arrive."""
        message = await self._receive()
        self._has_body |= bool(message.get("body"))
        if self._has_body and message["type"] == "http.request" and not message.get("more_body"):
            await self._check()
        return message

    async def _checked_send(self, message: Message) -> None:
        self._streaming |= message.get("more_body", False)
        if self._streaming and message.get("body"):
            await self._check()
        self._answer_begun = True
        await self._send(message)

    async def _check(self) -> None:
        """A token that cannot be checked counts as revoked."""
        try:
            holder_of(await self._tokens.with_id(self._token.id))
        except (Unauthorized, Unavailable) as error:
            self._why_cut = error
            self._cut.cancel()
            await anyio.lowlevel.checkpoint()
