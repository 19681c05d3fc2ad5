"""The sandbox made with bubblewrap.

A task's commands share the namespaces of one holder. Each still gets mounts of its own, laid out as it starts, because
what must be protected changes: a mount is lost when the operator replaces the file under it.
"""

import json
import os
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import replace
from itertools import chain

import anyio
from anyio.abc import Process

from treadle_servers._child import Pipe
from treadle_servers._linux import memfd_create
from treadle_servers.processes import spawn
from treadle_servers.sandbox import arguments
from treadle_servers.sandbox.availability import ISOLATION, program
from treadle_servers.sandbox.interface import Command
from treadle_servers.sandbox.launch import CannotRun, Launch
from treadle_servers.sandbox.layout import FILES, Layout, Mount
from treadle_servers.sandbox.members import Members, Rest
from treadle_servers.sandbox.namespaces import OWN, Holder, read_until
from treadle_servers.sandbox.network.gateway import Gateway, open_gateway
from treadle_servers.sandbox.scratch import SharedFolders
from treadle_servers.sandbox.view import GuardedView, unguarded_layout
from treadle_servers.settings import SETTINGS_VARIABLE, Confinement

WATCH_SECONDS = 0.25  # between looks at whether a command still has the mounts that protect files from it
FIRST_WATCH_SECONDS = 0.05  # The pause doubles from this.
INSIDE = {"TMPDIR": "/tmp"}
_WRITE_FILES = 'while [ "$1" != -- ]; do printf %s "$2" > "$1"; shift 2; done; shift; exec "$@"'


class Bubblewrap:
    def __init__(self, confinement: Confinement, holder: Holder, gateway: Gateway | None, task_id: str | None) -> None:
        self._confinement, self._holder, self._gateway = confinement, holder, gateway
        self._owner = task_id or f"sandbox {holder.pid}"  # of the repositories that its commands make
        self._members, self._folders = Members(holder), SharedFolders(holder)
        self._places: dict[object, frozenset[Mount]] = {}  # for each running command
        self._notes: list[str] = []

    @property
    def is_alive(self) -> bool:
        return self._holder.is_alive

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Command]:
        env = launch.variables(self._confinement, INSIDE)
        guarded = _guarded(self._confinement, self._owner, env, self._notes)
        async with guarded as (view, layout), AsyncExitStack() as stack:
            command = _Command(launch, view, self._notes, self._members)
            try:
                async with self._members.starting:
                    with anyio.CancelScope(shield=True):  # Or it might start just after we had looked for it.
                        await self._enter(stack, command, launch, layout)
                yield command
            finally:
                with anyio.CancelScope(shield=True):
                    await self._members.end(command, launch.grace_seconds)
                self._places.pop(command, None)

    async def _enter(self, stack: AsyncExitStack, command: "_Command", launch: Launch, layout: Layout) -> None:
        if not self.is_alive:
            raise CannotRun("the sandbox has just ended. Run the command again.")
        wanted = [*layout.mounts, arguments.SHARED_MEMORY]
        arranged = await anyio.to_thread.run_sync(self._folders.arrange, wanted, list(self._places.values()))
        self._places[command] = arranged.places
        if arranged.left_out:
            self._notes.append(f"[{arranged.left_out[0]} is new, and commands will see it once no job is running.]")
        before = [*self._holder.entering(), program(), *OWN]
        prepared = replace(layout, mounts=arranged.mounts)
        if self._gateway:
            prepared = await self._gateway.equip(prepared)
        command.process, info = await _spawn(stack, self._confinement, launch, prepared, before, launch.argv)
        if namespace := info.get("mnt-namespace"):
            self._members.add(command, namespace)

    def has_files(self) -> bool:
        return self._folders.has_files()

    async def take_notes(self) -> list[str]:
        return _take(self._notes) + (self._gateway.take_notes() if self._gateway else [])


