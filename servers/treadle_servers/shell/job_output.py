"""What a job has printed since it was last read."""

import tempfile

from anyio.abc import ByteReceiveStream

from treadle_servers.sandbox import terminal

MAX_UNREAD_BYTES = 16_000_000
TAIL_BYTES = 1_000_000  # Past the limit, this much of it goes to the latest output.
MAX_REPEATED_BYTES = 2000


class JobOutput:
    """The beginning is in a file that has no name, and so is gone however we die."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - until `close`
        self._tail = bytearray()
        self._dropped = 0
        self._unfinished_line = b""

    async def fill(self, stream: ByteReceiveStream) -> None:
        async for chunk in stream:
            self._tail += chunk[self._save(chunk) :]
            self._dropped += max(len(self._tail) - TAIL_BYTES, 0)
            del self._tail[:-TAIL_BYTES]

    async def take(self) -> str:
        """A line that was unfinished is given again once it has grown, so no character or secret is cut in two."""
        self._file.seek(0)
        gap = f"\n[… {self._dropped:,} bytes dropped …]\n" if self._dropped else ""
        new = self._file.readall() + gap.encode() + self._tail
        self._file.seek(0)
        self._file.truncate()
        self._tail, self._dropped = bytearray(), 0
        if not new:
            return ""
        whole = self._unfinished_line + new
        line = whole.rpartition(b"\n")[2]
        self._unfinished_line = line if len(line) <= MAX_REPEATED_BYTES else "…".encode() + line[-MAX_REPEATED_BYTES:]
        return await terminal.shown(whole.decode(errors="replace"))

    def close(self) -> None:
        self._file.close()

    def _save(self, chunk: bytes) -> int:
        """How much of the chunk went to the file."""
        room = MAX_UNREAD_BYTES - TAIL_BYTES - self._file.tell()
        if self._tail or room <= 0:
            return 0
        try:
            return self._file.write(chunk[:room])
        except OSError:  # The disk is full. The job goes on, and the reader is told what was dropped.
            return 0
