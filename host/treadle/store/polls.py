"""What a poll trigger remembers: when it last polled, the ids that it has seen, and the items that still await a task.

One row both marks an id as seen and queues its item, so that no crash and no other node can lose or repeat one. Rows
are never pruned, since a command may go on listing an item for longer than its task is kept.

What a paused webhook is sent waits in the same table.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from treadle.core.values import Json
from treadle.store import cursors
from treadle.store.engine.database import Tx

IDS_A_QUERY = 500
INSERT = "INSERT INTO poll_items (trigger_name, digest, due) VALUES (?, ?, ?)"
DUE = "poll_items WHERE trigger_name = ? AND due IS NOT NULL"


@dataclass(frozen=True, slots=True)
class PollRecord:
    """The fields' names are stored."""

    schedule: list[str] | None = None  # and its time zone
    at: float = 0  # the times up to this have been taken by some node
    overdue_at: float | None = None  # a poll is under way, and its process must have died if this time comes
    has_polled: bool = False  # so `first` no longer applies
    error: str | None = None  # of the last poll


@dataclass(frozen=True, slots=True)
class DueItem:
    digest: str  # of its id
    due: str  # JSON: what the trigger's templates gave


def record(tx: Tx, trigger: str) -> PollRecord:
    return PollRecord(**cursors.get(tx, f"poll/{trigger}") or {})


def save(tx: Tx, trigger: str, now: PollRecord) -> None:
    cursors.put(tx, f"poll/{trigger}", asdict(now))


def unseen(tx: Tx, trigger: str, ids: Sequence[str]) -> set[str]:
    """Those of these ids that no poll has taken."""
    by_digest = {_digest(item_id): item_id for item_id in ids}
    digests = list(by_digest)
    for start in range(0, len(digests), IDS_A_QUERY):
        batch = digests[start : start + IDS_A_QUERY]
        sql = f"SELECT digest FROM poll_items WHERE trigger_name = ? AND digest IN ({', '.join('?' * len(batch))})"
        for row in tx.all(sql, trigger, *batch):
            del by_digest[row["digest"]]
    return set(by_digest.values())


def take(
    tx: Tx, trigger: str, tasks: Mapping[str, Json], failed: Sequence[str], skip_first: bool, error: str | None
) -> int:
    """End a poll that worked: store its new items, given by id and in order. Gives how many were skipped.

    The ids that a template `failed` on are skipped too, or mending it would set off all that `first` was to pass over.
    """
    before = record(tx, trigger)
    skipping = skip_first and not before.has_polled
    ids = [*tasks, *failed] if skipping else list(tasks)
    new = unseen(tx, trigger, ids)
    for item_id in ids:
        if item_id in new:
            tx.run(INSERT, trigger, _digest(item_id), None if skipping else json.dumps(tasks[item_id]))
    save(tx, trigger, replace(before, overdue_at=None, has_polled=True, error=error))
    return len(new) if skipping else 0


def keep(tx: Tx, trigger: str, delivery: str, task: Json, limit: int) -> bool:
    """Store a webhook's delivery, unless it has been stored before. False if `limit` wait already."""
    if unseen(tx, trigger, [delivery]):
        if waiting(tx, trigger) >= limit:
            return False
        tx.run(INSERT, trigger, _digest(delivery), json.dumps(task))
    return True


def fail(tx: Tx, trigger: str, error: str) -> None:
    """End a poll that gave nothing usable."""
    save(tx, trigger, replace(record(tx, trigger), overdue_at=None, error=error))


def waiting(tx: Tx, trigger: str) -> int:
    """How many items await a task."""
    return int(tx.all(f"SELECT COUNT(*) AS n FROM {DUE}", trigger)[0]["n"])


def oldest(tx: Tx, trigger: str) -> DueItem | None:
    """The next item to deliver."""
    return next(iter(tx.rows(DueItem, f"SELECT digest, due FROM {DUE} ORDER BY n LIMIT 1", trigger)), None)


def delivered(tx: Tx, trigger: str, item: DueItem) -> None:
    """Only its id is kept."""
    tx.run("UPDATE poll_items SET due = NULL WHERE trigger_name = ? AND digest = ?", trigger, item.digest)


def _digest(item_id: str) -> str:
    return hashlib.sha256(json.dumps(item_id).encode()).hexdigest()[:32]
