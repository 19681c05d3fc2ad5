"""No sandbox at all: commands have all of this user's rights, and the machine's own /tmp, home and network."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from anyio.abc import Process

from treadle_servers.processes import group_members, spawn
from treadle_servers.sandbox.interface import Command
from treadle_servers.sandbox.launch import KILL_FIRST_FOR_MEMORY, Launch
from treadle_servers.settings import Confinement


class Unconfined:
    is_alive = True

    def __init__(self, confinement: Confinement) -> None:
        self._confinement = confinement

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Command]:
        async with spawn(
            ["/bin/sh", "-c", f'{KILL_FIRST_FOR_MEMORY}; exec "$@"', "sh", *launch.argv],
            env=launch.variables(self._confinement, {}),
            cwd=self._confinement.workspace,
            stdin=launch.input,
            stdout=launch.output,
            stderr=launch.output,
            grace_seconds=launch.grace_seconds,
        ) as process:
            yield _ProcessGroup(process)

    def has_files(self) -> bool:
        return False

    async def take_notes(self) -> list[str]:
        return []


@dataclass(frozen=True)
class _ProcessGroup:
    leader: Process
    guard_stop: str = ""

    async def wait(self) -> int:
        return await self.leader.wait()

    async def processes(self) -> list[str]:
        return await group_members(self.leader.pid)

    async def check(self) -> None:
        """Nothing is protected."""

    async def explain(self, output: str) -> None:
        """Nothing is refused."""
