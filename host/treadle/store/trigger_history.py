"""What a trigger knows of how its tasks ended: the run of bad endings that pauses it, and its last good result.

Each is a cursor that exists only for a trigger that asks for it, and is kept up in the transaction that ends a task.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

from treadle.core import clock
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.values import Json
from treadle.store import cursors
from treadle.store.engine.database import Tx
from treadle.store.journal.reading import tasks_where


@dataclass(frozen=True, slots=True)
class Streak:
    """The fields' names are stored."""

    pause_after: int
    in_a_row: int = 0  # endings other than `done`
    last_task: str | None = None  # that had one
    paused_at: float | None = None
    announced: bool = False  # the pause's notices are in the outbox


def note_end(tx: Tx, task: TaskRow) -> None:
    """A task has just ended. That counts for the trigger whose turn it was, unless it is a sub-agent."""
    if task.parent or not (trigger := task.turn_trigger):
        return
    if (before := streak(tx, trigger)) and not before.paused_at:
        in_a_row = 0 if task.status == "done" else before.in_a_row + 1
        paused_at = clock.now() if in_a_row >= before.pause_after else None
        save(tx, trigger, Streak(before.pause_after, in_a_row, task.id, paused_at))
    if task.status == "done" and cursors.get(tx, f"previous/{trigger}") is not None:
        cursors.put(tx, f"previous/{trigger}", _as_previous(task))


def streak(tx: Tx, trigger: str) -> Streak | None:
    """None for a trigger that never pauses."""
    stored = cursors.get(tx, f"streak/{trigger}")
    return Streak(**stored) if stored else None


def pause(tx: Tx, trigger: str) -> Streak | None:
    """The streak that has paused the trigger, if one has."""
    found = streak(tx, trigger)
    return found if found and found.paused_at else None


def save(tx: Tx, trigger: str, now: Streak) -> None:
    cursors.put(tx, f"streak/{trigger}", asdict(now))


def count_up_to(tx: Tx, trigger: str, pause_after: int | None) -> Streak | None:
    """Follow the trigger's setting, and give its streak. Without the setting nothing is counted, and a pause ends."""
    before = streak(tx, trigger)
    if pause_after is None:
        if before:
            cursors.forget(tx, f"streak/{trigger}")
        return None
    now = replace(before, pause_after=pause_after) if before else Streak(pause_after)
    if now != before:
        save(tx, trigger, now)
    return now


def resume(tx: Tx, trigger: str) -> None:
    """End any pause, and count from nothing."""
    if before := streak(tx, trigger):
        save(tx, trigger, Streak(before.pause_after))


def previous(tx: Tx, trigger: str) -> Json:
    """The `id` and `result` of the trigger's task that was last `done`. Empty if there has been none."""
    if (kept := cursors.get(tx, f"previous/{trigger}")) is not None:
        return dict(kept)
    done = "turn_trigger = ? AND parent IS NULL AND status = 'done' ORDER BY updated_at DESC LIMIT 1"
    return next((_as_previous(task) for task in tasks_where(tx, done, trigger)), {})


def keep_previous(tx: Tx, trigger: str) -> Json:
    """As `previous`, which from now on outlives its task: a monthly schedule's last one has been pruned by the next."""
    cursors.put(tx, f"previous/{trigger}", found := previous(tx, trigger))
    return found


def _as_previous(task: TaskRow) -> Json:
    return {"id": task.id, "result": task.result}
