"""A supervisor and its scope, as the tests of tools use them."""

import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import psutil

from treadle.config.servers import ServerEntry
from treadle.tools.supervisor import Scope, Supervisor
from treadle_servers.settings import Confinement

STUB = str(Path(__file__).with_name("stub_server.py"))
SECRET = "hunter2-hunter2"


def stub(name="stub", *faults, **settings):
    return ServerEntry(name, command=sys.executable, args=("-S", STUB, *map(str, faults)), **settings)


def scope_for(workspace, builtins=(), names=None):
    return Scope(str(workspace), tuple(builtins), names, Confinement(str(workspace)))


async def eventually(condition, seconds=60):
    with anyio.fail_after(seconds):
        while not (value := condition()):
            await anyio.sleep(0.01)
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def lines(path):
    return path.read_text().split() if path.exists() else []


class Host:
    """Like a task, it keeps each tool as it first saw it."""

    def __init__(self, supervisor, scope):
        self.supervisor, self.scope = supervisor, scope
        self.tools, self.progress = {}, []

    def configure(self, *entries):
        self.supervisor.configure({entry.name: entry for entry in entries})

    async def catalog(self):
        catalog = await self.supervisor.catalog(self.scope)
        self.tools = {tool.name: tool for tool in catalog.tools} | self.tools
        return catalog

    async def names(self):
        return [tool.name for tool in (await self.catalog()).tools]

    async def call(self, tool, /, answer=None, **arguments):
        if tool not in self.tools:
            await self.catalog()
        spec = self.tools[tool]
        return await self.supervisor.call(self.scope, spec, arguments, on_progress=self.progress.append, answer=answer)

    def status(self, name="stub"):
        return next(status for status in self.supervisor.statuses(self.scope) if status["name"] == name)

    async def reaches(self, status, name="stub"):
        await eventually(lambda: self.status(name)["status"] == status, 120)
        return self.status(name)


@asynccontextmanager
async def hosting(folder, *entries, builtins=(), eager=True):
    async with Supervisor(folder / "state", lambda text: text.replace(SECRET, "[secret]"), eager) as supervisor:
        host = Host(supervisor, scope_for(folder, builtins))
        host.configure(*entries)
        yield host