class Separate:
    """For a machine on which namespaces cannot be shared: each command is as well confined, but all alone."""

    is_alive = True

    def __init__(self, confinement: Confinement, task_id: str | None) -> None:
        self._confinement, self._task_id = confinement, task_id
        self._notes: list[str] = []
        self._gateways: list[Gateway] = []  # one for each running command, as each has its own loopback

    @asynccontextmanager
    async def start(self, launch: Launch) -> AsyncIterator[Command]:
        confinement, env = self._confinement, launch.variables(self._confinement, INSIDE)
        async with _guarded(confinement, self._task_id, env, self._notes) as (view, layout), AsyncExitStack() as stack:
            command = _Command(launch, view, self._notes, None)
            before = [program(), *_alone(confinement)]
            # A job's shell must lead a session to own its terminal, and here bubblewrap's first process would.
            setsid = shutil.which("setsid", path="/usr/bin:/bin")
            argv = [setsid, *launch.argv] if launch.is_job and setsid else launch.argv
            prepared = replace(layout, mounts=[*layout.mounts, arguments.SHARED_MEMORY])
            if gateway := await stack.enter_async_context(open_gateway(confinement, self._task_id)):
                self._gateways.append(gateway)
                stack.callback(self._forget, gateway)
                command.process = await _spawn_behind(gateway, stack, confinement, launch, prepared, before, argv)
            else:
                command.process, _ = await _spawn(stack, confinement, launch, prepared, before, argv)
            yield command

    def _forget(self, gateway: Gateway) -> None:
        self._gateways.remove(gateway)
        self._notes += gateway.take_notes()

    def has_files(self) -> bool:
        return False

    async def take_notes(self) -> list[str]:
        return _take(self._notes) + [note for gateway in self._gateways for note in gateway.take_notes()]


def wrap(confinement: Confinement, argv: Sequence[str]) -> list[str]:
    """`argv` in a sandbox of its own, for `spawn`. Mounts alone protect only the paths that exist now."""
    layout = unguarded_layout(confinement)
    layout = replace(layout, mounts=[*layout.mounts, arguments.SHARED_MEMORY], env=INSIDE | layout.env)
    files = chain.from_iterable((str(FILES / name), text) for name, text in layout.files.items())
    return [
        *(program(), *_alone(confinement), "--unsetenv", SETTINGS_VARIABLE),
        *arguments.options(confinement, layout),
        *("--", *arguments.limited(confinement), "/bin/sh", "-c", _WRITE_FILES, "sandbox", *files, "--", *argv),
    ]


class _Command:
    process: Process

    def __init__(self, launch: Launch, view: GuardedView, notes: list[str], members: Members | None) -> None:
        self._launch, self._view, self._notes, self._members = launch, view, notes, members
        self.guard_stop = ""
        self._rest_when_protected: Rest | None = None

    async def wait(self) -> int:
        pause = FIRST_WATCH_SECONDS
        while True:
            with anyio.move_on_after(pause):
                return await self.process.wait()
            await self._stop_if_unprotected()
            pause = min(2 * pause, WATCH_SECONDS)

    async def processes(self) -> list[str]:
        """One that is all alone takes its processes with it."""
        names = await self._members.names(self) if self._members else []
        if names:
            await self._stop_if_unprotected()
        return names

    async def _stop_if_unprotected(self) -> None:
        rest = await self._rest()  # First, so that it dates from a time when the mounts were there.
        if not (why := self._view.why_to_stop()):
            self._rest_when_protected = rest
        elif not await self._sleeps_through_a_change():
            self.guard_stop = f"{self._launch.summary}, because {why}"
            _add(self._notes, f"[Stopped by the sandbox: {self.guard_stop}. See what it had done, and start it again.]")
            if self._members:
                await self._members.end(self, grace_seconds=0)
            self.process.kill()

    async def _sleeps_through_a_change(self) -> bool:
        """A command that has not run since it lost a mount wrote none of git's config, so all of that is kept.

        It is stopped at the first look that finds no more changes, since a script may make several.
        """
        changed = self._view.changed_configs()
        if not changed or not self._rest_when_protected or await self._rest() != self._rest_when_protected:
            return False
        self._view.keep_configs(changed)
        return True

    async def _rest(self) -> Rest | None:
        return await self._members.rest(self) if self._members else None

    async def check(self) -> None:
        _add(self._notes, await anyio.to_thread.run_sync(self._view.check))

    async def explain(self, output: str) -> None:
        if refusal := self._view.explain(output):
            _add(self._notes, refusal)
            _add(self._notes, await anyio.to_thread.run_sync(self._view.record_upstreams, output))


