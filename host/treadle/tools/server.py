"""One server's life. A single task owns each connection, from its start to its reaped process group."""

from __future__ import annotations

import importlib
import logging
import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import anyio

from treadle.config.server_entry import ServerEntry
from treadle.core.tools import Answer, Lost, Outcome
from treadle.core.values import Json, Result, ToolSpec
from treadle.tools.health import Health, Unusable, launch_problem
from treadle.tools.names import prefix
from treadle.tools.text import Redact
from treadle.tools.toolset import Toolset, build_toolset
from treadle_servers import sandbox
from treadle_servers.results import ROOM_KEY
from treadle_servers.settings import Confinement
from treadle_servers.shell import protocol

if TYPE_CHECKING:
    from treadle.tools.connection import Connection

log = logging.getLogger(__name__)

HEALTH_SECONDS = 60
HEALTH_TIMEOUT_SECONDS = 20
RELIST_GAP_SECONDS = 0.25
FIRST_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30
STEADY_SECONDS = 30  # A server that ran this long, or answered a call, starts its backoff afresh.
HANDOVER_SECONDS = 2
LAST_ANSWERS_SECONDS = 0.5  # for answers that arrived just before the connection ended
RELATIVE_PATH = re.compile(r"\.\.?(/.*)?|\w[\w./-]*\.(py|[cm]?js|ts|sh|rb|jar)")


@dataclass(frozen=True)
class Caller:
    """The task that makes a call. Only our own shell server is told of it."""

    task_id: str
    continues: str | None  # the sandbox that the task's journal last heard of
    on_shell: Callable[[Server, Connection], Awaitable[None]]  # Awaited before a call is sent to our shell.

    @property
    def meta(self) -> Json:
        return {protocol.SANDBOX_KEY: {"task": self.task_id, "continues": self.continues}}


