"""A sandbox's way out, as its owner sees it: a proxy process that lasts as long as the sandbox, or is replaced."""

import json
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import anyio
from anyio.abc import TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

from treadle_servers.processes import minimal_env, spawn
from treadle_servers.sandbox.launch import CannotRun
from treadle_servers.sandbox.layout import Layout
from treadle_servers.sandbox.network import environment, reports
from treadle_servers.sandbox.network.journal_link import LOST, send_report
from treadle_servers.settings import Confinement

START_SECONDS = 60
MAX_RESTARTS = 10  # for one sandbox
MAX_NOTES = 5  # in one result

RESTARTED = (
    "The sandbox's proxy stopped and was started again, so connections were cut. A job that was already running must "
    "be started again to reach a host that has credentials."
)
STOPPED = "The sandbox's proxy has stopped, so no host can be reached from this sandbox."

_PROXY = (sys.executable, "-P", "-m", "treadle_servers.sandbox.network")


@asynccontextmanager
async def open_gateway(confinement: Confinement, task_id: str | None) -> AsyncIterator["Gateway | None"]:
    """None for a sandbox with no hosts. Raises CannotRun if the proxy does not start.

    With no task there is no journal, and so no credentialed write.
    """
    if not confinement.hosts:
        yield None
        return
    failure = None
    async with AsyncExitStack() as processes, anyio.create_task_group() as tasks:
        try:
            gateway = Gateway(processes, tasks, confinement, task_id)
            await gateway.start()
            yield gateway
        except Exception as error:  # It would leave the task group wrapped.
            failure = error
        tasks.cancel_scope.cancel()
    if failure:
        raise failure


class Gateway:
    """Call `attach` before the first command, and `equip` for each."""

    def __init__(
        self, processes: AsyncExitStack, tasks: TaskGroup, confinement: Confinement, task_id: str | None
    ) -> None:
        self._processes = processes
        self._tasks, self._confinement, self._task_id = tasks, confinement, task_id
        self._untold: list[reports.Refused | reports.Unreachable] = []
        self._news = ""  # of the proxy itself
        self._restarting = anyio.Lock()
        self._files: dict[str, str] = {}

    async def start(self) -> None:
        """Start a proxy, in place of any earlier one. Raises CannotRun or OSError."""
        await self._processes.aclose()
        started = spawn(_PROXY, env=minimal_env(), cwd="/", stderr=None, grace_seconds=0.1)
        process = await self._processes.enter_async_context(started)
        assert process.stdin and process.stdout
        self._to_proxy, self._from_proxy = process.stdin, BufferedByteReceiveStream(process.stdout)
        authority = await self._ask({"hosts": self._confinement.hosts, "settings": self._confinement.proxy.to_json()})
        self._files = {environment.BUNDLE: await anyio.to_thread.run_sync(environment.bundle, authority)}

    async def attach(self, pid: int) -> None:
        """Have the proxy listen in the network of that process. Raises CannotRun."""
        await self._listen(pid)
        self._tasks.start_soon(self._attend, pid)

    async def equip(self, layout: Layout) -> Layout:
        """With the variables and certificates by which programs find the proxy. The operator's own variables win."""
        env = layout.env | environment.VARIABLES | self._confinement.env
        async with self._restarting:  # A new proxy has a new certificate.
            return replace(layout, env=env, files=layout.files | self._files)

    def take_notes(self) -> list[str]:
        """For the model: what was refused or failed since it was last told. Few programs show a proxy's answer."""
        untold, self._untold = self._untold, []
        notes = [reports.in_words(report) for report in untold[:MAX_NOTES]]
        if len(untold) > MAX_NOTES:
            notes.append("More connections than these were refused or failed.")
        if self._news:
            notes.append(self._news)
        if self._news == RESTARTED:
            self._news = ""
        return [f"[{note}]" for note in notes]

    async def _listen(self, pid: int) -> None:
        if cause := await self._ask(pid):
            raise CannotRun(f"the proxy for [sandbox] hosts could not start ({cause}).")

    async def _attend(self, pid: int) -> None:
        """A write that a dead proxy had begun stays unanswered in the journal, so the next does not repeat it."""
        with suppress(CannotRun, OSError):
            await self._answer_reports()
            for _ in range(MAX_RESTARTS):
                async with self._restarting:
                    await self.start()
                    await self._listen(pid)
                self._news = RESTARTED
                await self._answer_reports()
        self._news = STOPPED

    async def _ask(self, value: object) -> Any:
        with suppress(*LOST), anyio.fail_after(START_SECONDS):
            await self._to_proxy.send(reports.to_line(value))
            return await self._receive()
        raise CannotRun("the proxy for [sandbox] hosts did not start. The shell server's log says why.")

    async def _receive(self) -> Any:
        return json.loads(await self._from_proxy.receive_until(b"\n", reports.MAX_LINE_BYTES))

    async def _answer_reports(self) -> None:
        with suppress(*LOST):
            while True:
                objection = await self._store(reports.from_fields(await self._receive()))
                await self._to_proxy.send(reports.to_line(objection))

    async def _store(self, report: reports.Report) -> str | None:
        if isinstance(report, reports.Refused | reports.Unreachable):
            if report in self._untold or len(self._untold) > 10 * MAX_NOTES:
                return None
            self._untold.append(report)
        if isinstance(report, reports.Unreachable):
            return None
        settings = self._confinement.proxy
        if self._task_id and settings.journal_socket:
            return await send_report(settings.journal_socket, settings.journal_token, self._task_id, report)
        return "there is no journal to record it in" if isinstance(report, reports.WriteStarted) else None
