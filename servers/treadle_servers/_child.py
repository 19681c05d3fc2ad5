"""An anyio process over plain pipes, the same on every event loop and thread.

The loops' own differ where it matters: asyncio's `wait` can last until every descendant has closed the pipes, and
uvloop's gives the child sockets, on which `> /dev/stderr` fails.
"""

import asyncio
import os
import signal
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO

import anyio
import anyio.lowlevel
from anyio.abc import ByteStream, Process

from treadle_servers._linux import pidfd_open


class Pipe(ByteStream):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        os.set_blocking(file.fileno(), False)

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while True:
            await anyio.wait_readable(self._descriptor())
            try:
                data = os.read(self._descriptor(), max_bytes)
            except BlockingIOError:
                continue
            if not data:
                raise anyio.EndOfStream
            return data

    @asynccontextmanager
    async def streaming(self, buffer_bytes: int) -> AsyncIterator[asyncio.StreamReader]:
        """For reading many messages in one task. `receive` sets up a watch each time, in eight system calls."""
        reader = asyncio.StreamReader(buffer_bytes)
        own_file = os.fdopen(os.dup(self._descriptor()), "rb", buffering=0)  # The transport closes it.
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, own_file)
        try:
            yield reader
        finally:
            transport.close()

    async def send(self, item: bytes) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        rest = memoryview(item)
        while rest := rest[self.send_some(rest) :]:
            await anyio.wait_writable(self._descriptor())

    def send_some(self, data: bytes | memoryview) -> int:
        """Write as many bytes as there is room for now, and say how many."""
        try:
            return os.write(self._descriptor(), data)
        except BlockingIOError:
            return 0
        except BrokenPipeError as error:
            raise anyio.BrokenResourceError from error

    async def send_eof(self) -> None:
        self.close()

    async def aclose(self) -> None:
        self.close()

    @property
    def is_closed(self) -> bool:
        return self._file.closed

    def close(self) -> None:
        if not self._file.closed:
            anyio.notify_closing(self._file.fileno())
            self._file.close()

    def _descriptor(self) -> int:
        if self._file.closed:
            raise anyio.ClosedResourceError
        return self._file.fileno()


class Child(Process):
    def __init__(self, popen: subprocess.Popen[bytes]) -> None:
        self._popen = popen
        self._pipes = [Pipe(file) if file else None for file in (popen.stdin, popen.stdout, popen.stderr)]

    async def wait(self) -> int:
        while (code := self._popen.poll()) is None:
            try:
                descriptor = pidfd_open(self.pid)
            except OSError:  # Not Linux 5.3 or later.
                await anyio.sleep(0.05)
                continue
            try:
                await anyio.wait_readable(descriptor)
            finally:
                anyio.notify_closing(descriptor)
                os.close(descriptor)
        return code

    async def aclose(self) -> None:
        self.close_pipes()
        await self.wait()

    def close_pipes(self) -> None:
        for pipe in filter(None, self._pipes):
            pipe.close()

    def terminate(self) -> None:
        self._popen.terminate()

    def kill(self) -> None:
        self._popen.kill()

    def send_signal(self, signal: signal.Signals) -> None:
        self._popen.send_signal(signal)

    @property
    def pid(self) -> int:
        return self._popen.pid

    @property
    def returncode(self) -> int | None:
        return self._popen.poll()

    @property
    def stdin(self) -> Pipe | None:
        return self._pipes[0]

    @property
    def stdout(self) -> Pipe | None:
        return self._pipes[1]

    @property
    def stderr(self) -> Pipe | None:
        return self._pipes[2]
