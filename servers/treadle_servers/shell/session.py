"""One task's sandbox, with the commands and jobs in it."""

import secrets
import time
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus

from treadle_servers import sandbox
from treadle_servers.results import ToolError
from treadle_servers.sandbox import CannotRun, Sandbox, foreground
from treadle_servers.sandbox.bubblewrap import Separate
from treadle_servers.settings import Confinement
from treadle_servers.shell.job import Job

MAX_RUNNING_JOBS = 8
MAX_JOBS = 16  # with those that have ended, of which the oldest is forgotten
_NOTHING_IS_SHARED = "[On this machine each command and job has its own /tmp, home folder, processes and localhost.]"


class Session:
    _sandbox: Sandbox
    _job_tasks: TaskGroup

    def __init__(self) -> None:
        self.id = secrets.token_hex(8)
        self.kept_at = time.monotonic()
        self._jobs: dict[str, Job] = {}
        self._commands: dict[anyio.CancelScope, anyio.Event] = {}  # in the foreground; each event is set at its end
        self._notes: list[str] = []
        self._guard_stops: list[str] = []  # those that the host has yet to hear of
        self._jobs_reported: set[str] = set()  # as stopped by a guard
        self._closing, self._closed = anyio.Event(), anyio.Event()

    async def live(self, confinement: Confinement, task_id: str | None, *, task_status: TaskStatus[None]) -> None:
        """Hold the sandbox open until `close`. If it cannot be opened, this raises CannotRun or OSError."""
        try:
            async with (
                sandbox.open_sandbox(confinement, task_id) as self._sandbox,
                anyio.create_task_group() as self._job_tasks,
            ):
                if isinstance(self._sandbox, Separate):
                    self._notes.append(_NOTHING_IS_SHARED)
                task_status.started()
                await self._closing.wait()
                await self.stop_everything("with the sandbox")
        finally:
            for job in self._jobs.values():
                job.output.close()
            self._closing.set()
            self._closed.set()

    @property
    def is_usable(self) -> bool:
        return not self._closing.is_set() and self._sandbox.is_alive

    @property
    def is_busy(self) -> bool:
        return bool(self._commands)

    @property
    def jobs(self) -> list[Job]:
        return list(self._jobs.values())

    async def run(self, command: str, seconds: float) -> foreground.Ran | None:
        """None if it was stopped from outside the call."""
        with anyio.CancelScope() as scope:
            self._commands[scope] = anyio.Event()
            try:
                ran = await foreground.run(self._sandbox, command, seconds, {})
                self._guard_stops += [ran.guard_stop] if ran.guard_stop else []
                return ran
            finally:
                self.kept_at = time.monotonic()
                self._commands.pop(scope).set()
        return None

    async def start_job(self, command: str) -> Job:
        running = [job.id for job in self._jobs.values() if not job.ended.is_set()]
        if len(running) >= MAX_RUNNING_JOBS:
            raise CannotRun(f"{MAX_RUNNING_JOBS} jobs are running, which is the limit. Stop one: {', '.join(running)}.")
        self._make_room()
        job = Job()
        self._jobs[job.id] = job
        try:
            await self._job_tasks.start(job.run, self._sandbox, command)
        except (CannotRun, OSError):
            self._jobs.pop(job.id).output.close()
            raise
        return job

    def job(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            raise no_such_job(job_id, list(self._jobs))
        return self._jobs[job_id]

    async def stop_everything(self, how: str) -> None:
        """When this returns, nothing that the task started runs, and the protected files are checked."""
        async with anyio.create_task_group() as group:
            for job in self._jobs.values():
                group.start_soon(job.stop, how)
            for scope, ended in self._commands.items():
                scope.cancel()
                group.start_soon(ended.wait)

    async def close(self) -> None:
        self._closing.set()
        await self._closed.wait()

    async def take_notes(self) -> list[str]:
        notes, self._notes = self._notes, []
        return [*notes, *await self._sandbox.take_notes()]

    def facts(self) -> dict[str, Any]:
        """For a result's `_meta`: see `protocol`."""
        jobs = [job.id for job in self._jobs.values() if not job.end_was_read]
        facts = {"id": self.id, "jobs": jobs, "has_files": self._sandbox.has_files()}
        return facts | ({"guard_stops": stops} if (stops := self._take_guard_stops()) else {})

    def _take_guard_stops(self) -> list[str]:
        jobs = [job for job in self._jobs.values() if job.guard_stop and job.id not in self._jobs_reported]
        self._jobs_reported.update(job.id for job in jobs)
        stops, self._guard_stops = self._guard_stops, []
        return [*stops, *(job.guard_stop for job in jobs)]

    def _make_room(self) -> None:
        if len(self._jobs) >= MAX_JOBS:
            ended = [job for job in self._jobs.values() if job.ended.is_set()]
            oldest = min(ended, key=lambda job: not job.end_was_read)  # One that has been read, if there is any.
            self._jobs.pop(oldest.id).output.close()


def no_such_job(job_id: str, known: list[str]) -> ToolError:
    if known:
        return ToolError(f"There is no job {job_id[:100]!r}. This sandbox has {', '.join(known)}.")
    return ToolError(f"There is no job {job_id[:100]!r}, nor any other. If you started it, it is gone: start it again.")
