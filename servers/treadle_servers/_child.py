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
        with os.fdopen(os.dup(self._descriptor()), "rb", buffering=0) as own_file:  # The pipe may be closed first.
            feed = _Feed(own_file.fileno(), reader)
            reader.set_transport(feed)
            feed.resume_reading()
            try:
                yield reader
            finally:
                feed.pause_reading()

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


class _Feed(asyncio.ReadTransport):
    """uvloop's own pipe transport closes its descriptor twice, by when the number may be another thread's file."""

    def __init__(self, descriptor: int, reader: asyncio.StreamReader) -> None:
        super().__init__()
        self._descriptor, self._reader = descriptor, reader
        self._loop = asyncio.get_running_loop()

    def resume_reading(self) -> None:
        self._loop.add_reader(self._descriptor, self._read)

    def pause_reading(self) -> None:
        self._loop.remove_reader(self._descriptor)

    def _read(self) -> None:
        try:
            data = os.read(self._descriptor, 65536)
        except BlockingIOError:
            return
        except OSError as error:
            self.pause_reading()
            self._reader.set_exception(error)
            return
        if data:
            self._reader.feed_data(data)
        else:
            self.pause_reading()
            self._reader.feed_eof()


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
