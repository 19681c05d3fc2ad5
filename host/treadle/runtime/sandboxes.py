"""How long each task's sandbox lasts.

A shell server holds the sandbox, and this keeps that server running meanwhile. The sandbox ends when its task does, is
cut off or moves to another node; when its settings change; and when the task has been parked for too long.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import anyio

from treadle.config.live import LiveConfig
from treadle.core.events import TaskCreated
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.state import State
from treadle.core.state.sandbox import Sandbox
from treadle.core.values import Json
from treadle.errors import TreadleError, Unavailable
from treadle.places import Places
from treadle.runtime.effective_config import effective_config_of
from treadle.store.engine.database import Store, Tx
from treadle.store.journal.reading import tasks_where
from treadle.tools.server import Caller, Server
from treadle.tools.shell_link import ShellLink
from treadle.tools.supervisor import Supervisor
from treadle_servers.shell.protocol import LEASE_SECONDS

if TYPE_CHECKING:
    from treadle.tools.connection import Connection

PARKED_SECONDS = 900.0
MAX_PARKED = 32  # Past it, the one that has waited longest is ended.
POLL_SECONDS = 1.0
UNSURE_SECONDS = 3.0  # A node that cannot read the store for this long cannot know that a parked task is still its own.
HANDOVER_SECONDS = 7.0  # for another node to find that a task has moved, or that it cannot tell, and end its jobs
CLOSING_SECONDS = 15.0  # for a run that has been cut, and so must not wait long


@dataclass(eq=False)
class _Held:
    task: TaskCreated
    link: ShellLink
    sandbox: Sandbox  # the part of the task's state, as its latest run here keeps it
    parked_at: float | None = None  # None while the task runs here
    confirmed_at: float = field(default_factory=anyio.current_time)  # when the store last said where the task is
    closing: anyio.Lock = field(default_factory=anyio.Lock)


class Sandboxes:
    def __init__(self, config: LiveConfig, places: Places, store: Store, supervisor: Supervisor, owner_id: str) -> None:
        self._config, self._places, self._store, self._supervisor = config, places, store, supervisor
        self._owner_id = owner_id
        self._held: dict[str, _Held] = {}  # by task id
        self._something_is_held = anyio.Event()
        self.after_parked_end: Callable[[str], Awaitable[None]] | None = None  # given the id of the sandbox's task

    def caller(self, state: State) -> Caller:
        return Caller(state.task.id, state.sandbox.id, partial(self._hold, state))

    def holds_jobs(self, task_id: str) -> bool:
        """Whether the task may have jobs running here."""
        return task_id in self._held and bool(self._held[task_id].sandbox.running)

    def holds(self, task_id: str) -> bool:
        return task_id in self._held

    async def jobs(self, task_id: str) -> list[Json] | None:
        """As the shell has them now, for a sandbox that is held here. None if it does not say."""
        held = self._held[task_id]
        found, known = await held.link.jobs(task_id), held.sandbox.jobs
        return found and [job | {"command": known[job["id"]].command} for job in found if job["id"] in known]

    async def is_gone(self, task_id: str) -> bool:
        held = self._held.get(task_id)
        if held and self._is_outdated(held):
            await self._close(held)
        return task_id not in self._held

    async def stop_jobs(self, task_id: str) -> None:
        if held := self._held.get(task_id):
            await held.link.stop_jobs(task_id)

    @asynccontextmanager
    async def during_run(self, state: State) -> AsyncIterator[None]:
        """Afterwards the sandbox is kept only if the task has parked, and has something in it."""
        try:
            await self._take_over(state)
            yield
        finally:
            held = self._held.get(state.task.id)
            if held and state.status in ("queued", "waiting") and state.sandbox.holds_anything:
                held.parked_at = anyio.current_time()
            elif held:
                with anyio.move_on_after(CLOSING_SECONDS, shield=True):
                    await self._close(held)

    async def watch(self) -> None:
        """For the life of the process. It sleeps while there is no sandbox."""
        async with anyio.create_task_group() as background:
            keep_at = 0.0
            while True:
                await self._something_is_held.wait()
                await anyio.sleep(POLL_SECONDS)
                for held in await self._due_to_end():
                    if not held.closing.locked():
                        background.start_soon(self._close, held)
                if anyio.current_time() >= keep_at:
                    keep_at = anyio.current_time() + LEASE_SECONDS / 6
                    background.start_soon(self._keep_all)

    async def _hold(self, state: State, server: Server, connection: Connection) -> None:
        """A task has one sandbox, so any that it had with another server is ended first."""
        task, link = state.task, ShellLink(server, connection)
        while (held := self._held.get(task.id)) and (held.link != link or held.closing.locked()):
            await self._close(held)
        if not held:
            self._held[task.id] = _Held(task, link, state.sandbox)
            link.server.users += 1
            self._something_is_held.set()

    async def _close(self, held: _Held) -> None:
        """Whoever else asks meanwhile waits for the same end."""
        async with held.closing:
            if self._held.get(held.task.id) is not held:
                return
            try:
                await held.link.close(held.task.id)
            finally:
                del self._held[held.task.id]
                held.link.server.users -= 1
                held.link.server.used_at = anyio.current_time()
                if not self._held:
                    self._something_is_held = anyio.Event()
            if held.parked_at is not None and self.after_parked_end:
                await self.after_parked_end(held.task.id)

    async def _take_over(self, state: State) -> None:
        """Before a run begins, nothing may still run that the task believes has ended."""
        if held := self._held.get(state.task.id):
            expired = _has_expired(held)
            held.sandbox, held.parked_at = state.sandbox, None
            if expired or held.closing.locked():
                await self._close(held)
        if state.children.results and self._held:  # A child that was cancelled while parked has not ended its own.
            for other in await self._due_to_end():
                await self._close(other)
        if seconds := self._seconds_for_others_to_end(state):
            await anyio.sleep(seconds)

    def _seconds_for_others_to_end(self, state: State) -> float:
        """Jobs that this process cannot end: on another node, or in a shell server that outlived the last daemon."""
        config = self._config.now
        jobs_elsewhere = bool(state.sandbox.running) and state.task.id not in self._held
        entry = config.servers.entries.get(state.sandbox.server)
        if jobs_elsewhere and entry and entry.url:
            return LEASE_SECONDS * 1.2
        child_was_stopped = any(result.is_error for result in state.children.results.values())
        return HANDOVER_SECONDS if config.settings.cluster and (jobs_elsewhere or child_was_stopped) else 0

    async def _due_to_end(self) -> list[_Held]:
        """In a cluster even a task that runs here is looked up, since another node may have taken it over."""
        cluster = self._config.now.settings.cluster
        in_doubt = list(self._held.values()) if cluster else self._parked()
        rows = await self._rows_of(in_doubt)
        due = [held for held in in_doubt if self._has_left(held, rows.get(held.task.id))]
        due += filter(self._is_outdated, self._held.values())
        due += filter(_has_expired, self._parked())
        return list(dict.fromkeys([*due, *self._parked()[:-MAX_PARKED]]))

    def _parked(self) -> list[_Held]:
        """Those that have waited longest come first."""
        parked = (held for held in self._held.values() if held.parked_at is not None)
        return sorted(parked, key=lambda held: held.parked_at or 0)

    async def _rows_of(self, tasks: list[_Held]) -> dict[str, TaskRow]:
        """None at all if the store cannot be read."""
        with anyio.move_on_after(UNSURE_SECONDS), suppress(Unavailable):
            rows = await self._store.read(_rows, [held.task.id for held in tasks]) if tasks else {}
            for held in tasks:
                held.confirmed_at = anyio.current_time()
            return rows
        return {}

    def _has_left(self, held: _Held, row: TaskRow | None) -> bool:
        """Whether its task has ended or runs elsewhere; or has jobs here, and may by now run elsewhere."""
        if row:
            return row.owner not in (None, self._owner_id) or (row.has_ended and held.parked_at is not None)
        cluster = self._config.now.settings.cluster
        if not (cluster and held.sandbox.running):
            return False
        patience = cluster.takeover_seconds if held.parked_at is None else UNSURE_SECONDS
        return anyio.current_time() - held.confirmed_at >= patience

    def _is_outdated(self, held: _Held) -> bool:
        """Its server has ended, or is no longer the one that the config gives the task."""
        if not held.link.is_current:
            return True
        try:
            scope = effective_config_of(self._config.now, self._places, held.task).scope
        except TreadleError:  # The task waits for its agent to come back, and the old settings bind meanwhile.
            return False
        return not self._supervisor.would_use(scope, held.link.server)

    async def _keep_all(self) -> None:
        by_link = defaultdict[ShellLink, list[str]](list)
        for task_id, held in self._held.items():
            by_link[held.link].append(task_id)
        async with anyio.create_task_group() as group:
            for link, tasks in by_link.items():
                group.start_soon(link.keep, tasks)


def _has_expired(held: _Held) -> bool:
    return held.parked_at is not None and anyio.current_time() - held.parked_at > PARKED_SECONDS


def _rows(tx: Tx, ids: list[str]) -> dict[str, TaskRow]:
    return {row.id: row for row in tasks_where(tx, f"id IN ({', '.join('?' for _ in ids)})", *ids)}
