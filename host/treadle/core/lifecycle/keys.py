"""Tasks that share a key go one at a time, in order.

A task has its key from its turn until it ends, and its sub-agents have it too. These functions say which other tasks
count as having a key, by their status. `store/queue/keys.py` looks for such a task.
"""

from __future__ import annotations

from treadle.core.events import Status
from treadle.core.lifecycle.rows import TaskRow

UNDER_WAY: tuple[Status, ...] = ("queued", "running")


def waits_for(before: TaskRow, task: TaskRow) -> tuple[Status, ...]:
    """The statuses in which another task with its key holds up one that was `before`, and is now queued."""
    if task.task_key is None or task.parent:
        return ()
    if before.status == "waiting":  # If the key was kept for it, no other task is under way.
        return UNDER_WAY
    needs_a_turn = before.seq == 0 or before.has_ended or before.hold == "key"
    return holding_statuses(task) if needs_a_turn else ()


def lets_go(stopped: TaskRow) -> bool:
    """Whether a task that has just stopped had a key, and no longer has it."""
    return stopped.task_key is not None and stopped.status not in holding_statuses(stopped)


def holding_statuses(task: TaskRow) -> tuple[Status, ...]:
    """A key is kept while its task waits for a person, except by a schedule that has no `key` of its own."""
    has_only_its_schedules_name = task.task_key == f"{task.trigger_name}/"
    return UNDER_WAY if has_only_its_schedules_name else (*UNDER_WAY, "waiting")


def held(task: TaskRow) -> TaskRow:
    """The row of a task that waits for its key."""
    return task._replace(hold="key", reason="key", not_before=None)