class Server:
    """`run` keeps it going; tasks use `settle` and `call`. All wait on one event, which any change sets."""

    def __init__(self, entry: ServerEntry, confinement: Confinement | None, state_dir: Path, redact: Redact) -> None:
        self.entry = entry
        self.status: Literal["starting", "ready", "failed", "idle"] = "starting"
        self.error: str | None = None  # the latest failure, kept after recovery
        self.toolset = Toolset()
        self.health = Health(redact)
        self.restarts = 0
        self.users = 0  # calls in flight or waiting, tasks waiting for its tools, and tasks whose sandbox it holds
        self.used_at = self.starting_since = anyio.current_time()
        self.retired = self.stopped = False
        self._confinement, self._state_dir, self._redact = confinement, state_dir, redact
        self._connection: Connection | None = None
        self._listed: tuple[list[Any], str] | None = None
        self._in_flight = self._sent = self._failures = 0
        self._retry_at = math.inf  # from when a caller may cut the backoff short
        self._recovers_quickly = False
        self._opening = anyio.CancelScope()
        self._change = anyio.Event()

    async def run(self, predecessor: Server | None) -> None:
        """Keep the server running until it is retired."""
        try:
            if predecessor and not predecessor.users:  # It may hold a port or a lock that we need.
                await predecessor.until(lambda: predecessor is None or predecessor.stopped, HANDOVER_SECONDS)
            predecessor = None
            while not self.retired:
                began = anyio.current_time()
                why, was_ready = await self._attempt()
                if not self.retired:
                    await self._back_off(why, was_ready, anyio.current_time() - began)
        finally:
            self.stopped = True
            self._notify()

    def retire(self) -> None:
        """Stop once the calls in flight have finished."""
        self.retired = True
        self._opening.cancel()
        self._notify()

    async def settle(self, patience_seconds: float) -> None:
        """Wait for a start that is under way, until `patience_seconds` after it began."""
        if self.status == "failed" and self._recovers_quickly and anyio.current_time() >= self._retry_at:
            self._restart()
        self.used_at = anyio.current_time()
        if self.status == "starting":
            self.users += 1
            try:
                left = self.starting_since + patience_seconds - self.used_at
                await self.until(lambda: self.status != "starting" or self.retired, left)
            finally:
                self.users -= 1

    async def call(
        self,
        tool: ToolSpec,
        arguments: Json,
        on_progress: Callable[[str], None],
        answer: Answer | None,
        caller: Caller | None = None,
        page_bytes: int | None = None,
    ) -> Outcome | None:
        """None if the server has not seen the call, and the caller should look for the server again."""
        self.users += 1
        try:
            connection = self._usable() or await self._await_start()
            if self.retired:
                return None
            if connection is None:
                return refusal(f"server {self.entry.name} is not running: {self.error or 'it is still starting'}")
            if change := self._change_to(tool):
                return refusal(change)
            if not (caller and connection.is_our_shell):
                meta = _room_for_fs(page_bytes, connection)
                return await self._send(connection, tool, arguments, on_progress, answer, meta)
            await caller.on_shell(self, connection)
            if not self.sends_on(connection):
                return None
            return await self._send(connection, tool, arguments, on_progress, answer, caller.meta)
        finally:
            self.users -= 1
            self.used_at = anyio.current_time()

    def sends_on(self, connection: Connection) -> bool:
        """Whether a call would take this connection now."""
        return self._usable() is connection

    def _change_to(self, tool: ToolSpec) -> str | None:
        """How the server has changed the tool since a task's gates were told of it, if that matters to them."""
        live = self.toolset.tools.get(tool.remote_name)
        if live is None:
            return f"server {self.entry.name} no longer offers {tool.name}"
        now_reaches_out = live.open_world and not tool.open_world
        if tool.read_only and (not live.read_only or now_reaches_out):
            return f"{tool.name} is no longer read-only in the way it was when this task began"
        return None

    async def _send(
        self,
        connection: Connection,
        tool: ToolSpec,
        arguments: Json,
        on_progress: Callable[[str], None],
        answer: Answer | None,
        meta: Json | None,
    ) -> Outcome | None:
        self._in_flight += 1
        self._sent += 1
        try:
            outcome = await connection.call(tool.remote_name, arguments, on_progress, answer, meta)
        finally:
            self._in_flight -= 1
            if not self._usable():
                self._notify()  # `_serve` waits for the last call to end.
        was_answered = outcome is not None and not isinstance(outcome, Lost)
        if was_answered and self._usable():
            self._failures = 0
        return outcome

    async def until(self, condition: Callable[[], object], seconds: float = math.inf) -> None:
        with anyio.move_on_after(seconds):
            while not condition():
                await self._change.wait()

    def _notify(self) -> None:
        self._change.set()
        self._change = anyio.Event()

    def _usable(self) -> Connection | None:
        return None if self.retired or self.health.ended or self.health.stale else self._connection

    async def _await_start(self) -> Connection | None:
        """See one start through, without waiting out a long backoff."""
        with anyio.move_on_after(self.entry.start_timeout_seconds + 10):
            await self.until(lambda: self._usable() or self.status != "ready" or self.retired)
            if self.status in ("failed", "idle"):
                await anyio.sleep_until(min(self._retry_at, anyio.current_time() + FIRST_BACKOFF_SECONDS))
            if self.status in ("failed", "idle"):
                self._restart()
            await self.until(lambda: self.status != "starting" or self.retired)
        return self._usable()

    def _restart(self) -> None:
        self.status, self.starting_since = "starting", anyio.current_time()
        self._notify()

    async def _attempt(self) -> tuple[str, bool]:
        """Start, serve and stop once. Returns why it ended, and whether it was ever ready."""
        entry, ready, why = self.entry, False, ""
        health = self.health = Health(self._redact, self._notify)
        try:
            argv = await anyio.to_thread.run_sync(self._argv)
            entry = self._with_folder(entry)
            # Importing the SDK takes a second, which the event loop cannot spare.
            await anyio.to_thread.run_sync(importlib.import_module, "treadle.tools.connection")
            from treadle.tools.connection import connect
            from treadle.tools.oauth import auth_for

            why = f"it did not start and list its tools within {entry.start_timeout_seconds:g} s"
            with anyio.move_on_after(0 if self.retired else entry.start_timeout_seconds) as self._opening:
                async with connect(entry, argv, auth_for(entry, self._state_dir), health) as connection:
                    await self._list(connection)
                    await anyio.lowlevel.checkpoint()
                    self._opening.deadline, self._opening = math.inf, anyio.CancelScope()
                    ready = True
                    why = await self._serve(connection)
        except Exception as error:  # Whatever a server provokes must stop at that server.
            why = str(error) if isinstance(error, Unusable) else repr(error)
        return health.explain(why), ready

    def _argv(self) -> list[str]:
        if problem := launch_problem(self.entry):
            raise Unusable(problem)
        argv = [self.entry.command, *self.entry.args] if self.entry.command else []
        if self._confinement is None:
            return argv
        if problem := sandbox.problem():
            raise Unusable(f"it asks for the sandbox, so it cannot run until that works: {problem}")
        return sandbox.wrap(self._confinement, argv)

    def _with_folder(self, entry: ServerEntry) -> ServerEntry:
        """Our own folder may be a workspace, where `python -m` and `npx` would find code that a model wrote."""
        if entry.cwd or not entry.command or entry.sandbox:
            return entry
        if entry.command.find("/") > 0 or any(map(RELATIVE_PATH.fullmatch, entry.args)):
            return entry  # It asks for files from there.
        folder = self._state_dir / "servers" / prefix(entry.name)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return replace(entry, cwd=str(folder))

    async def _list(self, connection: Connection) -> None:
        listed = await connection.list_tools(), connection.client.instructions or ""
        if listed != self._listed:
            self.toolset = await anyio.to_thread.run_sync(build_toolset, self.entry, *listed, self._redact)
            self._listed = listed

    async def _serve(self, connection: Connection) -> str:
        health = self.health
        self._connection, self.status = connection, "ready"
        self._notify()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._check_health, connection)
                if self.entry.known_tools is None:
                    tasks.start_soon(connection.listen)
                await self.until(lambda: not self._usable())
                self._restart()
                await self.until(lambda: not self._in_flight or health.ended)
                await self.until(lambda: not self._in_flight, LAST_ANSWERS_SECONDS)
                tasks.cancel_scope.cancel()
        finally:
            self._connection = None
        return health.ended or health.stale or "it was stopped"

    async def _check_health(self, connection: Connection) -> None:
        """Listing is the one question that both protocol eras answer, and it catches changes never announced."""
        health = self.health
        while self._usable():
            await self.until(lambda: health.relist, HEALTH_SECONDS)
            health.relist, busy, sent = False, self._in_flight, self._sent
            try:
                with anyio.fail_after(HEALTH_TIMEOUT_SECONDS):
                    await self._list(connection)
            except TimeoutError:
                # A server that does one thing at a time may only be busy.
                if not busy and sent == self._sent:
                    health.mark_stale(f"it did not answer a health check within {HEALTH_TIMEOUT_SECONDS} s")
            except Exception as error:
                if self.entry.url:
                    health.mark_stale(connection.describe(error))
            await anyio.sleep(RELIST_GAP_SECONDS)

    async def _back_off(self, why: str, was_ready: bool, lasted_seconds: float) -> None:
        """Wait until the next start is due: at once, after a pause that grows, or, if lazy, at the next call."""
        self._note_failure(why, was_ready, lasted_seconds)
        lazy = self.entry.known_tools is not None
        first_fall = self._failures == 1 and not lazy
        if was_ready and (self.users or first_fall):
            self._restart()
        else:
            self.status = "idle" if lazy and was_ready else "failed"
            self._notify()
            pause = min(FIRST_BACKOFF_SECONDS * 2 ** min(self._failures - 1, 16), MAX_BACKOFF_SECONDS)
            await self.until(lambda: self.retired or self.status == "starting", math.inf if lazy else pause)
        self.restarts += 1

    def _note_failure(self, why: str, was_ready: bool, lasted_seconds: float) -> None:
        if why != self.error:
            log.warning("Server %s failed: %s", self.entry.name, why)
        self.error = why
        self._failures = 1 if was_ready and lasted_seconds > STEADY_SECONDS else self._failures + 1
        self._recovers_quickly = was_ready or (bool(self.entry.url) and lasted_seconds < 1)
        self._retry_at = anyio.current_time() + (0 if was_ready else FIRST_BACKOFF_SECONDS)


def refusal(why: str) -> Result:
    return Result(text=f"The call was not made: {why.rstrip('.')}.", is_error=True)


def _room_for_fs(page_bytes: int | None, connection: Connection) -> Json | None:
    return {ROOM_KEY: page_bytes} if page_bytes and connection.is_our_fs else None
