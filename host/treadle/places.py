"""Where the config, the state and the socket are. Light, because every client command needs it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from treadle.errors import TreadleError

SYSTEM_SOCKET = Path("/run/treadle/treadle.sock")


@dataclass(frozen=True)
class Places:
    config: Path
    state: Path
    socket: Path
    data: Path  # the daemon's own workspace, and clones
    chosen: bool = True  # False when all are defaults, so that a client may try the system's socket
    # Where sandboxes' proxies report to this process, and what they must show there. `open_host` makes both.
    journal_socket: str = ""
    journal_token: str = field(default="", repr=False)

    @classmethod
    def find(
        cls,
        config: str | None = None,
        state: str | None = None,
        socket: str | None = None,
        environ: Mapping[str, str] = os.environ,
    ) -> Places:
        def xdg(kind: str, default: str) -> Path:
            return _absolute(environ.get(f"XDG_{kind}_HOME") or Path(environ.get("HOME", "~"), default)) / "treadle"

        config = config or environ.get("TREADLE_CONFIG")
        state = state or environ.get("TREADLE_STATE")
        socket = socket or environ.get("TREADLE_SOCKET")
        state_folder = _absolute(state) if state else xdg("STATE", ".local/state")
        return cls(
            config=_absolute(config) if config else xdg("CONFIG", ".config"),
            state=state_folder,
            socket=_absolute(socket) if socket else state_folder / "treadle.sock",
            data=xdg("DATA", ".local/share"),
            chosen=bool(config or state or socket),
        )

    @property
    def workspace(self) -> Path:
        return self.data / "workspace"

    @property
    def clones(self) -> Path:
        return self.data / "clones"

    @property
    def attachments(self) -> Path:
        """Copies for tasks to read, in a folder for each. The store has the originals."""
        return self.state / "attachments"

    def make_state(self) -> None:
        try:
            self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.state.stat().st_mode & 0o077 and not (self.state / "treadle.db").exists():
                self.state.chmod(0o700)  # A folder made beforehand. Once it is in use, its mode is the operator's.
        except OSError as error:
            raise TreadleError(
                f"Cannot use {self.state} as the state folder: {error.strerror}. Choose another with --state."
            ) from None


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 - links stay as they were given
