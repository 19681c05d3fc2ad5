"""The namespaces that a task's commands share, and the idle process that holds them open.

The holder sees the whole machine, since each command's mounts are made from its view. Commands cannot reach that view:
each has a user namespace below the holder's, so the kernel lets it signal the others but not look into them.
"""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream, Process

from treadle_servers._linux import pidfd_send_signal
from treadle_servers.processes import spawn
from treadle_servers.sandbox.availability import ISOLATION, program, size_limit
from treadle_servers.sandbox.launch import CannotRun

START_SECONDS = 30
SCRATCH_ROOT = Path("/sys/kernel")  # Any folder would do that is always there, and that no command is shown.
# What a command has to itself, within the shared namespaces.
OWN = ("--unshare-user", "--unshare-uts", "--unshare-cgroup-try", "--new-session", "--cap-drop", "ALL")
# As the first process, this shell is safe from the commands' signals, and reaps their orphans. It ends when its input
# does, however we die, and the kernel then kills every other process in the sandbox.
_HOLD = 'echo ready; until "$1" > /dev/null; do :; done'
_READY = b"ready\n"


@dataclass(frozen=True)
class Holder:
    process: Process  # bubblewrap, outside
    pid: int  # of the first process inside, as we number it
    mount_namespace: int
    shares_network: bool  # with the machine

    @property
    def is_alive(self) -> bool:
        return self.process.returncode is None

    def path(self, inside: Path) -> Path:
        """Where we find what the holder sees at a path."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def entering(self) -> list[str]:
        """The words before a program that is to run in these namespaces."""
        return _entering(self.pid, self.shares_network)

    async def kill(self) -> None:
        """End every process in the sandbox."""
        if self.is_alive:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        with anyio.move_on_after(START_SECONDS):
            await self.process.wait()


@asynccontextmanager
async def hold(scratch_bytes: int, shares_network: bool) -> AsyncIterator[Holder]:
    argv = await anyio.to_thread.run_sync(_holder_argv, scratch_bytes, shares_network)
    async with spawn(argv, env={}, cwd="/", stderr=subprocess.STDOUT) as process:
        assert process.stdout
        said = await read_until(process.stdout, _READY)
        if not said.endswith(_READY):
            raise CannotRun(f"bubblewrap did not start: {_complaint_in(said)}")
        info = json.loads(said.removesuffix(_READY))
        yield Holder(process, info["child-pid"], info["mnt-namespace"], shares_network)


async def read_until(stream: ByteReceiveStream, ending: bytes) -> bytes:
    """What a program says as it starts. The ending is missing if it failed."""
    said = b""
    with anyio.move_on_after(START_SECONDS), suppress(anyio.EndOfStream):
        while not said.endswith(ending):
            said += await stream.receive()
    return said


@cache
def sharing_problem() -> str | None:
    """Why commands cannot share namespaces here, although bubblewrap runs. It blocks, to try it."""
    if not _nsenter():
        return "nsenter is not on PATH. Install util-linux"
    try:
        return _try_sharing()
    except (OSError, subprocess.TimeoutExpired, ValueError, KeyError) as error:
        return f"bubblewrap cannot hold namespaces open ({error}). Upgrade it, and allow it user namespaces"


def _try_sharing() -> str | None:
    argv, pipe = _holder_argv(4096, shares_network=False), subprocess.PIPE
    with subprocess.Popen(argv, env={}, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as holder:
        assert holder.stdout
        said = b""
        while not said.endswith(_READY) and (line := holder.stdout.readline()):
            said += line
        if not said.endswith(_READY):
            raise ValueError(_complaint_in(said))
        info = json.loads(said.removesuffix(_READY))
        # Commands are told apart by their mount namespaces, and are killed through /proc.
        first = os.open(f"/proc/{info['child-pid']}/root/proc/1", os.O_RDONLY)
        try:
            pidfd_send_signal(first, 0)
        finally:
            os.close(first)
        command = [program(), *OWN, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", ":"]
        entered = [*_entering(info["child-pid"], shares_network=False), *command]
        done = subprocess.run(entered, env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=START_SECONDS)
    if done.returncode or "mnt-namespace" not in info:
        cause = " ".join(done.stderr.decode(errors="replace").split()) or "it is too old"
        return f"bubblewrap cannot run in a task's namespaces ({cause}). Allow nested user namespaces, and setns"
    return None


def _complaint_in(said: bytes) -> str:
    """What bubblewrap said after the JSON in which it reports its child."""
    return said.decode(errors="replace").rpartition("}")[2].strip()


def _holder_argv(scratch_bytes: int, shares_network: bool) -> list[str]:
    return [
        *("/bin/sh", "-c", 'exec "$@" 3>&1', "sh"),  # bubblewrap closes the descriptor that it reports on.
        *(program(), *ISOLATION, "--unshare-user", "--as-pid-1", *(["--share-net"] if shares_network else [])),
        *("--dev-bind", "/", "/", "--proc", "/proc", *size_limit(scratch_bytes), "--tmpfs", str(SCRATCH_ROOT)),
        *("--info-fd", "3", "--", "/bin/sh", "-c", _HOLD, "sandbox", _cat()),
    ]


def _entering(pid: int, shares_network: bool) -> list[str]:
    namespaces = ["--user", "--mount", "--pid", "--ipc", *([] if shares_network else ["--net"])]
    return [_nsenter() or "nsenter", "--target", str(pid), *namespaces, "--preserve-credentials", "--"]


@cache
def _nsenter() -> str | None:
    return shutil.which("nsenter")


@cache
def _cat() -> str:
    """The system's own, since the holder runs it again if a command kills it, and with the whole machine in view."""
    return shutil.which("cat", path="/usr/bin:/bin:/run/current-system/sw/bin") or "/bin/cat"
