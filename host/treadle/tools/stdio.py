"""MCP over a child's pipes. Unlike the SDK's transport, it bounds what it reads and knows how the child ended."""

from __future__ import annotations

import asyncio
import logging
import math
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, ErrorData, JSONRPCError, JSONRPCMessage, JSONRPCResponse, jsonrpc_message_adapter

from treadle.config.server_entry import ServerEntry
from treadle.tools.channel import Channel
from treadle.tools.envelopes import messages_in
from treadle.tools.health import (
    KEPT_STDERR_BYTES,
    MAX_MESSAGE_BYTES,
    TOO_COMPLEX,
    TOO_LARGE,
    Health,
    Unusable,
    search_path,
)
from treadle.tools.large_messages import parse_line
from treadle.tools.stdin_writer import BROKEN, StdinWriter
from treadle.tools.text import brief
from treadle_servers.processes import Child, Pipe, minimal_env, spawn
from treadle_servers.worker import OverLimit

log = logging.getLogger(__name__)

CHUNK_BYTES = 2**18
LAST_OUTPUT_SECONDS = 0.5
NOISE_LOG_SECONDS = 60
# A flood slows the server, not us.
UNASKED_LINES_A_SECOND = 1000
STDERR_BYTES_A_SECOND = 16 * 2**20
# SDKs put a reply's id either first or last, so it can be found in a line that cannot be parsed.
_VERSION = rb'"jsonrpc"\s*:\s*"2.0"'
ID_FIRST = re.compile(
    rb'\s*\{\s*(?:%b\s*,\s*)?"id"\s*:\s*(\d+)\s*,\s*(?:%b\s*,\s*)?"(?:result|error)"' % ((_VERSION,) * 2)
)
ID_LAST = re.compile(rb'%b\s*,\s*"id"\s*:\s*(\d+)\s*\}\s*$|"id"\s*:\s*(\d+)\s*,\s*%b\s*\}\s*$' % ((_VERSION,) * 2))


@asynccontextmanager
async def stdio_transport(entry: ServerEntry, argv: Sequence[str], health: Health) -> AsyncIterator[tuple[Any, Any]]:
    incoming = Channel()
    async with AsyncExitStack() as stack:
        stack.callback(incoming.close)
        try:
            process = await stack.enter_async_context(spawn(argv, env={**minimal_env(), **entry.env}, cwd=entry.cwd))
        except (OSError, ValueError) as error:
            why = "its interpreter is missing" if isinstance(error, FileNotFoundError) else error
            raise Unusable(f"the command {entry.command} cannot be started: {why}") from None
        assert process.stdin
        outgoing = StdinWriter(process.stdin)
        stack.callback(outgoing.close)
        health.pid = process.pid
        stack.callback(setattr, health, "pid", None)
        tasks = await stack.enter_async_context(anyio.create_task_group())
        lines = _Lines(entry.name, health, incoming)
        tasks.start_soon(_run, entry, process, lines, outgoing, health, incoming.close)
        try:
            yield incoming, outgoing
        finally:
            tasks.cancel_scope.cancel()


async def _run(
    entry: ServerEntry,
    process: Child,
    lines: _Lines,
    writer: StdinWriter,
    health: Health,
    close: Callable[[], None],
) -> None:
    """Move bytes until the child exits or closes a pipe. A grandchild may hold the pipes open, so watch both."""
    assert process.stdin and process.stdout and process.stderr
    async with anyio.create_task_group() as writing:
        async with anyio.create_task_group() as readers:

            async def then_finish(work: Callable[..., Any], *arguments: Any) -> None:
                with suppress(anyio.EndOfStream, *BROKEN):
                    await work(*arguments)
                scope = readers.cancel_scope
                scope.deadline = min(scope.deadline, anyio.current_time() + LAST_OUTPUT_SECONDS)

            async def exit_status() -> None:
                health.mark_stale(_ending(entry, await process.wait()))  # No new call goes to it while we read on.

            writing.start_soon(then_finish, writer.write_backlog)
            readers.start_soon(then_finish, lines.read, process.stdout)
            readers.start_soon(then_finish, exit_status)
            readers.start_soon(_keep_tail, process.stderr, health)
        writing.cancel_scope.cancel()
    health.end(_ending(entry, process.returncode))
    close()


