"""The lock by which the processes of one state folder take turns to write. No wait for it is without an end."""

from __future__ import annotations

import fcntl
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from treadle.errors import Unavailable

PATIENCE_SECONDS = 10.0
LATER_PATIENCE_SECONDS = 1.0  # once a wait has been in vain, so that writes do not queue up behind each other's waits
LONGEST_PAUSE_SECONDS = 0.005

# Held with the lock, so that Ctrl-Z can wait for a moment between two turns. A turn may end on another thread.
between_turns = threading.Lock()


class WriteLock:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "write.lock"
        self._file = self._path.open("a")
        self._patience_seconds = PATIENCE_SECONDS

    def try_take(self) -> bool:
        """Take the lock, if that needs no waiting."""
        if not between_turns.acquire(blocking=False):
            return False
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except Exception as error:
            between_turns.release()
            if not isinstance(error, BlockingIOError):
                raise
            return False
        return True

    def give_back(self) -> None:
        """Let the next writer have its turn."""
        fcntl.flock(self._file, fcntl.LOCK_UN)
        between_turns.release()

    def wait_until(self, attempt: Callable[[], bool]) -> None:
        """Repeat an attempt that needs the lock. Raises Unavailable, naming whoever is in the way."""
        deadline, pause = time.monotonic() + self._patience_seconds, 0.0002
        while not attempt():
            if time.monotonic() >= deadline:
                self._patience_seconds = LATER_PATIENCE_SECONDS
                raise Unavailable(f"Cannot write to the database in {self._path.parent}: {self._obstacle()}")
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        self._patience_seconds = PATIENCE_SECONDS

    def close(self) -> None:
        self._file.close()

    def _obstacle(self) -> str:
        if pid := self._holder():
            return f"process {pid} holds its write lock. If that is stopped, continue it (kill -CONT {pid}) or end it."
        return "another program holds its write lock, such as an sqlite3 shell in a transaction. End that."

    def _holder(self) -> str | None:
        about = os.fstat(self._file.fileno())
        with suppress(OSError):
            for line in Path("/proc/locks").read_text().splitlines():
                match line.split():
                    case [_, "FLOCK", _, _, pid, file, *_] if file.endswith(f":{about.st_ino}"):
                        return pid
        return None
