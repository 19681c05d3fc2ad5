"""Child processes that inherit no secret, hold bounded memory, and never outlive whoever started them."""

import os
import signal
import subprocess
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import IO, Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from treadle_servers._child import Child as Child
from treadle_servers._child import Pipe as Pipe

BASELINE = {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "TZ", "TERM", "TMPDIR"}
BASELINE |= {"SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"}
MAX_OUTPUT_BYTES = 1_000_000
DRAIN_SECONDS = 0.5  # For a pipe that a process which left the group still holds open.

Stdio = int | IO[Any] | None


@dataclass(frozen=True)
class Finished:
    exit_code: int | None  # None after a timeout, or if it never ran. Negative for a signal.
    output: str
    errors: str = ""
    timed_out: bool = False


def minimal_env() -> dict[str, str]:
    """The only variables that a child inherits."""
    kept = {name: value for name, value in os.environ.items() if name in BASELINE or name.startswith("LC_")}
    return {"PATH": "/usr/local/bin:/usr/bin:/bin", **kept}


@asynccontextmanager
async def spawn(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: str | Path | None = None,
    stdin: Stdio = PIPE,
    stdout: Stdio = PIPE,
    stderr: Stdio = PIPE,
    pass_fds: Sequence[int] = (),
    grace_seconds: float = 2.0,
) -> AsyncIterator[Child]:
    """Run `argv` in a session and process group of its own, which ends with the block or with this process."""
    popen = subprocess.Popen(
        argv, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=pass_fds,
        bufsize=0, start_new_session=True,
    )  # fmt: skip
    child = Child(popen)
    try:
        reaper.watch(child.pid)
        yield child
    finally:
        try:
            # Shielded because we may already be cancelled, and the group must still end.
            with anyio.CancelScope(shield=True):
                await _end_group(child, grace_seconds)
        finally:
            _signal_group(child.pid, signal.SIGKILL)  # asyncio's own cancellation goes through a shield.
            reaper.forget(child.pid)
            child.close_pipes()


async def capture(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: str | Path | None,
    timeout_seconds: float,
    stdin: bytes = b"",
    merge_stderr: bool = True,
    max_bytes: int = MAX_OUTPUT_BYTES,
) -> Finished:
    """Run `argv` until it exits or time is up, end its group, and keep the head and tail of what it printed."""
    output, errors = HeadAndTail(max_bytes), HeadAndTail(max_bytes)
    code = None
    async with (
        spawn(
            argv, env=env, cwd=cwd, stdin=PIPE if stdin else DEVNULL, stderr=STDOUT if merge_stderr else PIPE
        ) as process,
        anyio.create_task_group() as pumps,
    ):
        if process.stdin:
            pumps.start_soon(_feed, process.stdin, stdin)
        for stream, kept in ((process.stdout, output), (process.stderr, errors)):
            if stream:
                pumps.start_soon(kept.fill, stream)
        with anyio.move_on_after(timeout_seconds):
            code = await process.wait()
        await _end_group(process, grace_seconds=1.0)
        pumps.cancel_scope.deadline = anyio.current_time() + DRAIN_SECONDS
    return Finished(code, output.text(), errors.text(), timed_out=code is None)


async def _feed(pipe: ByteSendStream, data: bytes) -> None:
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # A command need not read its input.
        await pipe.send(data)
    await pipe.aclose()


class HeadAndTail:
    def __init__(self, max_bytes: int) -> None:
        self._half = max(max_bytes // 2, 1)
        self._head, self._tail = bytearray(), bytearray()
        self._dropped = 0

    async def fill(self, stream: ByteReceiveStream) -> None:
        async for chunk in stream:
            room = self._half - len(self._head)
            self._head += chunk[:room]
            self._tail += chunk[room:]
            self._dropped += max(len(self._tail) - self._half, 0)
            del self._tail[: -self._half]

    def text(self) -> str:
        gap = f"\n[… {self._dropped:,} bytes dropped …]\n" if self._dropped else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace")


async def _end_group(process: Process, grace_seconds: float) -> None:
    if process.stdin:
        await process.stdin.aclose()
        with anyio.move_on_after(grace_seconds / 4):
            await process.wait()
    for how, seconds in ((signal.SIGTERM, grace_seconds), (signal.SIGKILL, 5.0)):
        _signal_group(process.pid, how)
        with anyio.move_on_after(seconds):
            await process.wait()
            while await group_members(process.pid):
                await anyio.sleep(0.01)
            return


def _signal_group(group: int, how: int) -> bool:
    try:
        os.killpg(group, how)
    except (ProcessLookupError, PermissionError):
        return False
    return True


async def group_members(group: int) -> list[str]:
    """The names of its living processes."""
    return await anyio.to_thread.run_sync(_living_members, group) if _signal_group(group, 0) else []


def _living_members(group: int) -> list[str]:
    """A signal also finds zombies, which a container's first process may never reap."""
    names = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getpgid(int(folder.name)) == group and b") Z " not in (folder / "stat").read_bytes():
                names.append((folder / "comm").read_text(errors="replace").strip())
    return names


class _Reaper:
    """One small shell that kills our process groups when its input ends, as it does however we die."""

    SCRIPT = """
        trap '' HUP INT TERM
        while read -r line; do groups=$line; done
        for group in $groups; do kill -s KILL -- "-$group"; done
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._groups: set[int] = set()
        self._pipe = -1
        self._shell: subprocess.Popen[bytes] | None = None

    def watch(self, group: int) -> None:
        with self._lock:
            self._groups.add(group)
            self._tell()

    def forget(self, group: int) -> None:
        with self._lock:
            self._groups.discard(group)
            self._tell()

    def _tell(self) -> None:
        if self._shell is None or self._shell.poll() is not None:
            if self._shell:
                os.close(self._pipe)
            source, self._pipe = os.pipe()
            argv = ["/bin/sh", "-c", self.SCRIPT, "treadle-reaper"]
            self._shell = subprocess.Popen(
                argv, stdin=source, stdout=DEVNULL, stderr=DEVNULL, env={}, cwd="/", start_new_session=True
            )
            os.close(source)
        with suppress(BrokenPipeError):  # Killed just now: the next call starts another.
            os.write(self._pipe, " ".join(map(str, self._groups)).encode() + b"\n")


reaper = _Reaper()
