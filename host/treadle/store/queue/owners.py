"""Who is alive. A process holds an OS lock for as long as it lives, so any other can tell that it died."""

from __future__ import annotations

import fcntl
import secrets
from pathlib import Path
from typing import Self

from treadle.store.engine.database import Store
from treadle.store.queue import task_queue


class Owner:
    """This process, as one that may run tasks. It counts as alive until it leaves the `with` block, or dies."""

    def __init__(self, state: Path) -> None:
        self.id = secrets.token_hex(8)
        self._folder = state / "owners"
        self._folder.mkdir(exist_ok=True)
        self._lock = (self._folder / self.id).open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    async def reap(self, store: Store) -> None:
        """Settle the reservations of dead processes, and free their tasks."""
        for other in await store.read(task_queue.owners) - {self.id}:
            if not self.is_alive(other):
                await store.write(task_queue.release, other, "crash")
                (self._folder / other).unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        (self._folder / self.id).unlink(missing_ok=True)
        self._lock.close()

    def is_alive(self, other: str) -> bool:
        """Whether another process that uses this state folder is."""
        try:
            with (self._folder / other).open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False
