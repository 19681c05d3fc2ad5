"""The sandboxes of all the tasks that use this server."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup, TaskStatus

from treadle_servers.settings import Confinement
from treadle_servers.shell.job import Job
from treadle_servers.shell.protocol import LEASE_SECONDS
from treadle_servers.shell.session import Session


@dataclass(frozen=True)
class Caller:
    task_id: str | None = None  # None for a host that names no tasks
    continues: str | None = None  # the sandbox that the task believes it has

    def expects(self, session: Session) -> bool:
        return self.task_id is None or self.continues == session.id


class Sessions:
    _tasks: TaskGroup

    def __init__(self, confinement: Confinement) -> None:
        self._confinement = confinement
        self._sessions: dict[str | None, Session] = {}
        self._opening: WeakValueDictionary[str | None, anyio.Lock] = WeakValueDictionary()
        self._opened = anyio.Event()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Own the sandboxes, and end those whose host has gone quiet. Cancelling this ends them all."""
        async with anyio.create_task_group() as self._tasks:
            task_status.started()
            while True:
                if self._sessions.keys() <= {None}:  # Nothing has a lease, so an idle server never wakes.
                    self._opened = anyio.Event()
                    await self._opened.wait()
                await anyio.sleep(LEASE_SECONDS / 10)
                self._tasks.start_soon(self.close, self._abandoned())

    def find(self, caller: Caller) -> Session | None:
        session = self._sessions.get(caller.task_id)
        if session is None or not session.is_usable or not caller.expects(session):
            return None
        session.kept_at = time.monotonic()
        return session

    async def open(self, caller: Caller) -> Session:
        """The caller's sandbox, or a new one. Raises CannotRun or OSError."""
        async with self._opening.setdefault(caller.task_id, anyio.Lock()):
            if found := self.find(caller):
                return found
            session = Session()
            with anyio.CancelScope(shield=True):  # Or a sandbox could be left open, and not on our list.
                await self._close(caller.task_id)
                await self._tasks.start(session.live, self._confinement, caller.task_id)
                self._sessions[caller.task_id] = session
                self._opened.set()
            return session

    def keep(self, tasks: Iterable[str]) -> None:
        for session in filter(None, map(self._sessions.get, tasks)):
            session.kept_at = time.monotonic()

    def jobs(self, tasks: Iterable[str]) -> list[Job]:
        return [job for session in filter(None, map(self._sessions.get, tasks)) for job in session.jobs]

    async def stop_jobs(self, tasks: Iterable[str], how: str) -> None:
        for session in filter(None, map(self._sessions.get, tasks)):
            await session.stop_everything(how)

    async def close(self, tasks: Iterable[str]) -> None:
        async with anyio.create_task_group() as group:
            for task_id in tasks:
                group.start_soon(self._close_once_open, task_id)

    async def _close_once_open(self, task_id: str) -> None:
        async with self._opening.setdefault(task_id, anyio.Lock()):
            await self._close(task_id)

    async def _close(self, task_id: str | None) -> None:
        if session := self._sessions.get(task_id):
            await session.close()
            del self._sessions[task_id]

    def _abandoned(self) -> list[str]:
        before = time.monotonic() - LEASE_SECONDS
        named = ((task_id, session) for task_id, session in self._sessions.items() if task_id is not None)
        return [task_id for task_id, session in named if session.kept_at < before and not session.is_busy]
