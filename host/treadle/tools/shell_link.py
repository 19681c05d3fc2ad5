"""Telling a shell server to keep or end a task's jobs or sandbox. See `treadle_servers.shell.protocol`."""

from __future__ import annotations

import json
import logging
import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import anyio

from treadle.core.values import Json, Result
from treadle_servers.shell import protocol

if TYPE_CHECKING:
    from treadle.tools.connection import Connection
    from treadle.tools.server import Server

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 60
ASKING_SECONDS = 5


@dataclass(frozen=True)
class ShellLink:
    """One run of a shell server. Its sandboxes end with it."""

    server: Server
    connection: Connection

    @property
    def is_current(self) -> bool:
        """Whether the next call to the server would take this connection."""
        return self.server.sends_on(self.connection)

    async def keep(self, tasks: list[str]) -> None:
        await self._tell(protocol.KEEP, tasks)

    async def jobs(self, task_id: str) -> list[Json] | None:
        """None if the server does not say."""
        answer = await self._ask(protocol.JOBS, [task_id], ASKING_SECONDS)
        return json.loads(answer.text) if answer else None

    async def stop_jobs(self, task_id: str) -> None:
        """When this returns, they have ended, by force if need be."""
        if not await self._tell(protocol.STOP_JOBS, [task_id]):
            await self._end_by_force()

    async def close(self, task_id: str) -> None:
        """Like `stop_jobs`, and /tmp and home go too."""
        if not await self._tell(protocol.CLOSE, [task_id]):
            await self._end_by_force()

    async def _tell(self, tool: str, tasks: list[str]) -> bool:
        return await self._ask(tool, tasks, PATIENCE_SECONDS) is not None

    async def _ask(self, tool: str, tasks: list[str], seconds: float) -> Result | None:
        with anyio.move_on_after(seconds):
            if self.connection.is_open:
                outcome = await self.connection.call(tool, {"tasks": tasks}, lambda progress: None, None)
                return outcome if isinstance(outcome, Result) and not outcome.is_error else None
        return None

    async def _end_by_force(self) -> None:
        """A server of our own is killed. One that runs elsewhere ends what we no longer ask it to keep."""
        if self.server.entry.url:
            await anyio.sleep(protocol.LEASE_SECONDS * 1.2)
            return
        if self.connection.is_open and (pid := self.connection.health.pid):
            log.warning("Server %s did not end a task's jobs, so it is killed", self.server.entry.name)
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with anyio.move_on_after(PATIENCE_SECONDS):
            await self.connection.closed.wait()
