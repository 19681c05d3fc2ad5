"""Which command each process in a sandbox belongs to, and ending those that belong to none.

A process keeps its command's mount namespace, whatever it does about groups, sessions and parents. So a command is
ended by taking its namespace off the list, and then killing every process whose namespace is not on it.
"""

import os
import signal
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from treadle_servers._linux import pidfd_send_signal
from treadle_servers.sandbox.namespaces import Holder

KILL_SECONDS = 5
MAX_RESTING = 200  # processes or threads. Looking at more would hold up the watch on a command's mounts.

# For each thread, how often it has stopped running. If two of these are equal, nothing ran between them.
Rest = dict[str, list[bytes]]


@dataclass
class _Sweep:
    """What one pass over the processes found, outside the namespaces that it spared."""

    living: int = 0
    dead: set[str] = field(default_factory=set)  # by pid


class Members:
    def __init__(self, holder: Holder) -> None:
        self._holder = holder
        self._proc = holder.path(Path("/proc"))
        self._commands: dict[int, object] = {}  # by mount namespace
        self.starting = anyio.Lock()  # Held until a new command is on the list, or it would be taken for a stray.

    def add(self, command: object, namespace: int) -> None:
        """The kernel uses a number again only when all its processes have gone, so this may replace an entry."""
        self._commands[namespace] = command

    async def names(self, command: object) -> list[str]:
        """Of the command's processes."""
        return await anyio.to_thread.run_sync(self._names_in, self._namespaces_of(command))

    async def rest(self, command: object) -> Rest | None:
        """None unless all of the command's threads are surely asleep."""
        return await anyio.to_thread.run_sync(self._rest_in, self._namespaces_of(command))

    def _namespaces_of(self, command: object) -> list[int]:
        return [namespace for namespace, owner in self._commands.items() if owner is command]

    async def end(self, command: object, grace_seconds: float) -> None:
        """When this returns, none of its processes runs. If one resists, the whole sandbox is ended."""
        self._commands = {namespace: owner for namespace, owner in self._commands.items() if owner is not command}
        first = await self._sweep(signal.SIGTERM)
        if not first.living and not first.dead:
            return
        for how, seconds in ((0, grace_seconds), (signal.SIGKILL, KILL_SECONDS)):
            if await self._sweep_until_clear(how, seconds):
                return
        await self._holder.kill()

    async def _sweep_until_clear(self, how: int, seconds: float) -> bool:
        """A process that has newly died may have forked after the list was read, so it calls for another pass."""
        known_dead: set[str] = set()
        deadline = anyio.current_time() + seconds
        while (found := await self._sweep(how)).living or not found.dead <= known_dead:
            if anyio.current_time() > deadline:
                return False
            known_dead = found.dead
            await anyio.sleep(0.005)
        return True

    async def _sweep(self, how: int) -> _Sweep:
        async with self.starting:
            spared = {self._holder.mount_namespace, *self._commands}
            return await anyio.to_thread.run_sync(self._signal_all_but, spared, how)

    def _signal_all_but(self, spared: Collection[int], how: int) -> _Sweep:
        found = _Sweep()
        for pid in self._pids():
            try:
                found.living += _signal_unless_in(spared, self._proc / pid, how)
            except (FileNotFoundError, ProcessLookupError):
                found.dead.add(pid)
        return found

    def _names_in(self, namespaces: Collection[int]) -> list[str]:
        names = []
        for pid in self._pids():
            with suppress(OSError):
                if (self._proc / pid / "ns/mnt").stat().st_ino in namespaces:
                    names.append((self._proc / pid / "comm").read_text(errors="replace").strip())
        return names

    def _rest_in(self, namespaces: Collection[int]) -> Rest | None:
        if len(self._pids()) > MAX_RESTING:
            return None
        with suppress(OSError):  # One has just ended.
            threads, rest = self._threads_in(namespaces), Rest()
            if len(threads) > MAX_RESTING:
                return None
            for thread in threads:
                status = (thread / "status").read_bytes()
                if b"\nState:\tS" not in status:
                    return None
                rest[thread.name] = [line for line in status.split(b"\n") if b"ctxt_switches:" in line]
            return rest if threads == self._threads_in(namespaces) else None  # One may have begun meanwhile.
        return None

    def _threads_in(self, namespaces: Collection[int]) -> list[Path]:
        """With those of any process that hides whose it is."""
        processes = (self._proc / pid for pid in self._pids())
        members = (process for process in processes if _mount_namespace(process) in (None, *namespaces))
        return [thread for process in members for thread in (process / "task").iterdir()]

    def _pids(self) -> list[str]:
        with suppress(FileNotFoundError, ProcessLookupError):  # The holder has gone, and all the others with it.
            if self._holder.is_alive:
                return [entry.name for entry in self._proc.iterdir() if entry.name.isdecimal()]
        return []


def _signal_unless_in(spared: Collection[int], folder: Path, how: int) -> int:
    """How many were signalled: one or none. Raises FileNotFoundError or ProcessLookupError for a dead process."""
    process = os.open(folder, os.O_RDONLY)  # It stands for this very process, even if its number is used again.
    try:
        if _mount_namespace(folder) in spared:
            return 0
        pidfd_send_signal(process, how)
        return 1
    finally:
        os.close(process)


def _mount_namespace(folder: Path) -> int | None:
    """None if the process hides it. A process lives on after its first thread, so any thread will do."""
    for thread in (folder / "task").iterdir():
        try:
            return (thread / "ns/mnt").stat().st_ino
        except FileNotFoundError:
            continue
        except PermissionError:
            if b") Z " not in (thread / "stat").read_bytes():
                return None
    raise ProcessLookupError
