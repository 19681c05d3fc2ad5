"""Work whose cost someone else chooses runs in another process, with limits on time and memory.

A thread will not do: it cannot be stopped, its memory is ours, and a pattern or a parser in C keeps every other thread
from running. Workers start when they are needed and end soon after, so an idle process has none.
"""

import io
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, TypeVarTuple, cast

import anyio

from treadle_servers._child import Child
from treadle_servers._work import LENGTH_BYTES, OUT_OF_MEMORY
from treadle_servers.processes import minimal_env, reaper

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MAX_IDLE = 2
GRACE_SECONDS = 60  # on top of a job's CPU time, for a busy machine or a slow disk
CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Limits:
    cpu_seconds: float
    megabytes: int
    idle_seconds: float = 10  # how long the worker is kept for another job


class OverLimit(Exception):
    """The job was stopped. The message completes a sentence such as "The search …"."""


async def run(limits: Limits, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """What the function returns or raises, or OverLimit. Cancelling kills the worker at once.

    The worker imports the function's module, so keep that light. Callers limit how many jobs they start at once.
    """
    job = _Job()
    pickle.dump((function, arguments, limits.cpu_seconds, limits.megabytes), job, protocol=5)
    worker = _idle.take() or _Worker()
    try:
        outcome = await worker.do(job, limits)
    except BaseException:
        worker.kill()
        raise
    _idle.keep(worker, limits.idle_seconds)
    value, error = outcome.load()
    if error:
        raise error
    return cast(T, value)


class _Job:
    """A file for pickle to write to. It is handed large bytes as they are, so they are never copied."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def write(self, piece: bytes) -> None:
        self.pieces.append(piece)


class _Outcome(pickle.Unpickler):
    """Puts each long string, which came separately, back in its place."""

    def __init__(self, pickled: bytearray, long_strings: list[str]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._long_strings = long_strings

    def persistent_load(self, number: int) -> str:
        return self._long_strings[number]


class _Worker:
    def __init__(self) -> None:
        # -P, so that nothing is imported from the current folder.
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-m", "treadle_servers._work"], env=minimal_env(), cwd="/", bufsize=0,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True,
        )  # fmt: skip
        self._child = Child(self._popen)
        reaper.watch(self._popen.pid)

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    async def do(self, job: _Job, limits: Limits) -> _Outcome:
        assert self._child.stdin
        status = -signal.SIGPROF.value
        with anyio.move_on_after(limits.cpu_seconds + GRACE_SECONDS):
            try:
                await self._child.stdin.send(sum(map(len, job.pieces)).to_bytes(LENGTH_BYTES))
                for piece in job.pieces:
                    await self._child.stdin.send(piece)
                long_strings = [await self._long_string(pieces) for pieces in pickle.loads(await self._message())]
                return _Outcome(await self._message(), long_strings)
            except (anyio.EndOfStream, anyio.BrokenResourceError):
                status = await self._child.wait()
        if status == -signal.SIGPROF:
            raise OverLimit(f"took over {limits.cpu_seconds:g} s")
        if status == OUT_OF_MEMORY:
            raise OverLimit(f"needed over {limits.megabytes} MB of memory")
        raise OverLimit(f"ended with status {status}, perhaps for lack of memory")

    async def _long_string(self, pieces: int) -> str:
        text = ""
        for _ in range(pieces):  # CPython grows the string in place, where a join would copy it all in one go.
            piece = (await self._message()).decode(errors="surrogatepass")
            text += piece
        return text

    async def _message(self) -> bytearray:
        return await self._receive(int.from_bytes(await self._receive(LENGTH_BYTES)))

    async def _receive(self, length: int) -> bytearray:
        assert self._child.stdout
        data = bytearray()
        while len(data) < length:
            data += await self._child.stdout.receive(min(length - len(data), CHUNK_BYTES))
        return data

    def kill(self) -> None:
        self._popen.kill()
        reaper.forget(self._popen.pid)
        threading.Thread(target=self._bury, daemon=True).start()  # Freeing its memory takes a while.

    def _bury(self) -> None:
        with self._popen:  # Leaving the block closes the pipes, and waits.
            pass


class _Idle:
    """Workers that have finished a job, each with the timer that will end it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._timers: dict[_Worker, threading.Timer] = {}

    def take(self) -> _Worker | None:
        with self._lock:
            while self._timers:
                worker, timer = self._timers.popitem()
                timer.cancel()
                if worker.alive:
                    return worker
                worker.kill()
        return None

    def keep(self, worker: _Worker, idle_seconds: float) -> None:
        with self._lock:
            seconds = idle_seconds if len(self._timers) < MAX_IDLE else 0
            timer = self._timers[worker] = threading.Timer(seconds, self._retire, [worker])
            timer.daemon = True
            timer.start()

    def _retire(self, worker: _Worker) -> None:
        with self._lock:
            if self._timers.pop(worker, None):
                worker.kill()


_idle = _Idle()
