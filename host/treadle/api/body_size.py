"""How large a request's body may be. It is judged as it arrives, before any of it is parsed."""

from treadle.core.file_limits import MAX_BYTES_AT_ONCE

MAX_BYTES = 8 * 2**20  # room for the longest prompt, however it is escaped
MAX_BYTES_WITH_ATTACHMENTS = MAX_BYTES + MAX_BYTES_AT_ONCE * 3 // 2  # base64, with its lines broken
ATTACHMENTS_KEY = b'"attachments"'


class BodySize:
    """The larger limit is for a new task that names its attachments before it has reached the smaller one."""

    def __init__(self, is_new_task: bool) -> None:
        self._is_new_task, self._has_attachments = is_new_task, False
        self._bytes, self._tail = 0, b""

    def add(self, chunk: bytes) -> str | None:
        """What is wrong with a body that goes on with this chunk, if anything."""
        self._bytes += len(chunk)
        if self._is_new_task and not self._has_attachments:
            seen = self._tail + chunk
            self._has_attachments, self._tail = ATTACHMENTS_KEY in seen, seen[-len(ATTACHMENTS_KEY) :]
        if self._has_attachments and self._bytes > MAX_BYTES_WITH_ATTACHMENTS:
            return f"The attachments are over the limit of {MAX_BYTES_AT_ONCE:,} bytes; send less"
        if not self._has_attachments and self._bytes > MAX_BYTES:
            return f"The body is over the limit of {MAX_BYTES >> 20} MB; send less"
        return None
