"""Tools served over MCP: on stdio, on a Unix socket, or on loopback behind a token."""

import base64
import hmac
import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import metadata
from typing import Any

import anyio
import mcp_types as types
import uvicorn
from anyio.abc import TaskStatus
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from treadle_servers.definitions import TOOLS
from treadle_servers.options import Endpoint
from treadle_servers.results import (
    OUTCOME_UNKNOWN_KEY,
    CallMeta,
    Handlers,
    Illustrated,
    OutcomeUnknown,
    ToolError,
    call_meta,
)

MAX_REQUEST_BYTES = 64_000_000


def serve(
    name: str,
    handlers: Handlers,
    listener: socket.socket | None,
    endpoint: Endpoint,
    unlisted: Handlers | None = None,
    upkeep: Callable[..., Coroutine[Any, Any, None]] | None = None,
) -> None:
    """`unlisted` tools are for the host's own use. `upkeep` runs from before the first call until the end."""
    tools = _Tools(name, handlers, unlisted or {})
    server = Server(
        f"treadle-{name}", version=metadata.version("treadle"), on_list_tools=tools.list, on_call_tool=tools.call
    )
    speak = partial(_speak_http, server, listener, endpoint.token) if listener else partial(_speak_stdio, server)
    anyio.run(_until_stopped, speak, upkeep, tools, endpoint)


def listen(endpoint: Endpoint) -> socket.socket | None:
    """Bind the endpoint, if it is not stdio, or exit with the reason."""
    try:
        if endpoint.address:
            host = endpoint.address[0]
            listener = socket.create_server(endpoint.address, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
            where = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/mcp"
        elif endpoint.unix:
            with socket.socket(socket.AF_UNIX) as probe:
                if endpoint.unix.is_socket() and probe.connect_ex(str(endpoint.unix)):
                    endpoint.unix.unlink()  # Left by a server that was killed.
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(where := str(endpoint.unix))
            endpoint.unix.chmod(endpoint.unix_mode)  # Nobody can connect before `listen`.
            listener.listen()
        else:
            return None
    except OSError as error:
        sys.exit(f"Cannot listen on {endpoint.unix or endpoint.address}: {error}. Free it, or choose another.")
    print(f"Listening on {where}", file=sys.stderr, flush=True)
    return listener


class _Tools:
    def __init__(self, name: str, handlers: Handlers, unlisted: Handlers) -> None:
        self._handlers, self._unlisted = handlers, unlisted
        self._listing = [types.Tool.model_validate(tool) for tool in TOOLS[name]]
        self._schemas = {tool["name"]: tool["inputSchema"] for tool in TOOLS[name]}
        self.running: set[anyio.CancelScope] = set()

    async def list(self, _context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._listing)

    async def call(self, _context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        call_meta.set(meta := CallMeta(params.meta or {}))
        result = await self._answer(params.name, params.arguments or {})
        if meta.result:
            result.meta = {**(result.meta or {}), **meta.result}
        return result

    async def _answer(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        with self.stoppable():
            try:
                if name in self._unlisted:
                    return _result(await self._unlisted[name](**arguments))
                arguments = self._checked(name, arguments)
                return _result(await self._handlers[name](**arguments))
            except ToolError as error:
                return _failure(error)
        return _failure(OutcomeUnknown("The server was stopped during this call."))

    @contextmanager
    def stoppable(self) -> Iterator[anyio.CancelScope]:
        """A block that a signal cancels, and whose end the server then waits for."""
        with anyio.CancelScope() as scope:
            self.running.add(scope)
            try:
                yield scope
            finally:
                self.running.discard(scope)

    def _checked(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if (schema := self._schemas.get(name)) is None:
            raise ToolError(f"There is no tool {name!r}. Use {', '.join(self._schemas)}.")
        given = {key: value for key, value in arguments.items() if value is not None}  # Models send null for "omit".
        if error := best_match(Draft202012Validator(schema).iter_errors(given)):
            where = "".join(f"{part}: " for part in error.path)
            raise ToolError(
                f"Bad arguments: {where}{error.message[-300:]}. It takes {', '.join(schema['properties'])}."
            )
        return given


def _result(answer: str | Illustrated) -> types.CallToolResult:
    if isinstance(answer, Illustrated):
        result, data = _result(answer.text), base64.b64encode(answer.picture).decode()
        result.content.append(types.ImageContent(type="image", data=data, mime_type=answer.media_type))
        return result
    # A lone surrogate, as from a file name that is not UTF-8, would end the connection.
    content = types.TextContent(type="text", text=answer.encode(errors="replace").decode())
    return types.CallToolResult(content=[content], is_error=False)


def _failure(error: ToolError) -> types.CallToolResult:
    result = _result(str(error))
    result.is_error = True
    if isinstance(error, OutcomeUnknown):
        result.meta = {OUTCOME_UNKNOWN_KEY: True}
    return result


async def _until_stopped(
    speak: Callable[[], Awaitable[None]],
    upkeep: Callable[..., Coroutine[Any, Any, None]] | None,
    tools: _Tools,
    endpoint: Endpoint,
) -> None:
    async def keep_up(*, task_status: TaskStatus[None]) -> None:
        assert upkeep
        with tools.stoppable():
            await upkeep(task_status=task_status)

    async def stop_on_signal() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            await anext(signals)
            with anyio.CancelScope(shield=True):
                while tools.running:  # Each ends its processes and checks the workspace.
                    for scope in tools.running:
                        scope.cancel()
                    await anyio.sleep(0.02)
            if endpoint.unix:
                endpoint.unix.unlink(missing_ok=True)
            os._exit(0)  # The thread that reads stdin cannot be interrupted.

    async with anyio.create_task_group() as group:
        group.start_soon(stop_on_signal)
        async with anyio.create_task_group() as work:  # It ends first, so that a signal cannot cut its tidying short.
            if upkeep:
                await work.start(keep_up)
            await speak()
            work.cancel_scope.cancel()
        group.cancel_scope.cancel()


async def _speak_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def _speak_http(server: Server[Any], listener: socket.socket, token: str | None) -> None:
    app: ASGIApp = server.streamable_http_app(
        json_response=True,  # Clients cap a streamed event at 1 MiB.
        json_cancel_on_disconnect=True,
        max_request_body_size=MAX_REQUEST_BYTES,
        # A browser cannot open a Unix socket, so there any Host header will do.
        transport_security=TransportSecuritySettings(
            enable_dns_rebinding_protection=listener.family != socket.AF_UNIX,
            allowed_hosts=["localhost:*", "[::1]:*", f"{listener.getsockname()[0]}:*"],
            allowed_origins=["http://localhost:*", "http://[::1]:*", "http://127.0.0.1:*"],
        ),
    )
    config = uvicorn.Config(_behind(token, app) if token else app, log_level="warning", ws="none", lifespan="on")
    web = uvicorn.Server(config)
    web.capture_signals = nullcontext  # type: ignore[method-assign, assignment]
    await web.serve([listener])


def _behind(token: str, app: ASGIApp) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        if scope["type"] == "lifespan" or (scheme.lower() == b"bearer" and hmac.compare_digest(given, token.encode())):
            await app(scope, receive, send)
        else:
            problem = {"error": "Send this server's token as 'Authorization: Bearer TOKEN'."}
            await JSONResponse(problem, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)

    return guarded
