"""Closing a task's open question because a message has come, so that the task wakes to read it."""

from __future__ import annotations

from treadle.core import events as ev
from treadle.core.lifecycle import control
from treadle.core.lifecycle.rows import ApprovalRow, TaskRow
from treadle.store.engine.database import Tx


def withdraw_open(tx: Tx, task: TaskRow) -> list[ev.Event]:
    """The events to append just before a message. An approval stays open: no message decides one."""
    waiting = tx.rows(ApprovalRow, "SELECT * FROM approvals WHERE task_id = ? AND decision IS NULL", task.id)
    return [control.withdraw(approval) for approval in waiting if approval.is_question]
