"""What triggers and upkeep remember. It is in the store, so a restart or another node knows it too.

A cursor is a JSON value under a name, in the table `marks`.
"""

from __future__ import annotations

import json
from typing import Any

from treadle.core import clock
from treadle.core.lifecycle.rows import TaskRow
from treadle.store.engine.database import Tx
from treadle.store.journal.reading import tasks_where


def get(tx: Tx, name: str) -> Any:
    """The cursor's value, or None if there is none."""
    row = tx.one("SELECT value FROM marks WHERE name = ?", name)
    return json.loads(row["value"]) if row else None


def under(tx: Tx, prefix: str) -> dict[str, Any]:
    """The values of the cursors whose names begin so, by the rest of the name."""
    rows = tx.all("SELECT name, value FROM marks WHERE SUBSTR(name, 1, ?) = ?", len(prefix), prefix)
    return {row["name"].removeprefix(prefix): json.loads(row["value"]) for row in rows}


def put(tx: Tx, name: str, value: object) -> None:
    """Set the cursor, whether or not there is one."""
    sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    tx.run(sql, name, json.dumps(value))


def forget(tx: Tx, name: str) -> None:
    """Delete the cursor, and those under NAME/."""
    tx.run("DELETE FROM marks WHERE name = ? OR SUBSTR(name, 1, ?) = ?", name, len(name) + 1, f"{name}/")


def take_turn(tx: Tx, name: str, count: int, seconds: float) -> float:
    """Draw on a bucket that holds `count` and refills in `seconds`. Gives 0, or how long until there is a turn."""
    now = clock.now()
    used, at = get(tx, name) or (0, now)
    if at > now:  # The clock was set back, so the bucket refills from here.
        put(tx, name, (used, now))
    used = max(min(used, count) - max(now - at, 0) * count / seconds, 0)
    if used + 1 > count:
        return float((used + 1 - count) * seconds / count)
    put(tx, name, (used + 1, now))
    return 0


def last_task(tx: Tx, trigger: str) -> TaskRow | None:
    """The newest task that the trigger started."""
    return next(iter(tasks_where(tx, "trigger_name = ? AND parent IS NULL ORDER BY n DESC LIMIT 1", trigger)), None)


def is_busy(tx: Tx, trigger: str) -> bool:
    """Whether any task is queued or running for the trigger, whichever began its thread."""
    sql = "SELECT 1 FROM tasks WHERE status IN ('queued', 'running') AND turn_trigger = ? LIMIT 1"
    return tx.one(sql, trigger) is not None


def active_since(tx: Tx, trigger: str, at: float, job_seconds: float) -> list[TaskRow]:
    """The trigger's tasks that may have done something since then. A parked one's jobs last for `job_seconds`."""
    active = "status = 'running' OR updated_at >= ? OR (status IN ('queued', 'waiting') AND updated_at >= ?)"
    own = "trigger_name = ? OR (thread IS NOT NULL AND turn_trigger = ?)"
    return tasks_where(tx, f"({own}) AND seq > 1 AND ({active})", trigger, trigger, at, at - job_seconds)