@asynccontextmanager
async def _guarded(
    confinement: Confinement, owner: str | None, env: Mapping[str, str], notes: list[str]
) -> AsyncIterator[tuple[GuardedView, Layout]]:
    view = GuardedView(confinement, owner)
    try:
        layout = await anyio.to_thread.run_sync(view.enter, env)
        yield view, replace(layout, env={**env, **layout.env})
    finally:
        with anyio.CancelScope(shield=True):
            _add(notes, await anyio.to_thread.run_sync(view.leave))


async def _spawn(
    stack: AsyncExitStack,
    confinement: Confinement,
    launch: Launch,
    layout: Layout,
    before: list[str],
    argv: list[str],
    also_passed: Sequence[int] = (),
) -> tuple[Process, dict[str, int]]:
    """Start bubblewrap. Returns what it says of its process and namespaces too, which is nothing if it failed first.

    Its options go by descriptor. On its command line, `pkill -f node` in the sandbox could match one of them.
    """
    words = await anyio.to_thread.run_sync(arguments.options, confinement, layout)
    if any("\0" in word for word in words):
        raise CannotRun("a variable under [sandbox] env holds a NUL. Remove it.")
    reading, writing = os.pipe()
    report = Pipe(os.fdopen(reading, "rb", buffering=0))
    stack.callback(report.close)
    with ExitStack() as passed:
        passed.callback(os.close, writing)
        files = {name: _in_memory(passed, text) for name, text in layout.files.items()}
        for name, descriptor in files.items():
            words += ["--file", str(descriptor), str(FILES / name)]
        options = _in_memory(passed, "\0".join([*words, "--info-fd", str(writing), ""]))
        started = spawn(
            [*before, "--args", str(options), "--", *arguments.limited(confinement), *argv],
            env={}, cwd="/", stdin=launch.input, stdout=launch.output, stderr=launch.output,
            pass_fds=[writing, options, *files.values(), *also_passed], grace_seconds=launch.grace_seconds,
        )  # fmt: skip
        process = await stack.enter_async_context(started)
    said = await read_until(report, b"}\n")
    return process, json.loads(said) if said.endswith(b"}\n") else {}


async def _spawn_behind(
    gateway: Gateway,
    stack: AsyncExitStack,
    confinement: Confinement,
    launch: Launch,
    layout: Layout,
    before: list[str],
    argv: list[str],
) -> Process:
    """Start a command in a network of its own, and hold it back until the proxy listens there."""
    held, release = os.pipe()
    stack.callback(os.close, held)
    stack.callback(os.close, release)
    before = [*before, "--block-fd", str(held)]
    process, info = await _spawn(stack, confinement, launch, await gateway.equip(layout), before, argv, [held])
    if info:
        await gateway.attach(info["child-pid"])
    os.write(release, b"go")
    return process


def _in_memory(stack: ExitStack, text: str) -> int:
    """A descriptor from which the text can be read."""
    file = stack.enter_context(os.fdopen(memfd_create("sandbox"), "w+b"))
    file.write(os.fsencode(text))
    file.seek(0)
    return file.fileno()


def _alone(confinement: Confinement) -> list[str]:
    return [*ISOLATION, *(["--share-net"] if confinement.network else [])]


def _add(notes: list[str], note: str) -> None:
    if note and note not in notes:
        notes.append(note)


def _take(notes: list[str]) -> list[str]:
    taken = notes.copy()
    notes.clear()
    return taken
