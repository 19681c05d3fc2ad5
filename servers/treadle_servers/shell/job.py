"""A command that runs in the background, on a terminal of its own."""

import secrets
import time
from contextlib import closing

import anyio
from anyio.abc import TaskStatus

from treadle_servers.processes import DRAIN_SECONDS
from treadle_servers.sandbox.interface import Command, Sandbox
from treadle_servers.sandbox.launch import Launch
from treadle_servers.shell.job_output import JobOutput
from treadle_servers.shell.pseudo_terminal import PseudoTerminal

CHECK_SECONDS = 1.0  # between checks of the protected files
CHECK_SHARE = 0.05  # of the time, at most, in a workspace so large that a check is slow
POLL_SECONDS = 0.25


class Job:
    def __init__(self) -> None:
        # Not counted from 1, or a job of a sandbox that has gone could be taken for one of the next.
        self.id = f"job-{secrets.token_hex(3)}"
        self.output = JobOutput()
        self.terminal = PseudoTerminal()
        self.exit_code: int | None = None  # the shell's
        self.survivors: list[str] = []  # Processes that outlast the shell, such as a daemon. They keep the job alive.
        self.stopped: str | None = None  # how it came to be, such as "as you asked"
        self.ended = anyio.Event()  # No process of it runs, its output is whole, and the protected files are checked.
        self.end_was_read = False
        self._began = time.monotonic()
        self._life = anyio.CancelScope()
        self._command: Command | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def guard_stop(self) -> str:
        return self._command.guard_stop if self._command else ""

    async def run(self, sandbox: Sandbox, command: str, *, task_status: TaskStatus[None]) -> None:
        try:
            with closing(self.terminal):
                async with sandbox.start(Launch(command, self.terminal.job_end.fileno(), is_job=True)) as started:
                    self._command = started
                    self.terminal.job_end.close()
                    task_status.started()
                    with self._life:
                        await self._attend(started)
                with anyio.move_on_after(DRAIN_SECONDS):
                    await self.output.fill(self.terminal)
        finally:
            if self.guard_stop:
                self.stopped = "by the sandbox's guard, since someone replaced a protected file"
            self.ended.set()

    async def read(self) -> str:
        """What it has printed since the last read."""
        printed = await self.output.take()
        if self._command:
            await self._command.explain(printed)
        return printed

    async def wait(self, seconds: float) -> None:
        """Until it ends, or until its shell exits and leaves a daemon running, or until time is up."""
        had_survivors = bool(self.survivors)
        with anyio.move_on_after(seconds):
            while not self.ended.is_set() and (had_survivors or not self.survivors):
                with anyio.move_on_after(POLL_SECONDS):
                    await self.ended.wait()

    async def stop(self, how: str) -> None:
        if not self.ended.is_set() and (self.exit_code is None or self.survivors):
            self.stopped = self.stopped or how
        self._life.cancel()
        await self.ended.wait()

    async def _attend(self, started: Command) -> None:
        async with anyio.create_task_group() as helpers:
            helpers.start_soon(self.output.fill, self.terminal)
            helpers.start_soon(_check_protected_files, started)
            self.exit_code = await started.wait()
            while names := await started.processes():
                self.survivors = names
                await anyio.sleep(POLL_SECONDS)
            self.survivors = []
            helpers.cancel_scope.cancel()


async def _check_protected_files(started: Command) -> None:
    took = 0.0
    while True:
        await anyio.sleep(max(CHECK_SECONDS, took / CHECK_SHARE))
        began = time.monotonic()
        await started.check()
        took = time.monotonic() - began