def _ending(entry: ServerEntry, status: int | None) -> str:
    if status is None:
        return "it closed its stdin or stdout"
    if status == 127:
        return f"it exited with status 127: {entry.command} needs a program that is not on {search_path(entry)}"
    return f"it was killed by signal {-status}" if status < 0 else f"it exited with status {status}"


def _as_message(parsed: Any) -> JSONRPCMessage:
    """Most are answers, which need not be tried against each of the other kinds."""
    if isinstance(parsed, dict) and parsed.keys() == {"jsonrpc", "id", "result"}:
        return JSONRPCResponse.model_validate(parsed)
    return jsonrpc_message_adapter.validate_python(parsed, by_name=False)


async def _keep_tail(stderr: ByteReceiveStream, health: Health) -> None:
    with suppress(anyio.EndOfStream, *BROKEN):
        while chunk := await stderr.receive(CHUNK_BYTES):
            health.stderr = (health.stderr + chunk)[-KEPT_STDERR_BYTES:]
            await anyio.sleep(len(chunk) / STDERR_BYTES_A_SECOND)


class _Lines:
    """Splits stdout into messages. Noise is skipped, and a reply that cannot be taken fails only its own call."""

    def __init__(self, name: str, health: Health, deliver: Channel) -> None:
        self._name, self._health, self._deliver = name, health, deliver
        self._line = bytearray()
        self._dropped = 0
        self._caught_up_at = self._quiet_until = -math.inf

    async def read(self, stdout: Pipe) -> None:
        async with stdout.streaming(CHUNK_BYTES) as stream:
            while chunk := await stream.read(CHUNK_BYTES):
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    await self._add(end)
                    await self._finish()
                if rest:
                    await self._add(rest)
                    await asyncio.sleep(0)  # Under a flood each read is over before anyio can cancel it.
                if self._dropped >= 16 * MAX_MESSAGE_BYTES:
                    self._health.end("it wrote a line without end")
                    return

    async def _add(self, data: bytes) -> None:
        self._line += data
        if self._dropped or len(self._line) > MAX_MESSAGE_BYTES:
            if not self._dropped:
                await self._refuse(ID_FIRST.match(self._line[:200]), TOO_LARGE)
            self._dropped += len(data)
            self._line = self._line[-200:]

    async def _finish(self) -> None:
        line, dropped, self._line, self._dropped = self._line, self._dropped, bytearray(), 0
        if dropped:
            await self._refuse(ID_LAST.search(line), TOO_LARGE)
            return
        try:
            parsed = messages_in(await parse_line(line))
            messages = list(map(_as_message, parsed))
        except OverLimit:
            await self._refuse(ID_FIRST.match(line[:200]) or ID_LAST.search(line[-200:]), TOO_COMPLEX)
        except (ValueError, RecursionError):
            found = ID_FIRST.match(line[:200]) or ID_LAST.search(line[-200:])
            await self._refuse(found if line.startswith(b"{") else None, "the answer is not valid JSON-RPC")
            self._log_noise(line)
        else:
            await self._pass_on(messages)
            return
        await self._pace()

    async def _pass_on(self, messages: Sequence[JSONRPCMessage]) -> None:
        for message in messages:
            if self._deliver.is_backed_up:
                await asyncio.sleep(0)  # The SDK takes the last one now, so messages do not pile up.
            await self._deliver.send(SessionMessage(message))
            if not isinstance(message, JSONRPCResponse):
                await self._pace()

    async def _refuse(self, found: re.Match[bytes] | None, why: str) -> None:
        if found:
            error = ErrorData(code=PARSE_ERROR, message=why)
            reply = JSONRPCError(jsonrpc="2.0", id=int(found[found.lastindex or 1]), error=error)
            await self._deliver.send(SessionMessage(reply))

    async def _pace(self) -> None:
        now = anyio.current_time()
        self._caught_up_at = max(self._caught_up_at, now) + 1 / UNASKED_LINES_A_SECOND
        if self._caught_up_at > now + 1:  # A second's worth may come at once.
            await anyio.sleep(0.1)

    def _log_noise(self, line: bytearray) -> None:
        if line.strip() and anyio.current_time() >= self._quiet_until:
            self._quiet_until = anyio.current_time() + NOISE_LOG_SECONDS
            self._health.warn("It writes more than MCP messages to stdout; the rest is skipped.")
            sample = brief(self._health.redact(line[:KEPT_STDERR_BYTES].decode(errors="replace")), 200)
            log.warning("Server %s wrote to stdout: %s", self._name, sample)
