"""The folded state of a long thread, saved so that whichever node wakes it need not fold its whole journal again.

A snapshot is only ever the fold of a journal's first `seq` events, and a journal only grows. So it cannot go stale: a
reader folds in whatever came after, whoever wrote it. Only the very code that folded it reads it. Without one, the
reader folds from the beginning and reaches the same state, so the table can be emptied at any time.
"""

from __future__ import annotations

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from treadle import core
from treadle.core import events as ev
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.state import State
from treadle.errors import Unavailable
from treadle.store.engine.database import Store, Tx

LEAST_EVENTS = 40  # Fewer are folded in under a millisecond, so a snapshot is saved only once it would spare these.
# Read as the code is imported, since an upgrade may replace the files under a running daemon.
CORE_DIGEST = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(core.__file__).parent.rglob("*.py")))
).hexdigest()


@dataclass(frozen=True, slots=True)
class Snapshot:
    state: State
    seq: int  # how many events are folded in
    last: Annotated[ev.Event, Field(discriminator="type")]


def saved_seq(tx: Tx, task: TaskRow) -> int:
    """How many events the task's saved snapshot holds. 0 if it has none that this code may read."""
    if not task.thread or task.seq < LEAST_EVENTS:
        return 0
    record = tx.one("SELECT seq FROM snapshots WHERE task = ? AND core_digest = ?", task.n, CORE_DIGEST)
    return int(record["seq"]) if record else 0


def latest(tx: Tx, task: TaskRow, cached: Snapshot | None = None) -> Snapshot | None:
    """The saved one, unless `cached` holds as much or it cannot be read."""
    if saved_seq(tx, task) <= (cached.seq if cached else 0):
        return cached
    record = tx.one("SELECT body FROM snapshots WHERE task = ? AND core_digest = ?", task.n, CORE_DIGEST)
    try:
        return decoded(record["body"]) if record else cached
    except ValidationError:
        return cached


def is_worth_saving(snapshot: Snapshot, last_saved_seq: int) -> bool:
    return bool(snapshot.state.task.thread) and snapshot.seq - last_saved_seq >= LEAST_EVENTS


def save(tx: Tx, task_id: str, seq: int, body: bytes) -> None:
    """In place of the task's last one. Nothing is saved if the task has been pruned."""
    tx.run("DELETE FROM snapshots WHERE task = (SELECT n FROM tasks WHERE id = ?)", task_id)
    tx.run("INSERT INTO snapshots SELECT n, ?, ?, ? FROM tasks WHERE id = ?", seq, CORE_DIGEST, body, task_id)


def encoded(snapshot: Snapshot) -> bytes:
    """As JSON, without what the model's adapter keeps for itself."""
    return _json_form().dump_json(snapshot, exclude={"state": {"conversation": {"cache"}}})


def decoded(body: bytes) -> Snapshot:
    return _json_form().validate_json(body)


async def get_ready(store: Store) -> None:
    """For a daemon that starts with snapshots to read, so that its first wake does not wait for `_json_form`."""
    with suppress(Unavailable):
        if await store.read(Tx.one, "SELECT 1 FROM snapshots LIMIT 1"):
            _json_form()


@cache
def _json_form() -> TypeAdapter[Snapshot]:
    """Slow to build, and most processes never need it."""
    return TypeAdapter(Snapshot)
