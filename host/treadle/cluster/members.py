"""Who is alive in a cluster. Temporal watches the daemons' runs; Postgres knows who is connected to it."""

from __future__ import annotations

import time
from pathlib import Path

from treadle.store.engine.database import Store, Tx
from treadle.store.queue import task_queue
from treadle.store.queue.owners import Owner


class Member(Owner):
    """This process as an owner of tasks, where the others may be on any machine."""

    def __init__(self, state: Path, takeover_seconds: float) -> None:
        super().__init__(state)
        self._takeover_seconds = takeover_seconds
        self._missed: dict[str, float] = {}  # foreground processes with no session, and since when
        self._looked = 0.0

    async def reap(self, store: Store) -> None:
        """Free the tasks of dead processes on this machine at once, and of foreground runs elsewhere after a wait."""
        owners, absent = await store.read(lambda tx: (task_queue.owners(tx), _absent(tx)))
        now = time.monotonic()
        if now - self._looked > self._takeover_seconds:  # If Postgres was away, they need time to come back too.
            self._missed = {}
        self._missed, self._looked = {other: self._missed.get(other, now) for other in absent}, now
        for other in owners - {self.id}:
            if self._is_dead(other, now):
                await store.write(task_queue.release, other, "crash")
                (self._folder / other).unlink(missing_ok=True)

    def _is_dead(self, other: str, now: float) -> bool:
        if (self._folder / other).exists():  # It is on this machine.
            return not self.is_alive(other)
        return now - self._missed.get(other, now) >= self._takeover_seconds


def session_name(owner: str) -> str:
    """What a process calls itself to Postgres, by which others see that it is connected."""
    return f"treadle {owner}"


def heard_from(tx: Tx, owner: str, seconds: float) -> bool:
    """Whether that process has sent Postgres a statement lately. A daemon sends several a second.

    Silence does not count while our own session is new: Postgres may have just come back.
    """
    sql = (
        "SELECT 1 FROM pg_stat_activity, LATERAL (SELECT now() - make_interval(secs => ?)) AS lately (since)"
        " WHERE application_name = ? AND query_start > since OR pid = pg_backend_pid() AND backend_start > since"
    )
    return tx.one(sql, seconds, session_name(owner)) is not None


def _absent(tx: Tx) -> list[str]:
    pins = [row["pinned"] for row in tx.all("SELECT DISTINCT pinned FROM tasks WHERE pinned IS NOT NULL")]
    sql = "SELECT 1 FROM pg_stat_activity WHERE application_name = ?"
    return [pin for pin in pins if not tx.one(sql, session_name(pin))]
