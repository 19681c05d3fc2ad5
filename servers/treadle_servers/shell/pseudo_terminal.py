"""A job's terminal. With one, programs print each line at once, read as they are typed to, and know Ctrl-C."""

import errno
import os
import termios

import anyio
from anyio.abc import ByteReceiveStream

from treadle_servers._child import Pipe
from treadle_servers.results import ToolError
from treadle_servers.sandbox.terminal import WIDTH

HEIGHT = 50
MAX_LINE_BYTES = 4095  # The kernel drops the rest of a longer one, unless the program reads key by key.
TYPING_SECONDS = 5
_LINE_ENDS = bytes.maketrans(b"\r\x03\x04", b"\n\n\n")


class PseudoTerminal(ByteReceiveStream):
    def __init__(self) -> None:
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (HEIGHT, WIDTH))
        self.job_end = os.fdopen(theirs, "r+b", buffering=0)  # Close it once the job has it.
        self._pipe = Pipe(os.fdopen(self._ours, "r+b", buffering=0))
        self._typing = anyio.Lock()
        self._line = b""  # typed, and not yet ended

    async def receive(self, max_bytes: int = 65536) -> bytes:
        try:
            return await self._pipe.receive(max_bytes)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            raise anyio.EndOfStream from None  # No process has the other end open.

    async def type(self, data: bytes) -> int:
        """How many bytes the job took. Raises ToolError, with nothing typed, for a line that is too long."""
        async with self._typing:
            lines = (self._line + data).translate(_LINE_ENDS).split(b"\n")
            reads_lines = termios.tcgetattr(self._ours)[3] & termios.ICANON
            if reads_lines and max(map(len, lines)) > MAX_LINE_BYTES:
                raise ToolError(f"Not typed: a terminal takes {MAX_LINE_BYTES:,} bytes in a line. Use a file.")
            self._line = lines[-1] if reads_lines else b""
            return await self._write(data)

    async def aclose(self) -> None:
        self.close()

    def close(self) -> None:
        self.job_end.close()
        self._pipe.close()

    async def _write(self, data: bytes) -> int:
        typed = 0
        with anyio.move_on_after(TYPING_SECONDS):
            while typed < len(data) and not self._pipe.is_closed:
                try:
                    typed += os.write(self._ours, data[typed:])
                except BlockingIOError:
                    await anyio.sleep(0.01)
                except OSError:
                    break
        return typed
