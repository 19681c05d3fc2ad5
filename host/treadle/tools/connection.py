"""One live connection through the SDK's client. It says, for every failure, whether the call may have run.

Where this leans on how the SDK works inside, tests/tools/test_sdk_assumptions.py says why, and fails if that changes.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cached_property
from importlib.metadata import version
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.client.oauth import OAuthError
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import RequestTimeoutError
from mcp_types.version import LATEST_MODERN_VERSION
from pydantic import ValidationError

from treadle.config.server_entry import ServerEntry
from treadle.core.tools import Answer, Lost, Outcome
from treadle.core.values import Json, Result, SandboxReport
from treadle.tools.call_errors import CallError, classify, may_be_an_expired_session
from treadle.tools.direct_calls import DirectCalls
from treadle.tools.elicitation import call_with_answers
from treadle.tools.error_wording import describe_error
from treadle.tools.health import Health, Unusable, default_transport
from treadle.tools.large_messages import TAKEN_OUT_KEY
from treadle.tools.listing import Listing, tools_with_headers, without_invalid_headers
from treadle.tools.remote import Exchange, exchange, sse_transport, streamable_transport
from treadle.tools.results import is_light, to_result, to_result_off_loop
from treadle.tools.stdio import stdio_transport
from treadle.tools.text import brief_redacted
from treadle.tools.unaddressed import UNADDRESSED, addressing
from treadle_servers.shell import protocol

PROBE_SECONDS = 5  # Some older servers ignore the question of which protocol era they speak.
SESSION_CHECK_SECONDS = 10
PROGRESS_SECONDS = 0.25
IDENTITY = types.Implementation(name="treadle", version=version("treadle"))
# What the SDK is given in place of a result that we read ourselves.
EMPTY = {"resultType": "complete", "content": [], "ttlMs": 0, "cacheScope": "private"}

# These log whole URLs and a traceback for each of a server's faults; we report the faults ourselves.
for _name in ("mcp.client", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)
logging.getLogger("httpx2").setLevel(logging.WARNING)


@asynccontextmanager
async def connect(
    entry: ServerEntry, argv: Sequence[str], auth: httpx2.Auth | None, health: Health
) -> AsyncIterator[Connection]:
    """Enter and leave in one task. Whatever goes wrong comes out as `Unusable`."""
    connection = Connection(entry, health)
    try:
        async with AsyncExitStack() as stack:
            await connection.open(stack, argv, auth)
            stack.callback(setattr, connection, "is_open", False)
            connection.is_open = True
            yield connection
    except Exception as error:
        raise Unusable(connection.describe(error)) from error
    finally:
        connection.closed.set()


class Connection:
    client: Client

    def __init__(self, entry: ServerEntry, health: Health) -> None:
        self.entry, self.health = entry, health
        self.is_open = False
        self._unanswered_probes = 0
        self._direct_calls: DirectCalls | None = None  # over stdio
        self.closed = anyio.Event()  # By then a server that we started has ended.

    @cached_property
    def is_our_shell(self) -> bool:
        """Whether the server is `treadle-shell`, under whatever name it is configured."""
        return self.client.server_info is not None and self.client.server_info.name == protocol.SERVER_NAME

    @cached_property
    def is_our_fs(self) -> bool:
        return self.client.server_info is not None and self.client.server_info.name == "treadle-fs"

    async def open(self, stack: AsyncExitStack, argv: Sequence[str], auth: httpx2.Auth | None) -> None:
        """Connect in the newest way, or else in the one that an older server needs. `stack` closes the connection."""
        entry, health = self.entry, self.health

        async def attempt(transport: str, mode: str) -> None:
            health.start_over(transport)
            self._unanswered_probes = 0
            remote = sse_transport if transport == "sse" else streamable_transport
            streams = stdio_transport(entry, argv, health) if transport == "stdio" else remote(entry, auth, health)
            streams = streams if transport == "http" else addressing(streams, health)
            if transport == "stdio":
                self._direct_calls = DirectCalls()
                streams = self._direct_calls.sharing(streams)
            self.client = await stack.enter_async_context(self._client(streams, mode))

        exchange.set(first := Exchange())
        try:
            await attempt(default_transport(entry), "auto")
        except Exception as error:
            if entry.command and health.ended:  # Some older servers exit on a method that they do not know.
                await attempt("stdio", "legacy")
            elif _may_speak_only_sse(entry, first.status):
                exchange.set(Exchange())
                try:
                    await attempt("sse", "legacy")
                except Exception:  # The first refusal is the one to report.
                    exchange.set(first)
                    health.transport, health.ended = "http", None
                    raise error from None
            else:
                raise

    def _client(self, streams: Any, mode: str) -> Client:
        return Client(
            streams,
            mode=mode,
            client_info=IDENTITY,
            cache=None,
            validate_tool_results=False,
            middleware=[self._tolerate],
            message_handler=self._notice,
            elicitation_callback=self._decline,
        )

    async def list_tools(self) -> list[Any]:
        """Every definition that may be offered, as the server wrote it."""
        tools = await self._all_tools()
        if self.entry.url and self.client.session.discover_result:
            tools, warnings = await anyio.to_thread.run_sync(without_invalid_headers, tools)
            for warning in warnings:
                self.health.warn(self.health.redact(warning))
        return tools

    async def _all_tools(self) -> list[Any]:
        exchange.set(current := Exchange())
        listing = Listing()
        while not listing.is_full:
            try:
                await self.client.list_tools(cursor=listing.cursor)
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND and not self.client.server_capabilities.tools:
                    self.health.warn("It offers no tools.")
                    return []
                raise
            await anyio.to_thread.run_sync(listing.add, current.raw or {})
            if listing.is_whole:
                return listing.tools
        self.health.warn(f"Its list of tools was cut off after {listing.pages} pages.")
        return listing.tools

    async def listen(self) -> None:
        """A stateless server tells of changes only while asked to. Periodic listing covers any gap."""
        exchange.set(Exchange())
        offered = self.client.server_capabilities.tools
        while self.client.session.discover_result and offered and offered.list_changed:
            with suppress(Exception):
                async with self.client.listen(tools_list_changed=True) as changes:
                    self.health.ask_relist()
                    async for _ in changes:
                        self.health.ask_relist()
            await anyio.sleep(30)

    async def call(
        self,
        name: str,
        arguments: Json,
        on_progress: Callable[[str], None],
        answer: Answer | None,
        meta: Json | None = None,
    ) -> Outcome | None:
        """None if the server had forgotten our session, and so turned the request away unread."""
        current, progress = Exchange(), self._progress(on_progress)

        async def send(more: Json) -> Json:
            current.status = 0
            params: Json = {"name": name, "arguments": arguments, "_meta": meta and dict(meta), **more}
            if self._direct_calls:
                return _taken_from_sdk(await self._direct_calls.call(self._stamped(params), progress))
            request = types.CallToolRequest(params=types.CallToolRequestParams(**params))
            await self.client.session.send_request(request, types.Result, progress_callback=progress)
            raw, current.raw = current.raw, None
            return raw or {}

        token = exchange.set(current)
        try:
            async with asyncio.timeout(self.entry.call_timeout_seconds):
                raw = await call_with_answers(send, answer, self.health.redact)
            if not isinstance(raw, dict):
                return raw
            result = await self._result_of(raw)
            return _with_sandbox_report(result, raw) if meta else result
        except TimeoutError:
            self.health.ask_relist()  # which doubles as the health check
            return self._timed_out()
        except (MCPError, OAuthError, ValidationError, RecursionError) as error:
            if may_be_an_expired_session(current) and await self._refuses_a_ping_alike(error, current.status):
                self.health.mark_stale("its session expired")
                return None
            return self._failure(error, current)
        finally:
            exchange.reset(token)

    def _stamped(self, params: Json) -> Json:
        """In wire form, with what the stateless protocol wants in each request."""
        wire = {name: value for name, value in params.items() if value is not None}
        self.client.session._stamp({"method": "tools/call", "params": wire}, {})
        return wire

    def _timed_out(self) -> Lost:
        why, health = f"Server {self.entry.name} gave no answer in {self.entry.call_timeout_seconds:g} s.", self.health
        if health.unaddressed:
            why += f" Of this call or another, it said: {brief_redacted(health.unaddressed, 1000, health.redact)}"
        return Lost(why)

    async def _result_of(self, raw: Json) -> Result:
        if is_light(raw):
            return self._redacted(to_result(raw))
        result = await to_result_off_loop(raw)
        return await anyio.to_thread.run_sync(self._redacted, result, abandon_on_cancel=True)

    def _redacted(self, result: Result) -> Result:
        text = self.health.redact(result.text)
        return result if text == result.text else result.model_copy(update={"text": text})

    async def _refuses_a_ping_alike(self, refusal: Exception, status: int) -> bool:
        """If it does, the refusal was of the session and not of the call, which the server therefore never read."""
        token = exchange.set(ping := Exchange())
        try:
            with anyio.move_on_after(SESSION_CHECK_SECONDS):
                await self.client.session.send_request(types.PingRequest(), types.Result)
        except (MCPError, OAuthError, ValidationError) as error:
            return (ping.status, str(error)) == (status, str(refusal))
        finally:
            exchange.reset(token)
        return False

    def _failure(self, error: Exception, current: Exchange) -> Outcome:
        why, name, health = self.describe(error), self.entry.name, self.health
        words = brief_redacted(why, 8000, health.redact)
        match classify(error, current):
            case CallError.NOT_SENT:
                health.mark_stale(why)
                return Result(text=f"The call was not made. Server {name}: {health.explain(why)}.", is_error=True)
            case CallError.REFUSED:
                return Result(text=f"Server {name} reported an error: {words}", is_error=True)
            case CallError.UNREADABLE:
                return Result(text=f"The tool ran, but {words}", is_error=True, outcome_unknown=True)
            case CallError.UNANSWERED:
                health.ask_relist()
                if isinstance(error, MCPError) and error.code == UNADDRESSED:
                    return Lost(f"Server {name} reported an error, without saying of which request: {words}")
                return Lost(f"Server {name} did not answer: {health.explain(why)}")

    def describe(self, error: BaseException) -> str:
        return describe_error(error, self.entry, exchange.get(), self.health.ended)

    async def _tolerate(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        """Take results as they came. The SDK would fail a whole list for one tool, or a result for one block."""
        if message.method == "server/discover" and self.health.transport != "http":
            return await self._probe(message, call_next)
        if message.method == "initialize" and self._unanswered_probes == 1:
            return await self._initialize_or_probe_again(message, call_next)
        raw = await call_next(message)
        if TAKEN_OUT_KEY in raw:
            current = exchange.get()
            raw, current.huge_result = current.huge_result or {}, None
        if message.method == "tools/call":
            exchange.get().raw = _taken_from_sdk(raw)
            return EMPTY
        if message.method == "tools/list":
            exchange.get().raw = raw
            # Over stateless HTTP the SDK must see the schemas, to copy the marked arguments into headers.
            marked = await anyio.to_thread.run_sync(tools_with_headers, raw) if self.entry.url else []
            return EMPTY | {"tools": marked}
        return raw

    async def _probe(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        with anyio.move_on_after(PROBE_SECONDS):
            return await call_next(message)
        self._unanswered_probes += 1
        raise RequestTimeoutError(types.REQUEST_TIMEOUT, "server/discover was not answered")

    async def _initialize_or_probe_again(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        """A refusal shows that the server is up at last. It may be a stateless one that was slow to start."""
        try:
            return await call_next(message)
        except MCPError as error:
            if self.health.ended or error.code == types.UNSUPPORTED_PROTOCOL_VERSION:
                raise
            self._unanswered_probes += 1  # so that a second refusal is reported as it is
            versions = {"supported": [LATEST_MODERN_VERSION], "requested": ""}
            raise MCPError(types.UNSUPPORTED_PROTOCOL_VERSION, str(error), versions) from None  # The SDK probes again.

    def _progress(self, report: Callable[[str], None]) -> ProgressFnT:
        quiet_until = 0.0

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            nonlocal quiet_until
            if anyio.current_time() >= quiet_until:
                quiet_until = anyio.current_time() + PROGRESS_SECONDS
                count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
                report(" ".join(brief_redacted(f"{count} {message or ''}", 200, self.health.redact).split()))

        return on_progress

    async def _notice(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.health.ask_relist()

    async def _decline(self, context: object, params: object) -> types.ElicitResult:
        """In the handshake era the question lives only as long as the open call, so no task can park on it."""
        self.health.warn("It asked for input, which was declined: its protocol version cannot wait.")
        return types.ElicitResult(action="decline")


def _taken_from_sdk(raw: Json) -> Json:
    """The SDK holds its last message until the next, however large, so it is left an empty one."""
    taken = dict(raw)
    raw.clear()
    return taken


def _with_sandbox_report(result: Result, raw: Json) -> Result:
    """A call that the server refused has no report, and nor has any from a server of the first release."""
    try:
        report = SandboxReport.model_validate(raw["_meta"][protocol.SANDBOX_KEY])
    except (KeyError, TypeError, ValidationError):
        return result
    return result.model_copy(update={"sandbox": report})


def _may_speak_only_sse(entry: ServerEntry, first_status: int) -> bool:
    return bool(entry.url) and entry.transport != "sse" and first_status in (400, 404, 405)
