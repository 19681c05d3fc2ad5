"""The open questions among the approvals. A message closes one, so that its task wakes to read it."""

from __future__ import annotations

from treadle.core import events as ev
from treadle.core.lifecycle import control
from treadle.core.lifecycle.rows import ApprovalRow, TaskRow
from treadle.store.engine.database import Tx


def withdraw_open(tx: Tx, task: TaskRow) -> list[ev.Event]:
    """The events to append just before a message. An approval stays open: no message decides one."""
    waiting = tx.rows(ApprovalRow, "SELECT * FROM approvals WHERE task_id = ? AND decision IS NULL", task.id)
    return [control.withdraw(approval) for approval in waiting if approval.is_question]


def keep_open(tx: Tx) -> None:
    """Let no open question expire, so that its task does not go on by itself."""
    for approval in tx.rows(ApprovalRow, "SELECT * FROM approvals WHERE decision IS NULL"):
        if approval.is_question:
            tx.run("UPDATE approvals SET expires_at = NULL WHERE id = ?", approval.id)
