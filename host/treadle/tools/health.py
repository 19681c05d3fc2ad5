"""What is known of one attempt to run a server, for its status and for the errors that it causes."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from treadle.config.server_entry import ServerEntry
from treadle.tools.text import Redact, brief, brief_redacted
from treadle_servers.processes import minimal_env

MAX_MESSAGE_BYTES = 64 * 2**20
TOO_LARGE = f"the answer is over the limit of {MAX_MESSAGE_BYTES // 2**20} MB; ask for less"
TOO_COMPLEX = "the answer has too many JSON values to read; ask for less"
KEPT_STDERR_BYTES = 16_384  # More than is shown, so that a secret is redacted before any cut could split it.


class Unusable(Exception):
    """The server cannot be used, and the message says why."""


@dataclass
class Health:
    """Written by the transport and the connection. `notify` wakes the task that owns the server."""

    redact: Redact
    notify: Callable[[], None] = lambda: None
    transport: str | None = None
    pid: int | None = None
    stderr: bytes = b""
    warnings: dict[str, None] = field(default_factory=dict)  # an ordered set
    ended: str | None = None  # why no more answers can come
    stale: str | None = None  # why new calls need a new connection, though those in flight may still finish
    relist: bool = False  # its tools should be listed again soon
    unaddressed: str | None = None  # its latest error that names no request, while it could be about several

    def start_over(self, transport: str) -> None:
        """Forget how an earlier way of connecting ended."""
        self.transport, self.ended, self.stale, self.stderr = transport, None, None, b""

    def warn(self, warning: str) -> None:
        self.warnings[warning] = None

    def end(self, why: str) -> None:
        self.ended = self.ended or why
        self.notify()

    def mark_stale(self, why: str) -> None:
        self.stale = self.stale or why
        self.notify()

    def ask_relist(self) -> None:
        self.relist = True
        self.notify()

    def stderr_tail(self, characters: int) -> str:
        return brief(self.redact(self.stderr.decode(errors="replace"))[-characters:], characters)

    def explain(self, why: str) -> str:
        tail = " ".join(self.stderr_tail(400).split())
        return brief_redacted(why, 1000, self.redact).rstrip(".") + (f"; its stderr ends: {tail}" if tail else "")


def launch_problem(entry: ServerEntry) -> str | None:
    """Why the entry's command cannot start, as far as that can be told without trying."""
    if entry.error or not entry.command:
        return entry.error
    if entry.cwd and not Path(entry.cwd).is_dir():
        return f"its cwd, {entry.cwd}, is not a folder"
    command, path = entry.command, search_path(entry)
    if shutil.which(str(Path(entry.cwd or ".").absolute() / command) if "/" in command else command, path=path):
        return None
    hint = "; put its arguments in args" if " " in command else "; install it, or give its full path"
    where = "is missing or not executable" if "/" in command else f"is not on the PATH ({path})"
    return f"the command {command} {where}{hint}"


def default_transport(entry: ServerEntry) -> str:
    return entry.transport or ("http" if entry.url else "stdio")


def search_path(entry: ServerEntry) -> str:
    return entry.env.get("PATH") or minimal_env().get("PATH", "")
