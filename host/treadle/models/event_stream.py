"""Server-sent events, from bytes that may be cut anywhere. httpx2's decoder reads only httpx2's own responses."""

from __future__ import annotations

from typing import NamedTuple


class SentEvent(NamedTuple):
    name: str
    data: str


class EventStream:
    """A reply is never resumed, so `id` and `retry` are passed over, as comments are."""

    def __init__(self) -> None:
        self._name = b""
        self._data: list[bytes] = []
        self._data_bytes = 0
        self._unfinished = bytearray()  # the last line, until it ends
        self._ended_in_return = False

    @property
    def size(self) -> int:
        """Bytes of all the data so far, and of any line that has yet to end."""
        return self._data_bytes + len(self._unfinished)

    def add(self, chunk: bytes) -> list[SentEvent]:
        """The events that these bytes complete."""
        events = []
        for line in self._whole_lines(chunk):
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
                self._data_bytes += len(value) or 1
            elif field == b"event":
                self._name = value.removeprefix(b" ")
            elif not line:
                if data := b"\n".join(self._data):
                    events.append(SentEvent(self._name.decode(errors="replace"), data.decode(errors="replace")))
                self._name, self._data = b"", []
        return events

    def _whole_lines(self, chunk: bytes) -> list[bytes]:
        """A line ends in CR, LF or both."""
        if self._ended_in_return:
            chunk = chunk.removeprefix(b"\n")
        self._ended_in_return = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\r", b"\n")) else b""
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest
        return lines
